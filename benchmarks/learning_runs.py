"""Trains and evaluates many runs side by side, one core each, through the Python API."""

import multiprocessing
import tempfile
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import mentee


class Trial(NamedTuple):
    recipe: str
    settings: str  # key=value, separated by spaces
    seed: int
    episodes: int = 100


class Outcome(NamedTuple):
    trial: Trial
    summary: dict[str, Any]
    scores: list[float]


def run_trials(trials: Iterable[Trial], processes: int) -> Iterator[Outcome]:
    with multiprocessing.get_context("spawn").Pool(processes) as pool:
        yield from pool.imap(run_trial, trials)


def run_trial(trial: Trial) -> Outcome:
    import torch

    torch.set_num_threads(1)
    settings = ["actors.count=0", "learner.threads=1", f"seed={trial.seed}", *trial.settings.split()]
    with tempfile.TemporaryDirectory() as folder:
        run = mentee.train(trial.recipe, *settings, run_dir=folder + "/run", quiet=True)
        evaluation = mentee.evaluate(run, episodes=trial.episodes)
    return Outcome(trial, run.summary, evaluation["scores"])
