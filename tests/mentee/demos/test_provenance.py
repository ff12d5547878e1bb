"""Minari datasets say where they were recorded, and that is compared with the run."""

import warnings
from pathlib import Path

import gymnasium
import minari
import numpy as np
import pytest
from gymnasium.spaces import Box

from mentee import MenteeError
from mentee.demos.add import add_to_set
from mentee.demos.convert import convert
from mentee.demos.info import inspect
from tests.support.demos import games, resolved
from tests.support.runs import train


@pytest.fixture
def dataset(monkeypatch, tmp_path):
    """Makes one with Minari, from a few random steps."""
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))

    def make(env, **options):
        env.action_space.seed(0)
        observations, actions = [env.reset(seed=0)[0]], [env.action_space.sample() for _ in range(4)]
        observations += [env.step(action)[0] for action in actions]
        flags = {"terminations": [False] * 4, "truncations": [False] * 3 + [True]}
        buffer = minari.data_collector.EpisodeBuffer(
            observations=np.array(observations), actions=np.array(actions), rewards=[0.0] * 4, **flags
        )
        with warnings.catch_warnings(action="ignore"):
            minari.create_dataset_from_buffers("theirs-v0", [buffer], env, **options)
        return Path("theirs-v0"), observations

    return make


def test_a_dataset_of_another_task_is_refused_with_the_difference(dataset):
    path, _ = dataset(gymnasium.make("FrozenLake-v1"))
    with pytest.raises(
        MenteeError, match=r"recorded in FrozenLake-v1, not in CliffWalking-v1.*Discrete\(16\).*0 to 47"
    ):
        games("CliffWalking-v1", path)
    with pytest.raises(MenteeError, match="recorded in FrozenLake-v1"):
        convert(path, Path("laundered.npz"), "CliffWalking-v1")


def test_a_dataset_with_other_bounds_is_refused_with_both(dataset, redis_url):
    env = gymnasium.make("Pendulum-v1")
    path, _ = dataset(env, action_space=Box(-1, 1, (1,)))
    with pytest.raises(MenteeError, match=r"its actions are from \[-1\] to \[1\], and the environment's from \[-2\]"):
        games("Pendulum-v1", path)
    add_to_set("set:theirs", path, redis_url)
    with pytest.raises(MenteeError, match=r"its actions are from \[-1\] to \[1\]"):
        train("Pendulum-v1", "ppo", {"expert.demos": "set:theirs", "replay.url": redis_url})


def test_a_dataset_with_other_kwargs_is_pointed_out(dataset, caplog):
    games("Pendulum-v1", dataset(gymnasium.make("Pendulum-v1", g=3.0))[0])
    assert "with g=3.0 in place of None" in caplog.text


def test_ataris_colour_screens_become_the_emulators_frames(dataset):
    import ale_py

    gymnasium.register_envs(ale_py)
    path, _ = dataset(gymnasium.make("ALE/Pong-v5"), jpeg_encoding=False)
    (game,) = games("ALE/Pong-v5", path)
    grey = gymnasium.make("ALE/Pong-v5", obs_type="grayscale").reset(seed=0)[0]
    expected = resolved("ALE/Pong-v5")[1].encode(grey)["image"]
    np.testing.assert_allclose(game.observations["image"][0, 0], expected.astype(int), atol=1)
    assert "recorded in ALE/Pong-v5" in inspect(path, "ALE/Tennis-v5")["misfits"][0]
