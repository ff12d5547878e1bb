"""The suite's tasks, and their demonstrations."""

import os
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from benchmarks.demos import teachers
from mentee.actors.envs.gym.registry import make_env
from mentee.core.settings import EnvSettings
from mentee.core.system.files import write_atomically
from mentee.demos.logs.action_log import ActionLog, LoggedEpisode

FOLDER = Path(os.environ.get("MENTEE_BENCH_FOLDER", "runs/bench-demos")).absolute()
META_WORLD = (
    *("assembly", "basketball", "box-close", "coffee-push", "hammer", "hand-insert", "peg-insert-side", "pick-place"),
    *("pick-place-wall", "push", "soccer", "stick-pull", "stick-push", "sweep", "sweep-into"),
)
BABY_AI = ("KeyCorridorS3R3", "UnlockPickup", "BlockedUnlockPickup")


class Task(NamedTuple):
    name: str
    group: str
    env_id: str
    teacher: teachers.Teacher | None  # None for the door, which people recorded
    episodes: int
    marks: tuple[int, ...]  # the steps at which a run is evaluated. The last is its budget
    kwargs: dict[str, Any] = {}

    @property
    def dense(self) -> bool:
        return self.group in ("dense", "sloppy")

    def solved(self, seed: int) -> float | None:
        """A training score at which to stop. BabyAI reports no success, so there it is nearly the teacher's."""
        if self.group != "babyai":
            return None
        games = ActionLog.model_validate_json(self.demonstrations(seed).read_bytes()).games
        return 0.9 * float(np.mean([game.score for game in games]))

    def demonstrations(self, seed: int) -> Path:
        """Each seed has its own. On a sparse task they are the teacher's first successes."""
        if self.teacher is None:
            return Path(os.environ.get("MENTEE_SHARED", "../shared"), "public-files", "door_human.npz").absolute()
        if not (path := FOLDER / "demos" / f"{self.group}-{self.name}-{seed}.json").exists():
            settings, games = EnvSettings(id=self.env_id, kwargs=self.kwargs), []
            with make_env(settings) as env:
                for episode_seed in count(1000 * seed):
                    game, succeeded = _play(env, self.teacher, episode_seed)
                    if succeeded or self.dense:
                        games.append(game)
                    if len(games) == self.episodes:
                        break
            write_atomically(path, ActionLog(env=settings, games=games).model_dump_json().encode())
        return path


def _play(env: gymnasium.Env, teacher: teachers.Teacher, seed: int) -> tuple[LoggedEpisode, bool]:
    observation, actions, score, over = env.reset(seed=seed)[0], [], 0.0, False
    act, space = teacher(env), env.action_space
    while not over:
        action = act(observation)
        if isinstance(space, gymnasium.spaces.Box):
            action = np.clip(action, space.low, space.high).astype(space.dtype)
        observation, reward, terminated, truncated, info = env.step(action)
        actions.append(np.asarray(action).tolist())
        score, over = score + float(reward), terminated or truncated
    return LoggedEpisode(seed=seed, score=score, actions=actions), bool(info.get("is_success", score > 0))


def _meta_world(name: str, group: str, episodes: int, marks: tuple[int, ...]) -> Task:
    env_id = "benchmarks.demos.envs:meta_world"
    return Task(name, group, env_id, teachers.meta_world(name), episodes, marks, {"task": name})


def _fetch(name: str, teacher: teachers.Teacher) -> Task:
    return Task(name, "fetch", f"gymnasium_robotics:{name}-v4", teacher, 10, (100_000,))


def _half_trained(env_id: str, score: float, steps: int) -> Task:
    teacher = teachers.half_trained(env_id, score, FOLDER / "teachers" / env_id)
    return Task(env_id.partition("-")[0], "dense", env_id, teacher, 10, (steps,))


_DENSE = (
    Task("Heating", "dense", "examples.heating:Heating-v0", teachers.heating, 10, (200_000,)),
    _half_trained("CartPole-v1", 200, 40_000),
    _half_trained("LunarLander-v3", 50, 1_000_000),
    _half_trained("Hopper-v5", 700, 300_000),
)
TASKS = (
    *(_meta_world(name, "meta-world", 5, (20_000, 100_000)) for name in META_WORLD),
    *(_meta_world(name, "one-demo", 1, (200_000,)) for name in META_WORLD),
    _fetch("FetchPush", teachers.fetch_push),
    _fetch("FetchPickAndPlace", teachers.fetch_pick_and_place),
    Task("AdroitHandDoorSparse", "door", "gymnasium_robotics:AdroitHandDoorSparse-v1", None, 25, (500_000,)),
    *(
        Task(name, "babyai", f"minigrid:BabyAI-{name}-v0", teachers.baby_ai, 10, (100_000, 1_000_000))
        for name in BABY_AI
    ),
    Task("Courier", "pixels", "benchmarks.demos.envs:Courier", teachers.courier, 5, (15_000, 50_000)),
    *_DENSE,
    *(task._replace(group="sloppy", teacher=teachers.sloppy(task.teacher)) for task in _DENSE if task.teacher),
)
