"""The record of finished runs, kept on disk as they finish."""

import json
import os
import platform
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

Outcome = Literal["finished", "capped", "failed"]


@dataclass(frozen=True)
class Run:
    job: str
    contestant: str
    seed: int
    outcome: Outcome
    figure: float | None  # In the job's unit; None unless the run finished.
    wall_seconds: float
    peak_bytes: int


class Results:
    """The runs in a JSON file, which is read if it exists."""

    def __init__(self, path: Path) -> None:
        self._path = path
        saved = json.loads(path.read_text()) if path.exists() else {}
        self.machine: str = saved.get("machine") or _describe_machine()
        self.runs = [Run(**run) for run in saved.get("runs", [])]

    def of(self, job: str, contestant: str) -> list[Run]:
        return [run for run in self.runs if (run.job, run.contestant) == (job, contestant)]

    def add(self, new: Run) -> None:
        """Save a run, in place of any earlier attempt at it."""
        attempts = [run for run in self.of(new.job, new.contestant) if run.seed == new.seed]
        self.runs = [run for run in self.runs if run not in attempts] + [new]
        draft = self._path.with_suffix(".tmp")
        draft.write_text(json.dumps({"machine": self.machine, "runs": list(map(asdict, self.runs))}, indent=1) + "\n")
        draft.replace(self._path)


def _describe_machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return f"{len(os.sched_getaffinity(0))} cores, {next(models, platform.machine())}"
