"""A run's folder: its config, metrics, summary and checkpoints."""

import fcntl
import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, Self

import yaml

from mentee.cluster.plan import Plan
from mentee.cluster.trainer import Snapshot
from mentee.core.errors import MenteeError
from mentee.core.files import write_atomically
from mentee.core.settings import Config
from mentee.core.urls import without_password
from mentee.learner.checkpoint import CheckpointFolder
from mentee.recipes import Tree, read_file

FORMAT_VERSION = 1


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.config = self.path / "config.yaml"
        self.metrics = self.path / "metrics.jsonl"
        self.summary = self.path / "summary.json"
        self.checkpoints = CheckpointFolder(self.path / "checkpoints")

    @classmethod
    def named_after(cls, recipe: str | Path) -> Self:
        """A new one under runs/."""
        stem = re.sub(r"[^\w-]+", "-", re.sub(r"\.ya?ml$", "", Path(recipe).name))
        name = f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}"
        for attempt in count(1):
            folder = cls(Path("runs", name if attempt == 1 else f"{name}-{attempt}"))
            if folder._make():
                break
        return folder

    @contextmanager
    def claimed(self, new: bool) -> Iterator[None]:
        """Keep other processes from training here. A new run that fails to start leaves no folder behind."""
        self._make()
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise MenteeError(
                    f"A run is training in {self.path} now. Stop it, or choose another --run-dir."
                ) from None
            if new and any(
                path.exists() for path in (self.config, self.metrics, self.summary, self.path / "checkpoints")
            ):
                raise MenteeError(
                    f"{self.path} already holds a run. Go on with `mentee resume {self.path}`, "
                    "or choose another --run-dir."
                )
            try:
                yield
            finally:
                with suppress(OSError):
                    self.path.rmdir()
        finally:
            os.close(descriptor)

    def read_config(self) -> Tree:
        if not self.config.exists():
            raise MenteeError(f"{self.path} is not a run's folder: it has no {self.config.name}.")
        return read_file(self.config)

    def write_config(self, config: Config) -> None:
        tree = config.model_dump(mode="json")
        if config.replay.url:
            tree["replay"]["url"] = without_password(config.replay.url)
        write_atomically(self.config, yaml.safe_dump(tree, sort_keys=False, allow_unicode=True).encode())

    def write_checkpoint(self, plan: Plan, snapshot: Snapshot) -> None:
        self.checkpoints.save(plan.blueprint, *snapshot, plan.config.replay.capacity)

    def write_summary(self, summary: dict[str, Any]) -> None:
        write_atomically(self.summary, json.dumps({"format_version": FORMAT_VERSION} | summary, indent=2).encode())

    def rewind(self, steps: int) -> None:
        """Drop what describes training that the checkpoint does not hold, and any row that a crash cut short."""
        self.summary.unlink(missing_ok=True)
        if self.metrics.exists():
            rows = self.metrics.read_bytes().splitlines(keepends=True)
            while rows and (not rows[-1].endswith(b"\n") or json.loads(rows[-1])["steps"] > steps):
                rows.pop()
            os.truncate(self.metrics, sum(map(len, rows)))

    def _make(self) -> bool:
        """Whether this call made the folder."""
        try:
            self.path.mkdir(parents=True)
        except OSError as error:
            if not self.path.is_dir():
                raise MenteeError(
                    f"Cannot make the folder {self.path}: {error.strerror}. Choose another --run-dir."
                ) from None
            return False
        return True
