"""Runs one contestant on one job, and reads its figure from what it wrote."""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks.comparison.contestants import Ceiling, Contestant
from benchmarks.comparison.measure import STDERR, STDOUT, measure
from benchmarks.comparison.results import Outcome, Run
from benchmarks.jobs import ROOT, Job, RateJob
from benchmarks.offline import offline_ray_variables
from benchmarks.rates import late_rate, read_rows

RUN_DIR = "run"


def run_trial(contestant: Contestant, job: Job, seed: int, cap_seconds: float, output: Path) -> Run:
    folder = output / "trials" / f"{job.name}-{contestant.name}-{seed}"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as home:
        variables = os.environ | offline_ray_variables(Path(home)) | {"PYTHONPATH": str(ROOT)}
        # The home folder is new for each run, but a user's compiled code stays in the cache from one run to the next.
        variables.setdefault("XDG_CACHE_HOME", str(Path.home() / ".cache"))
        variables["CUDA_VISIBLE_DEVICES"] = ""  # The peers' settings are chosen for a CPU.
        measurement = measure(contestant.command(job, seed, folder / RUN_DIR), folder, variables, cap_seconds)

    outcome: Outcome = "capped"
    figure = None
    if measurement.exit_status is not None:
        try:
            if measurement.exit_status != 0:
                raise ValueError(f"exit status {measurement.exit_status}")
            outcome, figure = "finished", _read_figure(contestant, job, folder, measurement.seconds)
        except (OSError, KeyError, ValueError) as error:
            outcome = "failed"
            print(f"{contestant.title} failed: {error!r}. See {folder / STDERR}", file=sys.stderr)
    return Run(job.name, contestant.name, seed, outcome, figure, measurement.seconds, measurement.peak_bytes)


def _read_figure(contestant: Contestant, job: Job, folder: Path, wall_seconds: float) -> float:
    if isinstance(contestant, Ceiling):
        return float(json.loads((folder / STDOUT).read_text())["steps_per_second"])
    if isinstance(job, RateJob):
        return late_rate(read_rows(folder / RUN_DIR), job.counter, job.warm_up)
    summary = json.loads((folder / RUN_DIR / "summary.json").read_text())
    if summary["reason"] != "score":
        raise ValueError(f"stopped short of the score: {summary}")
    return wall_seconds
