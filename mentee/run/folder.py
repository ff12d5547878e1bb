"""A run's folder: its config, metrics, summary and checkpoints, on a disk or at a storage URI."""

import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext, suppress
from itertools import count
from pathlib import Path
from typing import Any, Self

from mentee.cluster.best_policy import PolicyCandidate, newest_score
from mentee.cluster.learner_worker import Snapshot
from mentee.cluster.ray.job_folder import persistent_path
from mentee.cluster.spec import RunSpec
from mentee.config.recipes import Recipe, Tree, as_yaml, merge, read_file
from mentee.config.stored import from_stored, to_stored
from mentee.core import run_files
from mentee.core.errors import MenteeError, notify
from mentee.core.settings import Config
from mentee.core.system.files import last_row, parse_row, users_path, write_atomically
from mentee.run.checkpoint import CheckpointFolder, Manifest
from mentee.run.lock import Heartbeat, OpenFolder

FORMAT_VERSION = 1


class RunFolder:
    """Reads and writes the files of one run.

    `path` is always on this machine: for a URI it is a working copy. While the folder is claimed, `path` follows it if
    it is moved.
    """

    def __init__(self, location: str | os.PathLike[str]) -> None:
        location = os.fspath(location).removeprefix("file://")
        self._mirror = None
        if "://" in location:
            from mentee.run.remote_storage import Mirror

            self._mirror = Mirror(location)
        self._path = self._mirror.path if self._mirror else persistent_path(users_path(location))
        self._open: OpenFolder | None = None
        self._claims = ExitStack()
        self.name = self._path.resolve().name
        self.checkpoints = CheckpointFolder(self)
        self.was_deleted = False  # while it was claimed. A new folder beside it has then taken its place

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def path(self) -> Path:
        if not self._open:
            return self._path
        if found := self._open.locate():
            self._path = found
        else:
            # The claimed folder is gone. Claim a new one beside it, so that the run can still be saved.
            self._open = None
            self.was_deleted = True
            self._path = self._path.with_name(f"{self.name}-rescued-{time.time_ns() // 10**6}")
            self._claim()
        return self._path

    @property
    def location(self) -> Path | str:
        """The folder as the user knows it: its path, or its URI without any password."""
        return self._mirror.shown if self._mirror else self.path

    @property
    def config(self) -> Path:
        return self.path / run_files.CONFIG

    @property
    def metrics(self) -> Path:
        return self.path / run_files.METRICS

    @property
    def summary(self) -> Path:
        return self.path / run_files.SUMMARY

    @property
    def demonstrations(self) -> Path:
        return self.path / run_files.DEMONSTRATIONS

    @property
    def added(self) -> Path:
        """The folder of the demonstrations that were added to the live run."""
        return self.path / run_files.ADDED_DEMONSTRATIONS

    @classmethod
    def named_after(cls, recipe: Recipe, *more: str) -> Self:
        """Make a new folder under `runs/`, named after the recipe, any `more` words and the time."""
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
        """Return the location itself if it is a run, or else the runs directly under it."""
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
        with self._claims:
            self._claim()
            if new and self.holds_a_run():
                raise MenteeError(
                    f"{self.location} already holds a run. Go on with `mentee resume {self.location}`, "
                    "or choose another --run-dir."
                )
            with self._mirror.owned() if self._mirror else nullcontext():
                yield

    def read_config(self) -> Tree:
        """Return the stored settings, unchecked. For a URI, this downloads checkpoints, metrics and summary too."""
        if self._mirror:
            self._mirror.fetch()
        if not self.config.exists():
            raise MenteeError(f"{self.location} is not a run's folder: it has no {self.config.name}.")
        return read_file(self.config)

    def read_whole_config(self) -> Tree:
        """Return the stored settings, checked. A file that was cut short would otherwise get defaults for the rest."""
        tree = self.read_config()
        try:
            if not tree.keys() >= {"format_version", "env", "algo", "network", "stop", "eval"}:
                raise MenteeError("Some of its groups of settings are missing.")
            config = from_stored(tree)
        except MenteeError as error:
            raise MenteeError(f"{self.config} is damaged, or has a mistake. {error}") from None
        # A setting that is newer than the run takes its plain default, which leaves the run learning as it did.
        return merge({"algo": to_stored(config)["algo"]}, tree)

    def fetch_demonstrations(self) -> None:
        if self._mirror:
            self._mirror.fetch(f"{run_files.DEMONSTRATIONS}/")

    def added_files(self) -> list[Path]:
        return sorted(self.added.glob("[!.]*"))

    def write_config(self, config: Config, demos: list[str] | None = None) -> None:
        """Store the config. `demos` takes the place of `expert.demos`, if those have been copied into the run."""
        tree = to_stored(config)
        tree["expert"]["demos"] = [self._relative(source) for source in demos or config.expert.demos]
        write_atomically(self.config, as_yaml(tree))

    def write_checkpoint(self, spec: RunSpec, snapshot: Snapshot) -> None:
        """Save the learner's snapshot as the latest checkpoint, and update the best policy."""
        progress = snapshot.progress
        # Evaluations judge a policy better than training episodes do. Until either has, the newest counts as the best.
        by_training = not spec.config.eval.every
        score = newest_score(progress, spec.config.env.count) if by_training else None
        candidate = snapshot.best if by_training and snapshot.best else snapshot.policy
        manifest = Manifest(
            policy_spec=spec.policy_spec, progress=progress, score=score, demonstrations=spec.demo_files
        )
        with self._changing(spec):
            self.checkpoints.save(manifest, snapshot.state, snapshot.new_chunks, spec.config.replay.capacity)
            self.checkpoints.offer_best(spec.policy_spec, candidate)

    def offer_best(self, spec: RunSpec, candidate: PolicyCandidate) -> bool:
        """Save a policy as the best, unless one that scored more is saved already. Return whether it was saved."""
        with self._changing(spec):
            return self.checkpoints.offer_best(spec.policy_spec, candidate)

    def read_summary(self) -> dict[str, Any]:
        """Return the run's summary, which is empty if the run has not ended or the file is damaged."""
        if not self.summary.exists():
            return {}
        return parse_row(self.summary.read_bytes()) or {}

    def write_summary(self, summary: dict[str, Any]) -> None:
        write_atomically(self.summary, json.dumps({"format_version": FORMAT_VERSION} | summary, indent=2).encode())

    def last_row(self) -> dict[str, Any]:
        return last_row(self.metrics)

    def rewind(self, steps: int) -> None:
        """Move the rows of metrics after `steps`, and any damaged ones, to a file of their own. Delete the summary."""
        self.summary.unlink(missing_ok=True)
        content = self.metrics.read_bytes() if self.metrics.exists() else b""
        kept, undone = [], []
        for line in content.splitlines():
            row = parse_row(line)
            if row and row["steps"] <= steps:
                kept.append(line.strip(b"\0") + b"\n")
            else:
                undone.append(line.strip(b"\0") + b"\n")
        if b"".join(kept) == content:
            return
        if not all(map(parse_row, undone)):
            notify(f"{self.metrics} has damaged rows, and the run goes on without them.")
        with (self.path / run_files.UNDONE_METRICS).open("ab") as file:
            file.writelines(undone)
        write_atomically(self.metrics, b"".join(kept))

    def holds_a_run(self) -> bool:
        if self._mirror:
            return self._mirror.holds_a_run()
        return any(path.exists() for path in (self.config, self.metrics, self.summary, self.checkpoints.path))

    def _claim(self) -> None:
        self._make()
        opened = self._claims.enter_context(closing(OpenFolder(self._path)))
        if not opened.lock():
            raise MenteeError(f"A run is training in {self._path} now. Stop it, or choose another --run-dir.")
        self._open = opened
        self._claims.callback(self._release)
        try:
            # A `mentee stop` that was itself killed leaves its request behind. One that still waits makes it again.
            for request in (run_files.STOP_REQUEST, run_files.MOVE_REQUEST):
                (self._path / request).unlink(missing_ok=True)
            self._claims.enter_context(closing(Heartbeat(self._path)))
        except OSError as error:
            raise MenteeError(f"Cannot write in {self._path}: {error.strerror}.") from None

    def _release(self) -> None:
        opened, self._open = self._open, None
        found = opened.locate() if opened else None
        if found:
            self._path = found
            with suppress(OSError):
                (found / run_files.DRIVER).unlink()
                found.rmdir()  # only if it is empty

    def _changing(self, spec: RunSpec) -> AbstractContextManager[None]:
        return self._mirror.changing(spec.announce) if self._mirror else nullcontext()

    def _relative(self, source: str) -> str:
        """Return how the config names a source of demonstrations: relatively if inside the run, which may move."""
        if Path(source).is_relative_to(self.demonstrations.absolute()):
            return Path(source).relative_to(self.path.absolute()).as_posix()
        return source

    def _make(self) -> bool:
        """Make the folder unless it exists, and return whether this call made it."""
        try:
            self.path.mkdir(parents=True)
        except OSError as error:
            if not self.path.is_dir():
                raise MenteeError(
                    f"Cannot make the folder {self.path}: {error.strerror}. Choose another --run-dir."
                ) from None
            return False
        return True
