"""Times one `mentee train` command, and reads its steady rates from the run's metrics."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.offline import offline_ray_variables


class Timed(NamedTuple):
    rows: list[dict[str, Any]]
    summary: dict[str, Any]
    wall_seconds: float
    scores: list[float]  # of the evaluation, which is not timed

    def rate(self, counter: str = "steps") -> float:
        return late_rate(self.rows, counter)


def read_rows(run: Path) -> list[dict[str, Any]]:
    return list(map(json.loads, (run / "metrics.jsonl").read_text().splitlines()))


def steady_rate(rows: list[dict[str, Any]], counter: str, warm_up: int) -> float:
    """How fast the counter grew each second, once it had reached `warm_up`."""
    first_seen: dict[int, float] = {}  # A closing row repeats the last count, later.
    for row in rows:
        if row[counter] >= warm_up:
            first_seen.setdefault(row[counter], row["seconds"])
    if len(first_seen) < 2:
        raise ValueError("fewer than two rows of metrics after the warm-up")
    first, last = min(first_seen), max(first_seen)
    return (last - first) / (first_seen[last] - first_seen[first])


def late_rate(rows: list[dict[str, Any]], counter: str, warm_up: int = 0) -> float:
    """The steady rate over the second half of a run, which leaves out whatever its start overlaps with."""
    return steady_rate(rows, counter, max(warm_up, rows[(len(rows) - 1) // 2][counter]))


def timed_run(arguments: str, episodes: int = 0) -> Timed:
    with tempfile.TemporaryDirectory() as scratch:
        run, variables = Path(scratch, "run"), os.environ | offline_ray_variables(Path(scratch))

        def mentee(*words: object) -> bytes:
            return subprocess.check_output([sys.executable, "-m", "mentee", *map(str, words)], env=variables)

        started = time.perf_counter()
        mentee("train", *arguments.split(), "--run-dir", run)
        seconds = time.perf_counter() - started
        scores = json.loads(mentee("eval", run, "--episodes", episodes, "--json"))["scores"] if episodes else []
        return Timed(read_rows(run), json.loads((run / "summary.json").read_text()), seconds, scores)
