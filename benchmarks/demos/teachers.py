"""The suite's teachers. Each is made for one episode, from the environment just after its reset."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

import mentee

Act = Callable[[Any], Any]
Teacher = Callable[[gymnasium.Env], Act]


def meta_world(task: str) -> Teacher:
    def teacher(env: gymnasium.Env) -> Act:
        from metaworld.policies import ENV_POLICY_MAP

        warnings.filterwarnings("ignore", "Constant")  # about actions beyond the bounds, which are clipped
        policy = ENV_POLICY_MAP[f"{task}-v3"]()
        return lambda observation: policy.get_action(observation.copy())

    return teacher


def fetch_pick_and_place(env: gymnasium.Env) -> Act:
    def act(observation: dict[str, np.ndarray]) -> np.ndarray:
        hand, block = observation["observation"][:3], observation["achieved_goal"]
        opening, offset = observation["observation"][9:11].sum(), block - hand
        if np.linalg.norm(offset[:2]) > 0.02:
            return np.append(10 * (offset + np.array([0, 0, 0.06])), 1)
        if np.linalg.norm(offset) > 0.015 and opening > 0.06:
            return np.append(10 * offset, 1)
        return np.append(10 * (offset if opening > 0.055 else observation["desired_goal"] - block), -1)

    return act


def fetch_push(env: gymnasium.Env) -> Act:
    def act(observation: dict[str, np.ndarray]) -> np.ndarray:
        hand, block = observation["observation"][:3], observation["achieved_goal"]
        to_goal = (observation["desired_goal"] - block) * [1, 1, 0]
        distance = np.linalg.norm(to_goal)
        if distance < 0.025:
            return np.zeros(4)
        forward, offset = to_goal / distance, block - hand
        ahead = offset @ forward
        aside = offset * [1, 1, 0] - ahead * forward
        if ahead < 0.025 or np.linalg.norm(aside) > 0.02:  # go round, over the block
            to_behind = offset - 0.065 * forward + [0, 0, 0.06]
            return np.append(15 * to_behind * ([0.3, 0.3, 1] if offset[2] > -0.035 else 1), 0)
        if offset[2] < -0.02:
            return np.append(15 * (offset - 0.06 * forward), 0)
        return np.append(min(0.6, 0.2 + 5 * distance) * forward + 15 * (aside + offset * [0, 0, 1]), 0)

    return act


def baby_ai(env: gymnasium.Env) -> Act:
    from minigrid.utils.baby_ai_bot import BabyAIBot

    bot = BabyAIBot(env)
    return lambda _: int(bot.replan())


def courier(env: Any) -> Act:
    task = env.unwrapped

    def act(_: np.ndarray) -> np.ndarray:
        offset = (task.depot if task.carrying else task.parcel) - task.courier
        return offset / max(np.abs(offset).max(), task.SPEED)

    return act


def heating(env: gymnasium.Env) -> Act:
    from examples.heating import controller

    return controller


def half_trained(env_id: str, score: float, folder: Path) -> Teacher:
    """PPO, stopped when its last 20 episodes first averaged this score."""

    def teacher(env: gymnasium.Env) -> Act:
        if not (folder / "summary.json").exists():
            stop = {"stop.score": score, "stop.window": 20, "stop.steps": 1e6}
            mentee.train(env_id, "actors.count=0", "seed=1000", stop, run_dir=folder, quiet=True)
        return mentee.load(folder, greedy=False, seed=int(env.np_random_seed)).act

    return teacher


def sloppy(teacher: Teacher) -> Teacher:
    """With half of its actions random."""

    def sloppy_teacher(env: gymnasium.Env) -> Act:
        act, rng = teacher(env), np.random.default_rng(env.np_random_seed)
        env.action_space.seed(int(env.np_random_seed))
        return lambda observation: env.action_space.sample() if rng.random() < 0.5 else act(observation)

    return sloppy_teacher
