"""Demonstrations from other tools, and conversions between the formats."""

import json
import os
import pickle
import shutil
import warnings
from itertools import pairwise
from pathlib import Path

import gymnasium
import minari
import numpy as np
import pytest

from mentee import MenteeError
from mentee.actors.envs.factory import describe_env, make_emulator
from mentee.core.settings import EnvSettings
from mentee.core.spaces import VECTOR
from mentee.demos.convert import convert
from mentee.demos.info import inspect
from tests.support.demos import assert_same, games, logged, saved


def random_log(env_id, steps, **env):
    """Two games of random play, whose scores come from Mentee's own emulator."""
    rng, played = np.random.default_rng(0), []
    with make_emulator(describe_env(EnvSettings(id=env_id, **env)).settings) as emulator:
        space = emulator.spaces.actions
        for seed in range(2):
            emulator.reset(seed)
            drawn = space.noise(rng, steps)
            actions = space.to_env(drawn.argmax(-1) if emulator.spaces.discrete else drawn)
            score = sum(emulator.step(action).reward for action in actions)
            played.append({"seed": seed, "score": score, "actions": np.array(actions).tolist()})
    return logged({"env": {"id": env_id, **env}, "games": played})


@pytest.mark.parametrize(
    ("env_id", "steps", "env"),
    [
        ("ALE/Breakout-v5", 90, {"life_ends_episode": True}),
        ("VizdoomDefendCenter-v1", 5, {}),
        ("tests.envs:Nested-v0", 3, {}),
        ("tests.envs:Bounded-v0", 3, {}),
        ("CliffWalking-v1", 9, {}),
    ],
)
def test_a_round_trip_through_each_format_keeps_every_pixel(env_id, steps, env):
    Path("recipe.yaml").write_text(json.dumps({"env": {"id": env_id, **env}}))
    names = [random_log(env_id, steps, **env), "a.json", "b.npz", "games-v0", "c.npz"]
    for source, target in pairwise(names):
        convert(Path(source), Path(target), "recipe.yaml")
    assert_same(games("recipe.yaml", "a.json"), games("recipe.yaml", names[0]))
    assert_same(games("recipe.yaml", "games-v0"), pieces := games("recipe.yaml", "b.npz"))
    assert_same(games("recipe.yaml", "c.npz"), pieces)

    # A plain file has an episode for each life, so the comparison goes step by step.
    def steps_of(found):
        for game in found:
            rows, tables = game.frame_rows()[:, 0], game.frames()
            for step, row in enumerate(rows):
                outcome = game.actions[step].tolist(), game.rewards[step, 0], game.ended[step, 0]
                yield *outcome, {name: table[row].tobytes() for name, table in tables.items()}

    assert list(steps_of(pieces)) == list(steps_of(games("recipe.yaml", names[0])))


def test_minari_itself_loads_an_export(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    cli("demos", "convert", random_log("ALE/Breakout-v5", 20), "mine/breakout-v0")
    dataset = minari.load_dataset("mine/breakout-v0")
    assert (dataset.total_episodes, dataset.total_steps, dataset.action_space.n) == (2, 40, 4)
    expected = games("ALE/Breakout-v5", "log.json")[1].observations["image"][3:, 0]
    np.testing.assert_array_equal(dataset[1].observations, expected)
    with pytest.raises(MenteeError, match=r"env\.frame_skip is 4 there and 2 here"):
        games("ALE/Breakout-v5", "mine/breakout-v0", "env.frame_skip=2")


@pytest.fixture
def collected(monkeypatch, tmp_path):
    """A dataset that Minari made, and its episodes."""
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env, buffers = gymnasium.make("CartPole-v1"), []
    for seed in range(3):
        observations, outcomes = [env.reset(seed=seed)[0]], []
        while not outcomes or not outcomes[-1][2]:
            observation, *outcome, _ = env.step(seed % 2)
            observations.append(observation)
            outcomes.append([seed % 2, *outcome])
        columns = zip(("actions", "rewards", "terminations", "truncations"), zip(*outcomes, strict=True), strict=True)
        columns = {name: list(column) for name, column in columns}
        buffers.append(minari.data_collector.EpisodeBuffer(observations=np.array(observations), **columns))
    with warnings.catch_warnings(action="ignore"):
        minari.create_dataset_from_buffers("theirs/pole-v0", buffers, env)
    return Path("theirs/pole-v0"), buffers


def test_a_dataset_that_minari_made_is_read_alone_or_in_a_folder(collected):
    path, buffers = collected
    for source in (path, path.parent):
        for game, buffer in zip(games("CartPole-v1", source), buffers, strict=True):
            np.testing.assert_array_equal(game.observations[VECTOR][:, 0], buffer.observations)
            assert game.actions[:, 0].tolist() == buffer.actions
    assert "recorded in CartPole-v1, not in Acrobot-v1" in inspect(path, "Acrobot-v1")["misfits"][0]


def test_a_dataset_chooses_no_code_to_run(collected):
    Path("planted.py").write_text("open('ran', 'w')")
    metadata = json.loads((file := collected[0] / "data/metadata.json").read_text())
    del metadata["observation_space"]
    metadata["env_spec"] = metadata["env_spec"].replace("gymnasium.envs.classic_control.cartpole", "planted")
    file.write_text(json.dumps(metadata))
    with pytest.raises(MenteeError, match="could run code"):
        inspect(collected[0], None)
    assert not Path("ran").exists()


def test_a_damaged_dataset_is_named(collected):
    os.truncate(collected[0] / "data/main_data.hdf5", 500)
    with pytest.raises(MenteeError, match="pole-v0: it is damaged"):
        inspect(collected[0], None)


def test_steps_without_rewards_stay_so_through_minari(record):
    plain = saved(record("CartPole-v1") | {"rewards": None})
    with pytest.raises(MenteeError, match="give --env"):
        convert(plain, Path("games-v0"), None)
    convert(plain, Path("games-v0"), "CartPole-v1")
    assert inspect(Path("games-v0"), None)["scores"] == [None] * 3


@pytest.mark.parametrize(
    ("source", "target", "cause"),
    [
        ("demos.npz", "out.json", "no seeds"),
        ("demos.npz", "demos.npz", "exists already"),
        ("demos.npz", "out.txt", "such as games-v0"),
        ("log.json", "out.npz", "only an action log can hold"),
    ],
)
def test_a_conversion_that_would_lose_something_is_refused(record, source, target, cause):
    saved(record("CartPole-v1"))
    logged({"env": {"id": "CartPole-v1"}, "games": [{"seed": 0, "score": 1, "actions": [0], "corrections": {0: 1}}]})
    with pytest.raises(MenteeError, match=cause):
        convert(Path(source), Path(target), None)
    assert sorted(os.listdir()) == ["demos.npz", "log.json"]  # noqa: PTH208


@pytest.mark.parametrize(("game", "env"), [("montezuma_revenge", None), ("private_eye", "PrivateEyeNoFrameskip-v4")])
@pytest.mark.slow
def test_an_original_of_atari_reset_is_the_same_game_as_its_presses(shared, game, env):
    original = shutil.copy(shared / "demos" / f"{game}.demo", "unnamed.demo" if env else "MontezumaRevenge.demo")
    convert(Path(original), Path("original.json"), env)
    convert(shared / "demos" / f"{game}.json", Path("presses.json"), None)
    assert Path("original.json").read_text() == Path("presses.json").read_text()


class Planted:
    def __reduce__(self):
        return open, ("ran", "w")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("pong.demo", {"actions": [0], "rewards": [Planted()]}, "could run code"),
        ("pong.demo", {"actions": [0, 1], "rewards": [0.0]}, "one reward for each frame"),
        ("pong.demo", [1, 2], "not a recording"),
        ("pong.demo", {"actions": [17], "rewards": [np.float64(0)]}, "action that pong lacks"),
        ("pong.demo", {"actions": [1], "rewards": [np.float64(5)]}, "do not earn its rewards"),
        ("mine.demo", {"actions": [0], "rewards": [0.0]}, "give --env"),
    ],
)
def test_a_faulty_pickle_is_refused_and_runs_nothing(name, content, cause):
    Path(name).write_bytes(pickle.dumps(content))
    with pytest.raises(MenteeError, match=cause):
        inspect(Path(name), None)
    assert not Path("ran").exists()
