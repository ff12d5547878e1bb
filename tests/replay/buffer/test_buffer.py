"""Rollouts, chunks and the cache against a naive record of the same steps."""

from dataclasses import fields, replace
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from mentee.core.actions import DiscreteActions
from mentee.core.errors import MenteeError
from mentee.core.rollout import Rollout
from mentee.core.settings import AlgorithmSettings
from mentee.core.spaces import Image, Spaces
from mentee.core.system.devices import CPU
from mentee.replay.buffer import frames
from mentee.replay.buffer.buffer import ReplayBuffer
from mentee.replay.store import chunks
from tests.support.diary import Diary

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)
diaries = st.builds(Diary, st.integers(1, 4), st.sampled_from([0, 0.1, 0.4, 1]), st.booleans(), st.integers(0, 99))


def compressed_rings(size, examples, other_bytes, device, setting):
    return {name: frames.CompressedRing(size, example, device, 1e9, setting) for name, example in examples.items()}


def numbers_in(paths):
    return [paths.actions[: int(length), column].tolist() for column, length in enumerate(paths.valid.sum(0))]


def check_paths(diary, paths):
    """Each path is consecutive steps of one episode, with their own states, rewards and ending."""
    states, rewards, length = diary.read(paths.states), paths.rewards.T.tolist(), len(paths.valid)
    for column, numbers in enumerate(numbers_in(paths)):
        steps, missing = [diary.steps[number] for number in numbers], length - len(numbers)
        start = steps[0].episode.index(numbers[0])
        assert numbers == steps[0].episode[start : start + len(numbers)]
        expected = [step.state for step in steps] + [steps[-1].successor] * (missing + 1)
        assert [row[column] for row in states] == expected
        assert rewards[column] == [step.reward for step in steps] + [0] * missing
        assert paths.terminated[0, column] == steps[-1].terminated


@seeded
@given(diaries, st.integers(1, 7), st.integers(1, 3))
def test_frame_rows_give_each_steps_state_and_successor(diary, length, width):
    for _ in range(3):
        rollout = Rollout.concatenate([diary.play(length, range(width)), diary.play(length, [width])])
        stacks = np.array(diary.read(rollout.frames()))[rollout.frame_rows()]
        for number, stack in zip(rollout.actions.flat, stacks.reshape(rollout.steps, -1).tolist(), strict=True):
            assert (stack[:-1], stack[1:]) == (diary.steps[number].state, diary.steps[number].successor)


def test_an_episode_starts_a_new_stack_after_a_lost_life():
    diary, terminated = Diary(), np.array([False, True, False, False])
    game = Rollout.of_episode({"vector": np.arange(5.0)[:, None]}, 2, np.zeros(4, int), np.zeros(4), terminated)
    stacks = np.array(diary.read(game.frames()))[game.frame_rows()[:, 0]]
    assert stacks.tolist() == [[0, 0, 1], [0, 1, 2], [2, 2, 3], [2, 3, 4]]
    assert game.truncated[:, 0].tolist() == [False, False, False, True]


@seeded
@given(diaries, st.integers(1, 7), st.booleans())
def test_a_chunk_holds_its_rollout_exactly(diary, length, with_values):
    rollout = diary.play(length, [3, 4])
    rollout = replace(rollout, values=rollout.rewards / 3 if with_values else None)
    unpacked = chunks.unpack(chunks.pack(rollout))
    for field in fields(Rollout):
        np.testing.assert_equal(getattr(unpacked, field.name), getattr(rollout, field.name))


def test_no_damage_to_a_chunk_passes_unseen():
    rollout = Diary().play(20)
    chunk = chunks.pack(rollout)
    for position in range(len(chunk.data)):
        data = bytearray(chunk.data)
        data[position] ^= 1
        try:
            unpacked = chunks.unpack(chunk._replace(data=bytes(data)))
        except MenteeError as error:
            assert "damaged" in str(error)
        else:
            assert chunks.pack(unpacked) == chunk


def test_a_chunk_of_a_newer_format_is_refused():
    with patch.object(chunks, "FORMAT_VERSION", 2):
        chunk = chunks.pack(Diary().play(2))
    with pytest.raises(MenteeError, match=r"format 2.*Upgrade"):
        chunks.unpack(chunk)


@seeded
@given(diaries, st.integers(1, 6), st.integers(0, 30), st.integers(1, 9), st.booleans(), st.randoms())
def test_the_cache_agrees_with_the_naive_record_as_it_wraps(diary, steps, extra, length, compressed, random):
    capacity = 4 * steps + extra
    with patch("mentee.replay.buffer.buffer.make_rings", compressed_rings if compressed else frames.make_rings):
        cache = diary.cache(capacity, steps)
    while len(diary.steps) < 3 * capacity:
        slots = random.choice([[0, 1], [2]])
        if random.random() < 0.1:
            diary.restart(slots[0])
        cache.add(diary.play(steps, slots))
        oldest = len(diary.steps) - cache.steps
        assert steps <= cache.steps <= capacity

        windows = cache.windows(8, length)
        check_paths(diary, windows)
        for numbers in numbers_in(windows):
            assert numbers[0] >= oldest
            assert len(numbers) == length or numbers[-1] == diary.steps[numbers[0]].episode[-1]

        examples = cache.examples(8)
        assert diary.read(examples.states) == [diary.steps[number].state for number in examples.actions]

        whole = [episode for episode in diary.finished if episode[0] >= oldest]
        returns, lengths = cache.latest_episodes(1000)
        assert lengths.tolist() == list(map(len, whole))
        assert returns.tolist() == [sum(diary.steps[number].reward for number in episode) for episode in whole]

        episodes = cache.episodes(8, length)
        check_paths(diary, episodes)
        for numbers in numbers_in(episodes) if whole else []:
            episode = diary.steps[numbers[0]].episode
            assert episode in whole
            assert numbers == episode or len(episode) > length


@pytest.mark.parametrize(("images", "ending_chance"), [(False, 0), (False, 0.2), (True, 0.01)])
def test_the_cache_holds_its_full_capacity(images, ending_chance):
    diary = Diary(4, ending_chance, images)
    cache = diary.cache(500)
    for _ in range(100):
        cache.add(diary.play(8, [0, 1]))
        assert cache.steps == min(500, len(diary.steps))


def test_another_episode_of_the_same_age_is_not_taken_for_the_sequel():
    diary = Diary(ending_chance=0)
    cache = diary.cache(100)
    cache.add(diary.play(4))
    diary.restart(0)
    diary.play(4)  # lost on its way
    cache.add(diary.play(4))
    check_paths(diary, cache.windows(50, 8))


def test_examples_carry_discounted_returns_of_the_rewards_that_are_learnt_from():
    diary = Diary()
    game = diary.game(4)
    cache = diary.cache(10, gamma=0.5, rewards="sign")
    cache.add(replace(game, rewards=np.float32([[7], [0], [-3], [5]]), terminated=np.array([[0], [1], [0], [1]], bool)))
    examples = cache.examples(50)
    assert examples.returns.tolist() == torch.tensor([1, 0, -1 + 0.5, 1])[examples.actions].tolist()


@pytest.mark.parametrize(("images", "capacity"), [(True, 10**12), (False, 10**12), (False, 4 * 10**7)])
def test_a_capacity_that_cannot_fit_is_refused(monkeypatch, images, capacity):
    # In the last case the frames would fit, but not the rest of each step.
    monkeypatch.setattr(frames, "free_memory", lambda device=CPU: 2e9)
    with pytest.raises(MenteeError, match=r"replay.capacity needs about [\d,.]+ GB .* 1.0 GB can be spared"):
        Diary(images=images).cache(capacity)


def test_a_chunk_larger_than_the_cache_is_refused():
    diary = Diary()
    with pytest.raises(MenteeError, match=r"replay\.capacity is too small"):
        diary.cache(10).add(diary.play(11))


def test_images_that_fit_only_compressed_are_kept_so_until_they_outgrow_memory(monkeypatch):
    monkeypatch.setattr(frames, "free_memory", lambda device=CPU: 1e6)
    spaces = Spaces(images=(Image(shape=(32, 32, 1)),), actions=DiscreteActions(count=2))
    cache = ReplayBuffer(1000, spaces, AlgorithmSettings(name="any"), CPU, np.random.default_rng(0))
    noise = np.random.default_rng(0).integers(256, size=(101, 32, 32, 1), dtype=np.uint8)

    def add_games(pixels):
        for _ in range(30):
            cache.add(Rollout.of_episode({"image": pixels}, 1, np.zeros(100, int), np.zeros(100), np.zeros(100, bool)))

    add_games(np.full_like(noise, 7))
    assert cache.steps == 1000
    assert (cache.examples(5).states["image"] == 7).all()
    with pytest.raises(MenteeError, match=r"compress too little.*replay\.capacity"):
        add_games(noise)
