"""The command line, stopping rule and run folder that the peers' scripts share.

A peer writes `metrics.jsonl` and `summary.json` with Mentee's keys, so one reader judges every contestant.
"""

import argparse
import json
import os
import signal
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from statistics import fmean

from benchmarks.jobs import JOBS, Job, RateJob, ScoreJob

CORES = len(os.sched_getaffinity(0))
ROW_SECONDS = 1.0
RATE_SECONDS = 8.0  # How long a rate job lasts after its warm-up, unless its steps run out first.


class Progress:
    """Follows one run. Environments, in any process, append each episode's raw score to `score_log`."""

    def __init__(self, job: Job, run_dir: Path) -> None:
        run_dir.mkdir(parents=True, exist_ok=True)
        self.run_dir = run_dir
        self.score_log = run_dir / "scores.txt"
        self.score_log.write_text("")
        self._job = job
        self._new_scores = self.score_log.open()
        self._metrics = (run_dir / "metrics.jsonl").open("w", buffering=1)
        self._scores: deque[float] = deque(maxlen=job.window if isinstance(job, ScoreJob) else 100)
        self._started: float | None = None
        self._warm_at: float | None = None
        self._row: dict[str, float | None] = {}
        self._next_row_at = 0.0
        self._reason: str | None = None

    def record(self, steps: int, updates: int | None = None) -> None:
        """Note the totals after a whole iteration: collection, then learning. Only SAC needs to count updates."""
        if self._started is None:
            self._started = time.perf_counter()
        seconds = time.perf_counter() - self._started
        score = fmean(self._scores) if self._scores else None
        self._row = {"steps": steps, "updates": updates, "seconds": seconds, "score": score}
        if isinstance(self._job, RateJob):
            if self._warm_at is None and (self._row[self._job.counter] or 0) >= self._job.warm_up:
                self._warm_at = seconds
            if steps >= self._job.stop_steps:
                self._reason = "steps"
            elif self._warm_at is not None and seconds >= self._warm_at + RATE_SECONDS:
                self._reason = "seconds"
        if seconds >= self._next_row_at or self._reason:
            self._metrics.write(json.dumps(self._row) + "\n")
            self._next_row_at = seconds + ROW_SECONDS

    def finished(self) -> bool:
        """Whether to stop. The score is checked episode by episode, so a long iteration cannot miss a crossing."""
        while self._reason is None and (line := self._new_scores.readline()):
            self._scores.append(float(line))
            job = self._job
            if isinstance(job, ScoreJob) and len(self._scores) == job.window and fmean(self._scores) >= job.score:
                self._reason = "score"
        return self._reason is not None

    def close(self) -> None:
        summary = self._row | {"score": fmean(self._scores) if self._scores else None, "reason": self._reason}
        (self.run_dir / "summary.json").write_text(json.dumps(summary))
        self._metrics.close()
        self._new_scores.close()


def run_peer(train: Callable[[Job, int, Progress], None]) -> None:
    """Call `train(job, seed, progress)` as the command line asks."""
    parser = argparse.ArgumentParser()
    parser.add_argument("job", choices=JOBS)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--run-dir", type=Path, required=True)
    arguments = parser.parse_args()
    # A capped run must still close its games: a killed ViZDoom leaves shared memory behind.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    job = JOBS[arguments.job]
    progress = Progress(job, arguments.run_dir.resolve())
    try:
        train(job, arguments.seed, progress)
    finally:
        progress.close()
