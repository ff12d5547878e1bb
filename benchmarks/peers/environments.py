"""The environments that the peers train on. Simulators are imported on demand, since start-up is timed."""

import atexit
from pathlib import Path
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from benchmarks.jobs import PONG_ENVS, Job
from benchmarks.peers.progress import CORES

DOOM_HEIGHT, DOOM_WIDTH = 60, 80
DOOM_REWARD_SCALE = 0.01  # As in ViZDoom's Stable-Baselines3 example and Sample Factory's `doom_basic`.


class LogScores(gym.Wrapper):
    """Appends each finished episode's raw score to a file."""

    def __init__(self, env: gym.Env, score_log: Path) -> None:
        super().__init__(env)
        self._score_log = score_log
        self._score = 0.0

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        self._score = 0.0
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._score += float(reward)
        if terminated or truncated:
            with self._score_log.open("a") as log:
                log.write(f"{self._score}\n")
        return observation, reward, terminated, truncated, info


def make_env(job: Job, score_log: Path) -> gym.Env:
    """One environment for any job but Pong. Images are uint8, channels first."""
    if job.name != "basic":
        return LogScores(gym.make(job.env_id, disable_env_checker=True), score_log)
    scored = LogScores(_make_doom(job.env_id), score_log)
    return gym.wrappers.TransformReward(scored, lambda reward: float(reward) * DOOM_REWARD_SCALE)


def make_pong(autoreset_mode: AutoresetMode) -> VectorEnv:
    """All of Pong's environments, stepped in C++ on every core."""
    from ale_py.vector_env import AtariVectorEnv

    return AtariVectorEnv("pong", num_envs=PONG_ENVS, num_threads=CORES, autoreset_mode=autoreset_mode)


def _make_doom(env_id: str) -> gym.Env:
    import cv2
    import vizdoom

    def shrink(observation: dict[str, np.ndarray]) -> np.ndarray:
        return cv2.resize(observation["screen"], (DOOM_WIDTH, DOOM_HEIGHT), interpolation=cv2.INTER_AREA)[None]

    env = gym.make(
        f"vizdoom.gymnasium_wrapper:{env_id}",
        disable_env_checker=True,
        frame_skip=4,
        screen_format=vizdoom.ScreenFormat.GRAY8,
        screen_resolution=vizdoom.ScreenResolution.RES_160X120,
    )
    atexit.register(env.close)  # Not every peer closes its games, and an open one leaves shared memory behind.
    screens = gym.spaces.Box(0, 255, (1, DOOM_HEIGHT, DOOM_WIDTH), np.uint8)
    return gym.wrappers.TransformObservation(env, shrink, screens)
