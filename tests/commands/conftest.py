import gymnasium
import numpy as np
import pytest


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def record():
    """The arrays of a plain demonstration file, from random play."""

    def arrays(env_id, episodes=3, **kwargs):
        env, rows = gymnasium.make(env_id, disable_env_checker=True, **kwargs), []
        env.action_space.seed(0)
        for seed in range(episodes):
            observation, over = env.reset(seed=seed)[0], False
            while not over:
                following, *outcome, _ = env.step(action := env.action_space.sample())
                rows.append((observation, action, *outcome, following))
                observation, over = following, any(outcome[1:])
        names = ("observations", "actions", "rewards", "terminations", "truncations", "next_observations")
        return dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))

    return arrays
