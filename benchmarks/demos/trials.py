"""One run of the suite, and the file that keeps the outcomes."""

import json
import os
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np

import mentee
from benchmarks.demos.tasks import FOLDER, TASKS, Task
from mentee.actors.envs.gym.registry import make_env
from mentee.config.defaults import SOLVED_SHARE
from mentee.core.settings import LIMITS, EnvSettings
from mentee.core.system.files import whole_lines

EPISODES = 50
OUTCOMES = FOLDER / "outcomes.jsonl"
# What each variant changes in the default command.
VARIANTS: dict[str, dict[str, Any]] = {
    "default": {},
    "alone": {"expert.demos": []},
    "cloning": {"algo.name": "bc"},
    "no-differences": {"network.differences": [], "expert.points": []},
    "no-cloning-first": {"expert.cloning": 0, "expert.hold": 0},
    "no-critics": {"algo.stride": 0, "algo.stuck_stride": 0},
    "no-own-episodes": {"algo.good_steps": 0},
    "no-augmentation": {"expert.augment": False},
    "gaussian-noise": {"algo.noise": 0.15, "algo.noise_spread": 0},
    "with-starts": {"expert.starts": 0.25},
    "no-corrections": {"expert.points": []},
    "no-hindsight": {"algo.goal": None},
    "fixed-term": {"expert.release": False},
}
_ARMS = [("meta-world", "peg-insert-side"), ("meta-world", "soccer")]
# The tasks on which each part of the method is tried, up to their first mark.
ABLATED = dict.fromkeys(list(VARIANTS)[3:], _ARMS) | {
    "no-augmentation": [*_ARMS, ("pixels", "Courier")],
    "no-own-episodes": [*_ARMS, ("dense", "Heating"), ("sloppy", "Hopper")],
    "no-corrections": [("one-demo", "pick-place")],
    "no-hindsight": [("fetch", "FetchPush")],
    "fixed-term": [("dense", "Heating")],
}


class Trial(NamedTuple):
    group: str
    name: str
    variant: str
    seed: int

    @property
    def task(self) -> Task:
        return next(task for task in TASKS if (task.group, task.name) == (self.group, self.name))


class Point(NamedTuple):
    """One evaluation."""

    mark: int
    steps: int  # fewer than the mark, if the run had stopped as solved
    seconds: float  # of CPU time in `train` and `resume`, which unlike the clock does not count other programs
    score: float
    success: float


class Outcome(NamedTuple):
    trial: Trial
    points: list[Point]
    curve: list[tuple[int, float]]  # steps, and the success rate of training or, without one, its score
    teacher: float | None
    random: float | None  # a random policy's score, on dense tasks


def read_outcomes() -> dict[Trial, Outcome]:
    outcomes = {}
    for trial, points, *rest in map(json.loads, whole_lines(OUTCOMES)):
        outcomes[Trial(*trial)] = Outcome(Trial(*trial), [Point(*point) for point in points], *rest)
    return outcomes


def run_trial(trial: Trial) -> None:
    # BabyAI prints each level that it rejects.
    with tempfile.TemporaryDirectory() as folder, Path(os.devnull).open("w") as sink, redirect_stdout(sink):
        outcome = _train_and_evaluate(trial, Path(folder, "run"))
    with OUTCOMES.open("a") as file:
        print(json.dumps(outcome), file=file)


def _train_and_evaluate(trial: Trial, folder: Path) -> Outcome:
    task, points = trial.task, list[Point]()
    settings = {"env.kwargs": task.kwargs, "expert.demos": task.demonstrations(trial.seed), "seed": trial.seed}
    # A limit on steps would otherwise lift the default's rule for stopping when solved.
    settings |= {"stop.success": SOLVED_SHARE, "stop.score": task.solved(trial.seed)}
    settings |= {"actors.count": 0, "learner.threads": 1} | VARIANTS[trial.variant]
    summary: dict[str, Any] = {}
    seconds = 0.0
    for mark in _marks(trial):
        started = time.process_time()
        if not summary:
            summary = mentee.train(task.env_id, settings, {"stop.steps": mark}, run_dir=folder, quiet=True).summary
        elif summary["reason"] == "steps":
            summary = mentee.resume(folder, {"stop.steps": mark}, quiet=True).summary
        else:
            points.append(points[-1]._replace(mark=mark))
            continue
        seconds += time.process_time() - started
        if summary["reason"] not in LIMITS:
            raise RuntimeError(f"{trial} was interrupted.")
        result = mentee.evaluate(folder, episodes=EPISODES)
        success = result.get("success", float(np.mean(np.array(result["scores"]) > 0)))
        points.append(Point(mark, summary["steps"], seconds, result["mean"], success))
    rows = [row for row in map(json.loads, whole_lines(folder / "metrics.jsonl")) if row["score"] is not None]
    curve = [(row["steps"], row["score"] if task.dense else row.get("success", row["score"])) for row in rows]
    return Outcome(trial, points, curve, summary.get("demos/score"), _random_score(task) if task.dense else None)


def _marks(trial: Trial) -> tuple[int, ...]:
    marks = trial.task.marks
    if trial.variant == "cloning":
        return (1,)
    if trial.variant == "alone":
        return marks[-1:]
    if trial.group == "dense":
        # Its first policy, and then up to half of the steps that the run without demonstrations gets.
        marks = (1, *(marks[-1] * share // 40 for share in (2, 4, 8, 14, 20)))
        return marks if trial.variant == "default" else marks[-1:]
    return marks if trial.variant == "default" else marks[:1]


def _random_score(task: Task) -> float:
    with gymnasium.wrappers.RecordEpisodeStatistics(make_env(EnvSettings(id=task.env_id))) as env:
        env.action_space.seed(0)
        for seed in range(EPISODES):
            env.reset(seed=seed)
            while not any(env.step(env.action_space.sample())[2:4]):
                pass
        return float(np.mean(env.return_queue))
