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
        """For each second, over the second half of the run."""
        first, last = self.rows[(len(self.rows) - 1) // 2], self.rows[-1]
        return float((last[counter] - first[counter]) / (last["seconds"] - first["seconds"]))


def timed_run(arguments: str, episodes: int = 0) -> Timed:
    with tempfile.TemporaryDirectory() as scratch:
        run, variables = Path(scratch, "run"), os.environ | offline_ray_variables(Path(scratch))

        def mentee(*words: object) -> bytes:
            return subprocess.check_output([sys.executable, "-m", "mentee", *map(str, words)], env=variables)

        started = time.perf_counter()
        mentee("train", *arguments.split(), "--run-dir", run)
        seconds = time.perf_counter() - started
        scores = json.loads(mentee("eval", run, "--episodes", episodes, "--json"))["scores"] if episodes else []
        rows = list(map(json.loads, (run / "metrics.jsonl").read_text().splitlines()))
        return Timed(rows, json.loads((run / "summary.json").read_text()), seconds, scores)
