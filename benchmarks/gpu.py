"""Checks and measures the CUDA path, within eight minutes on one H100 with 16 cores. Needs Linux.

It fails if a test does, or if a figure misses its target.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import torch

from benchmarks.ceiling import emulation_limit
from benchmarks.comparison.contestants import MENTEE_SETTINGS
from benchmarks.jobs import ROOT
from benchmarks.rates import timed_run
from mentee.core.system.devices import gpu_trouble, usable_cores

SHARE_OF_EMULATION = 0.85
PONG_SECONDS = 60
PONG_SEEDS = range(3)  # `pong-gpu` is tuned on seeds from 100 up
SAC_UPDATES = 3000
TEST_PROCESSES = 10  # each holds a CUDA context, and they take turns on the GPU


class Finding(NamedTuple):
    text: str
    met: bool | None = None  # None for a figure that has no target

    def __str__(self) -> str:
        return self.text + {None: "", True: ": met", False: ": MISSED"}[self.met]


def tests() -> Iterator[Finding]:
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "report.xml")
        # Only the legacy format holds what the tests record.
        options = f"--quiet --numprocesses {min(TEST_PROCESSES, usable_cores())} --override-ini junit_family=legacy"
        command = [sys.executable, "-m", "pytest", "tests/gpu", *options.split(), "--junitxml", report]
        yield Finding("Every test passes", subprocess.run(command, cwd=ROOT, check=False).returncode == 0)
        results = ElementTree.parse(report)
    for precision in ("float32", "bfloat16"):
        figures = [float(found.attrib["value"]) for found in results.iterfind(f".//property[@name='{precision}']")]
        if figures:
            spread = f"median {statistics.median(figures):.2g}, largest {max(figures):.2g}"
            yield Finding(f"Disagreement with the CPU in {precision}, over {len(figures)} cases: {spread}")


def sac() -> Iterator[Finding]:
    job = f"Pendulum-v1 {' '.join(MENTEE_SETTINGS['sac'])} learner.device=cuda stop.seconds=8"
    for name, setting in (("the default actors", ""), ("no actors", "actors.count=0")):
        rate = timed_run(f"{job} {setting}").rate("updates")
        met = None if setting else rate >= SAC_UPDATES
        yield Finding(f"SAC at 256×256, with batches of 256 and {name}: {rate:,.0f} updates/s", met)


def pong() -> Iterator[Finding]:
    limit = emulation_limit(seconds=5)
    yield Finding(f"Emulation alone, on every core: {limit:,.0f} steps/s")

    def speed(name: str, rate: float) -> str:
        return f"pong-gpu, {name}: {rate:,.0f} steps/s, {rate / limit:.1%} of emulation alone"

    rates = []
    for seed in PONG_SEEDS:
        run = timed_run(f"pong-gpu learner.device=cuda seed={seed} stop.seconds={PONG_SECONDS}")
        summary = run.summary
        rates.append(run.rate())
        yield Finding(
            f"pong-gpu, seed {seed}: {summary['score']:.1f} after {summary['steps']:,} steps, at {rates[-1]:,.0f} "
            f"steps/s, in {summary['seconds']:.1f} s of training and {run.wall_seconds:.1f} s in all",
            summary["reason"] == "score",
        )
    rate = statistics.median(rates)
    yield Finding(speed("median of the seeds", rate), rate >= SHARE_OF_EMULATION * limit)
    yield Finding(speed("ACKTR", timed_run("pong-gpu algo.name=acktr learner.device=cuda stop.seconds=10").rate()))


PARTS: dict[str, Callable[[], Iterator[Finding]]] = {"tests": tests, "sac": sac, "pong": pong}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS), help="default: all")
    parts = parser.parse_args().parts
    if trouble := gpu_trouble():
        sys.exit(f"This needs a GPU, and {trouble}.")
    print(f"{torch.cuda.get_device_name()}, {usable_cores()} cores, PyTorch {torch.__version__}", flush=True)
    missed = False
    for part in parts:
        for finding in PARTS[part]():
            print(finding, flush=True)
            missed |= finding.met is False
    sys.exit(missed)


if __name__ == "__main__":
    main()
