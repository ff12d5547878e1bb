"""What the learner draws, once chunks have passed through a store."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from threading import Lock

import numpy as np
import pytest
import torch
from scipy.stats import chisquare

from mentee.replay.buffer.readers import ExperienceReader, ExpertReader
from mentee.replay.store.base import EXPERIENCE, EXPERT, Writer
from mentee.replay.store.chunks import pack
from mentee.replay.store.embedded import EmbeddedStore
from tests.support.diary import Diary
from tests.support.probes import watch

CAPACITY, DRAWS = 400, 40_000


def assert_drawn_with(weights, numbers, drawn):
    """Pearson's test. The seeds are fixed, so it cannot fail by chance."""
    counts = np.bincount(drawn, minlength=max(numbers) + 1)[numbers]
    assert counts.sum() == len(drawn)
    assert chisquare(counts, len(drawn) * np.asarray(weights) / np.sum(weights)).pvalue > 1e-3


@pytest.fixture
def replay(store):
    """Three writers at once, of unequal widths, have wrapped the replay. A diary, and the cache that tailed them."""
    diary, hands = Diary(ending_chance=0.15), [[0, 1, 2], [3, 4], [5]]
    store.create(EXPERIENCE, CAPACITY)
    tail, writers = ExperienceReader(store, diary.cache(CAPACITY)), [Writer(store, EXPERIENCE) for _ in hands]
    # The embedded store lives in an actor, which serves one call at a time.
    turn = Lock() if isinstance(store, EmbeddedStore) else nullcontext()

    def write(writer, chunk):
        with turn:
            writer.write(chunk)

    with ThreadPoolExecutor(len(hands)) as pool:
        for version in range(20):
            list(pool.map(write, writers, [pack(diary.play(8, hand, version)) for hand in hands]))
            assert len(tail.pull()) == len(hands)
    return diary, tail.buffer


@pytest.mark.parametrize("recency", [0, 0.005])
def test_steps_are_drawn_uniformly_or_by_recency(replay, recency):
    diary, cache = replay
    ages = np.arange(CAPACITY)
    numbers = len(diary.steps) - 1 - ages
    assert_drawn_with(np.exp(-recency * ages), numbers, cache.windows(DRAWS, 1, recency).actions[0])
    assert_drawn_with(np.ones(CAPACITY), numbers, cache.examples(DRAWS).actions)


@pytest.mark.parametrize(("greed", "recency"), [(0, 0), (0.5, 0), (0, 0.05), (1000, 0)])
def test_episodes_are_drawn_by_return_or_recency_with_a_uniform_tenth(replay, greed, recency):
    diary, cache = replay
    episodes = [episode for episode in diary.finished if episode[0] >= len(diary.steps) - CAPACITY]
    returns = np.array([sum(diary.steps[number].reward for number in episode) for episode in episodes])
    weights = np.exp(greed * (returns - returns.max()) - recency * np.arange(len(episodes))[::-1])
    chances = 0.1 / len(episodes) + 0.9 * weights / weights.sum()
    paths = cache.episodes(DRAWS // 4, max(map(len, episodes)), greed, recency)
    assert_drawn_with(chances, [episode[0] for episode in episodes], paths.actions[0])


def test_stretches_of_a_long_episode_cover_its_steps_equally():
    diary = Diary()
    cache = diary.cache(100)
    cache.add(diary.game(20))
    paths = cache.episodes(DRAWS, 5)
    counts = np.bincount(paths.actions[paths.valid > 0])
    np.testing.assert_allclose(counts / DRAWS, np.full(20, 5 / 24), rtol=0.05)


def test_only_unsaved_chunks_are_handed_over_and_no_more_than_the_capacity(store):
    diary = Diary()
    store.create(EXPERIENCE, 40)
    writer, tail = Writer(store, EXPERIENCE), ExperienceReader(store, diary.cache(40))
    for _ in range(3):
        writer.write(pack(diary.play(8)))
    tail.refill(saved_up_to=16)
    assert tail.buffer.steps == 24
    assert [chunk.end for chunk in tail.take_unsaved()] == [24]
    assert tail.take_unsaved() == []
    for _ in range(10):
        writer.write(pack(diary.play(8)))
        tail.pull()
    assert [chunk.end for chunk in tail.take_unsaved()] == [72, 80, 88, 96, 104]


def test_a_refilled_cache_draws_what_one_filled_chunk_by_chunk_does(store):
    diary = Diary(stack=3)
    rollouts = [diary.play(length, slots) for length in [4] * 20 + [3] * 9 for slots in ((0, 1), (2, 3))]
    store.create(EXPERIENCE)
    Writer(store, EXPERIENCE).write(*map(pack, rollouts))
    tail, plain = ExperienceReader(store, diary.cache(5000)), diary.cache(5000)
    tail.refill(saved_up_to=0)
    for rollout in rollouts:
        plain.add(rollout)
    for draw in ("windows", "episodes"):
        torch.testing.assert_close(getattr(tail.buffer, draw)(500, 9), getattr(plain, draw)(500, 9), rtol=0, atol=0)


def expert_tail(store, diary, lengths, capacity, seed=0):
    store.create(EXPERT)
    Writer(store, EXPERT).write_all(pack(diary.game(length)) for length in lengths)
    return ExpertReader(store, diary.cache(capacity, steps=128), lengths, np.random.default_rng(seed))


@pytest.mark.parametrize("capacity", [60, 61, 1000])
def test_an_expert_set_that_fits_is_loaded_once_and_can_grow(store, capacity):
    diary = Diary()
    tail = expert_tail(store, diary, [10, 30, 20], capacity)
    assert [game.steps for game in tail.fill()] == [10, 30, 20]
    taken = watch(tail, "_add")
    for _ in range(3):
        assert_drawn_with(np.ones(60), range(60), tail.buffer.examples(3000).actions)
        tail.take_additions()
        tail.rotate()
    Writer(store, EXPERT).write(pack(diary.game(7)))
    tail.take_additions()
    assert [game.steps for game in taken] == [7]
    assert tail.buffer.steps == min(67, capacity)


@pytest.mark.parametrize(
    ("lengths", "capacity", "images"),
    [([2, 6, 4, 1, 5, 6] * 5, 60, False), ([2, 6, 4] * 5 + [1], 60, False), ([2] * 25, 60, True)],
    ids=["twice the cache", "one step over", "more frames than room"],
)
def test_an_expert_set_that_does_not_fit_rotates_evenly(lengths, capacity, images):
    tail = expert_tail(EmbeddedStore(), Diary(stack=4, images=images), lengths, capacity)
    assert len(list(tail.fill())) <= len(lengths)
    drawn, taken = [], watch(tail, "_add")
    for _ in range(10_000):
        drawn += tail.buffer.examples(7).actions.tolist()
        tail.rotate()
    shares = np.bincount(drawn, minlength=sum(lengths)) / len(drawn) * sum(lengths)
    # Whole episodes come in, so a step's stay varies by up to an episode in a cacheful. The rest is sampling noise.
    np.testing.assert_allclose(shares, 1, atol=max(lengths) / capacity + 0.1)
    assert sum(game.steps for game in taken) == pytest.approx(len(drawn), abs=max(lengths))


def test_each_start_holds_a_fair_sample_of_a_set_that_does_not_fit():
    """So a run that is resumed often sees all of it too."""
    firsts = []
    for seed in range(100):
        firsts += [game.actions[0, 0] for game in expert_tail(EmbeddedStore(), Diary(), [2] * 20, 10, seed).fill()]
    assert_drawn_with(np.ones(20), range(0, 40, 2), firsts)
