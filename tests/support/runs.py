"""Runs that are over in a moment, and what they leave behind."""

import json

import mentee
from mentee.learner.algorithms import ALGORITHMS
from mentee.run.folder import RunFolder

BATCH = 32


def tiny(name):
    """Settings under which an algorithm updates after every batch of `BATCH` steps."""
    settings = {"algo.name": name, "env.count": 4, "algo.steps": 8, "network.hidden": [16], "expert.batch": 8}
    settings |= {"network.convolutions": [[4, 8, 4]], "replay.capacity": 1000, "expert.cache": 1000}
    settings |= {"learner.threads": 1, "expert.cloning": 0, "expert.hold": 0}
    if ALGORITHMS[name].off_policy:
        settings |= {"algo.warm_up": 0, "algo.batch": 8, "algo.updates_per_step": 0.125}
    return settings | {"reinforce": {"algo.episodes": 1}, "bc": {"algo.updates": 2}}.get(name, {})


def train(recipe, name, *overrides, run_dir="run", batches=2):
    """In this process, unless the overrides ask for actors."""
    limits = {"actors.count": 0, "stop.steps": batches * BATCH}
    return mentee.train(recipe, tiny(name), limits, *overrides, run_dir=run_dir, quiet=True)


def resume(run, *overrides, batches):
    return mentee.resume(run, {"stop.steps": batches * BATCH}, *overrides, quiet=True)


def state(run):
    """All that the learner saved."""
    return RunFolder(run).checkpoints.load().state


def rows(run):
    return [json.loads(line) for line in RunFolder(run).metrics.read_text().splitlines()]


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
