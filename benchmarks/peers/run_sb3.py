"""Stable-Baselines3, with the settings of rl-baselines3-zoo unless a comment names another source."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from gymnasium.vector import AutoresetMode
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize

from benchmarks import jobs
from benchmarks.peers.environments import make_env, make_pong
from benchmarks.peers.progress import CORES, Progress, run_peer

UNTIL_STOPPED = 10**9


@dataclass(frozen=True)
class Recipe:
    algorithm: type[PPO] | type[SAC]
    settings: dict[str, Any]
    envs: int = 1
    policy: str = "MlpPolicy"
    threads: int = 1  # A second thread only slows the 64-unit networks.
    normalize: bool = False


def decaying(start: float, steps: float) -> Callable[[float], float]:
    """The zoo's linear schedule over its own budget of steps, although the run is given no such limit."""
    return lambda remaining: start * max(0.0, 1 - (1 - remaining) * UNTIL_STOPPED / steps)


PENDULUM = Recipe(
    SAC,
    {"learning_rate": 1e-3, "batch_size": jobs.SAC_BATCH, "policy_kwargs": {"net_arch": jobs.SAC_HIDDEN}},
    threads=CORES,
)
RECIPES = {
    "pong": Recipe(
        PPO,
        {
            "n_steps": jobs.PONG_ROLLOUT,
            "n_epochs": jobs.PONG_EPOCHS,
            "batch_size": jobs.PONG_MINIBATCH,
            "learning_rate": 2.5e-4,
            "clip_range": 0.1,
            "ent_coef": 0.01,
        },
        policy="CnnPolicy",
        threads=CORES,
    ),
    "sac": PENDULUM,
    "pendulum": PENDULUM,
    "cartpole": Recipe(
        PPO,
        {
            "n_steps": 32,
            "n_epochs": 20,
            "batch_size": 256,
            "gamma": 0.98,
            "gae_lambda": 0.8,
            "learning_rate": decaying(1e-3, 1e5),
            "clip_range": decaying(0.2, 1e5),
        },
        envs=8,
    ),
    # ViZDoom's own example, with 8 environments for its 32: an iteration of 32 takes half a minute on two cores.
    "basic": Recipe(PPO, {"n_steps": 128}, envs=8, policy="CnnPolicy", threads=CORES),
    "lunarlander": Recipe(
        PPO,
        {"n_steps": 1024, "n_epochs": 4, "batch_size": 64, "gamma": 0.999, "gae_lambda": 0.98, "ent_coef": 0.01},
        envs=16,
    ),
    "inverted-pendulum": Recipe(
        PPO,
        {
            "n_steps": 32,
            "n_epochs": 5,
            "batch_size": 64,
            "gamma": 0.999,
            "gae_lambda": 0.9,
            "learning_rate": 2.22425e-4,
            "clip_range": 0.4,
            "ent_coef": 1.37976e-7,
            "vf_coef": 0.19816,
            "max_grad_norm": 0.3,
        },
        normalize=True,
    ),
}


class PongVecEnv(VecEnv):
    """ALE's vector environment behind Stable-Baselines3's interface."""

    def __init__(self) -> None:
        self._games = make_pong(AutoresetMode.SAME_STEP)
        super().__init__(self._games.num_envs, self._games.single_observation_space, self._games.single_action_space)

    def reset(self) -> np.ndarray:
        return self._games.reset(seed=self._seeds[0])[0]

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        observations, rewards, terminated, truncated, _ = self._games.step(self._actions)
        return observations, rewards.astype(np.float32), terminated | truncated, [{} for _ in range(self.num_envs)]

    def close(self) -> None:
        self._games.close()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self._games, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        setattr(self._games, attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any) -> list[Any]:
        return [getattr(self._games, method_name)(*args, **kwargs)]

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]


class Report(BaseCallback):
    def __init__(self, progress: Progress) -> None:
        super().__init__()
        self._progress = progress

    def _on_rollout_start(self) -> None:
        self._progress.record(self.model.num_timesteps, self.model._n_updates if isinstance(self.model, SAC) else None)

    def _on_step(self) -> bool:
        return not self._progress.finished()


def train(job: jobs.Job, seed: int, progress: Progress) -> None:
    recipe = RECIPES[job.name]
    torch.set_num_threads(recipe.threads)
    envs = (
        PongVecEnv() if job.name == "pong" else DummyVecEnv([lambda: make_env(job, progress.score_log)] * recipe.envs)
    )
    if recipe.normalize:
        envs = VecNormalize(envs, gamma=recipe.settings["gamma"])
    try:
        model: BaseAlgorithm = recipe.algorithm(recipe.policy, envs, seed=seed, **recipe.settings)
        model.learn(UNTIL_STOPPED, callback=Report(progress))
    finally:
        envs.close()


if __name__ == "__main__":
    run_peer(train)
