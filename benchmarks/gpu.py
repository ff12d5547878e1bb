"""Checks and measures the CUDA path, in about eight minutes on one H100 with 16 cores. Needs Linux."""

import argparse
import importlib.util
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.comparison.contestants import MENTEE_SETTINGS
from benchmarks.jobs import JOBS, RateJob
from benchmarks.rates import read_rows, steady_rate, timed_run

ON_GPU = "learner.device=cuda stop.score=null"
SEEDS = range(2)


def output_of(module: str, *arguments: str) -> str:
    return subprocess.run(
        [sys.executable, "-m", module, *arguments], check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def agreement() -> Iterator[str]:
    yield output_of("benchmarks.agreement")


def throughput() -> Iterator[str]:
    limit = json.loads(output_of("benchmarks.ceiling", "--emulation", "--json"))["steps_per_second"]
    yield f"Emulation alone, on every core: {limit:,.0f} steps/s"
    for name in ("ppo", "acktr"):
        rate = timed_run(f"pong-gpu algo.name={name} {ON_GPU} stop.seconds=12").rate()
        yield f"pong-gpu, {name}: {rate:,.0f} steps/s, {rate / limit:.0%} of emulation alone"


def pong() -> Iterator[str]:
    for seed in SEEDS:
        run = timed_run(f"pong-gpu learner.device=cuda seed={seed} stop.seconds=90")
        summary = run.summary
        yield (
            f"pong-gpu, seed {seed}: {summary['score']:.1f} after {summary['steps']:,} steps, "
            f"{summary['seconds']:.1f} s of training, {run.wall_seconds:.1f} s in all"
        )


def same_work() -> Iterator[str]:
    """The rate jobs of `benchmarks.compare`, beside Stable-Baselines3 if this Python has it."""
    for name, start in (("pong", "pong"), ("sac", "Pendulum-v1 actors.count=0")):
        job = JOBS[name]
        assert isinstance(job, RateJob)
        rows = timed_run(f"{start} {' '.join(MENTEE_SETTINGS[name])} {ON_GPU} stop.seconds=10").rows
        ours = steady_rate(rows, job.counter, job.warm_up)
        yield f"{job.title}: {ours:,.0f} {job.unit}"
        if importlib.util.find_spec("stable_baselines3"):
            with tempfile.TemporaryDirectory() as scratch:
                run = Path(scratch, "run")
                output_of("benchmarks.peers.run_sb3", name, "--seed", "0", "--run-dir", str(run))
                theirs = steady_rate(read_rows(run), job.counter, job.warm_up)
            yield f"  Stable-Baselines3: {theirs:,.0f} {job.unit}; Mentee is {ours / theirs:.1f} times as fast"


PARTS: dict[str, Callable[[], Iterator[str]]] = {
    "agreement": agreement,
    "throughput": throughput,
    "same-work": same_work,
    "pong": pong,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS), help="default: all")
    for part in parser.parse_args().parts:
        for line in PARTS[part]():
            print(line, flush=True)


if __name__ == "__main__":
    main()
