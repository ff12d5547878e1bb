"""A run's folder: its config, metrics, summary and checkpoints, on a disk or at a storage URI."""

import fcntl
import json
import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from itertools import count
from pathlib import Path
from typing import Any, Self

from mentee.cluster.plan import Plan
from mentee.cluster.scratch import is_scratch, lasting
from mentee.cluster.trainer import Snapshot
from mentee.config import as_stored
from mentee.core.errors import MenteeError
from mentee.core.files import last_row, users_path, whole_lines, write_atomically
from mentee.core.settings import Config
from mentee.learner.checkpoint import CheckpointFolder
from mentee.recipes import DEMONSTRATIONS, Recipe, Tree, as_yaml, read_file
from mentee.replay.files import find_files

FORMAT_VERSION = 1


class RunFolder:
    """`location` is what the user calls it. `path` is on this machine: for a URI, a working copy."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        location = os.fspath(location).removeprefix("file://")
        self._mirror = None
        if "://" in location:
            from mentee.storage import Mirror

            self._mirror = Mirror(location)
        self.path = self._mirror.path if self._mirror else lasting(users_path(location))
        self.location: Path | str = self._mirror.shown if self._mirror else self.path
        self.name = self.path.resolve().name
        self.config = self.path / "config.yaml"
        self.metrics = self.path / "metrics.jsonl"
        self.summary = self.path / "summary.json"
        self.demonstrations = self.path / DEMONSTRATIONS
        self.added = self.demonstrations / "added"
        self.checkpoints = CheckpointFolder(self.path / "checkpoints")

    @classmethod
    def named_after(cls, recipe: Recipe, *more: str) -> Self:
        """A new one under runs/."""
        title = getattr(recipe, "__name__", "run") if callable(recipe) else Path(recipe).name
        stem = re.sub(r"[^\w-]+", "-", re.sub(r"\.ya?ml$", "", title)).strip("-")
        name = "-".join([stem, *more, time.strftime("%Y%m%d-%H%M%S")])
        for attempt in count(1):
            folder = cls(Path("runs", name if attempt == 1 else f"{name}-{attempt}"))
            if folder._make():
                break
        return folder

    @classmethod
    def all_at(cls, location: str | os.PathLike[str]) -> list[str]:
        """The location if it is a run, or else the runs right under it."""
        folder = cls(location)
        if folder.holds_a_run():
            return [os.fspath(location) if folder._mirror else str(folder.path.resolve())]
        if folder._mirror:
            found = [f"{os.fspath(location).rstrip('/')}/{name}" for name in folder._mirror.inner_runs()]
        else:
            found = [str(config.parent.resolve()) for config in folder.path.glob(f"*/{folder.config.name}")]
        if not found:
            raise MenteeError(f"{folder.location} is neither a run's folder nor a folder of runs.")
        return sorted(found)

    @property
    def is_remote(self) -> bool:
        return self._mirror is not None

    @contextmanager
    def claimed(self, new: bool) -> Iterator[None]:
        """Keep other processes from training here. A new run that fails to start leaves no folder behind."""
        self._make()
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            if not _lock(descriptor):
                raise MenteeError(f"A run is training in {self.path} now. Stop it, or choose another --run-dir.")
            if new and self.holds_a_run():
                raise MenteeError(
                    f"{self.location} already holds a run. Go on with `mentee resume {self.location}`, "
                    "or choose another --run-dir."
                )
            try:
                with self._mirror.owned() if self._mirror else nullcontext():
                    yield
            finally:
                with suppress(OSError):
                    self.path.rmdir()
        finally:
            os.close(descriptor)

    def read_config(self) -> Tree:
        """For a URI, this brings the checkpoints, metrics and summary too."""
        if self._mirror:
            self._mirror.fetch()
        if not self.config.exists():
            raise MenteeError(f"{self.location} is not a run's folder: it has no {self.config.name}.")
        return read_file(self.config)

    def fetch_demonstrations(self) -> None:
        if self._mirror:
            self._mirror.fetch(f"{DEMONSTRATIONS}/")

    def added_files(self) -> list[Path]:
        return sorted(self.added.glob("[!.]*"))

    def write_config(self, config: Config) -> None:
        tree = as_stored(config)
        tree["expert"]["demos"] = [self._keep(source) for source in config.expert.demos]
        write_atomically(self.config, as_yaml(tree))

    def write_checkpoint(self, plan: Plan, snapshot: Snapshot) -> None:
        with self._mirror.changing(plan.announce) if self._mirror else nullcontext():
            self.checkpoints.save(plan.blueprint, *snapshot, plan.config.replay.capacity)

    def offer_best(self, plan: Plan, snapshot: Snapshot, score: float) -> bool:
        with self._mirror.changing(plan.announce) if self._mirror else nullcontext():
            return self.checkpoints.offer_best(plan.blueprint, snapshot.progress, snapshot.state, score)

    def write_summary(self, summary: dict[str, Any]) -> None:
        write_atomically(self.summary, json.dumps({"format_version": FORMAT_VERSION} | summary, indent=2).encode())

    def last_row(self) -> dict[str, Any]:
        return last_row(self.metrics)

    def rewind(self, steps: int) -> None:
        """Drop what describes training that the checkpoint does not hold, and any row that a crash cut short."""
        self.summary.unlink(missing_ok=True)
        if self.metrics.exists():
            rows = whole_lines(self.metrics)
            while rows and json.loads(rows[-1])["steps"] > steps:
                rows.pop()
            os.truncate(self.metrics, sum(len(row) + 1 for row in rows))

    def holds_a_run(self) -> bool:
        if self._mirror:
            return self._mirror.holds_a_run()
        return any(path.exists() for path in (self.config, self.metrics, self.summary, self.path / "checkpoints"))

    def _keep(self, source: str) -> str:
        """How the config should name demonstrations. Those that a resume might not find are copied into the run."""
        path, kept = Path(source), self.demonstrations.absolute()
        if path.is_relative_to(kept):
            return path.relative_to(kept.parent).as_posix()
        if not path.is_absolute() or not (self._mirror or is_scratch(path)):
            return source
        copy = kept / f"{len(list(kept.glob('*'))) + 1}-{path.stem}"
        try:
            copy.mkdir(parents=True)
            for file in find_files(path):
                (shutil.copytree if file.is_dir() else shutil.copyfile)(file, copy / file.name.lstrip("."))
        except OSError as error:
            raise MenteeError(f"Cannot copy {path} into {self.location}: {error.strerror}.") from None
        return copy.relative_to(kept.parent).as_posix()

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


def _lock(descriptor: int) -> bool:
    # `mentee status` holds the lock for a moment too, to see whether it is free.
    for _ in range(10):
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        time.sleep(0.02)
    return False
