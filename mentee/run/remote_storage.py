"""Keeps a run's folder in an object store, through a working copy on this machine."""

import re
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import fsspec

from mentee.core import run_files
from mentee.core.errors import MenteeError
from mentee.core.urls import without_password

# In the order in which they are sent.
_REWRITTEN = (
    run_files.CONFIG,
    run_files.METRICS,
    run_files.UNDONE_METRICS,
    run_files.PREVIOUS_CHECKPOINT,
    run_files.LATEST_CHECKPOINT,
    run_files.BEST_CHECKPOINT,
    run_files.SUMMARY,
)
# Nothing else goes either way. Above all, Ray's token stays on this machine.
_BULK = re.compile(
    rf"({run_files.REPLAY}|{run_files.DEMONSTRATIONS})(/[^./][^/]*)+|{re.escape(run_files.TENSORBOARD_PREFIX)}[^/]+"
)
_OWNER = "owner"


class TakenOver(MenteeError):
    """The folder has another owner now."""


class Mirror:
    """The store always holds a checkpoint with all that it needs, since that is sent before it and removed after."""

    def __init__(self, uri: str) -> None:
        self.shown = without_password(uri)
        try:
            self._store, self._root = fsspec.url_to_fs(uri.rstrip("/"), use_listings_cache=False)
        except (ImportError, ValueError) as error:
            raise MenteeError(
                f"Cannot open {self.shown}: {str(error).rstrip('.')}. Mentee's extras `s3` and `gcs` serve "
                "s3:// and gs://."
            ) from None
        scratch = tempfile.mkdtemp(prefix="mentee-run-")
        self._removal = weakref.finalize(self, shutil.rmtree, scratch, ignore_errors=True)
        self.path = Path(scratch, Path(self._root).name)
        self._token = uuid.uuid4().hex.encode()
        self._copied: dict[str, tuple[int, int]] = {}  # how each file stood when it last matched the store's
        self._sender = ThreadPoolExecutor(1)
        self._sending: Future[None] | None = None

    def holds_a_run(self) -> bool:
        return any(name in _REWRITTEN for name in self._list())

    def inner_runs(self) -> list[str]:
        with self._explained():
            names = (key.removeprefix(f"{self._root}/").split("/") for key in self._store.find(self._root, maxdepth=2))
            return [folder for folder, *rest in names if rest == [run_files.CONFIG]]

    def fetch(self, beginning: str | tuple[str, ...] = _REWRITTEN) -> None:
        """The files whose names begin so. By default, all but the replay, demonstrations and events."""
        for name in self._list():
            if name.startswith(beginning):
                (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                with self._explained():
                    self._store.get_file(f"{self._root}/{name}", str(self.path / name))
                self._copied[name] = self._stamp(name)

    @contextmanager
    def owned(self) -> Iterator[None]:
        """Object stores have no locks. So the last process to come takes over, and any earlier one sends no more."""
        with self._explained():
            self._store.pipe_file(f"{self._root}/{_OWNER}", self._token)
        self.fetch("")
        try:
            yield
        finally:
            self._settle()
            try:
                self._send()
            except MenteeError as error:
                self._removal.detach()
                raise MenteeError(f"{error} This process's copy of the run is whole in {self.path}.") from None
            with self._explained():
                self._store.rm_file(f"{self._root}/{_OWNER}")

    @contextmanager
    def changing(self, warn: Callable[[str], None]) -> Iterator[None]:
        """What is written inside this is sent while training goes on. A store that is down for a time costs nothing."""
        if isinstance(error := self._settle(), TakenOver):
            raise error
        if error:
            warn(f"{error} Training goes on, and the next checkpoint tries again.")
        yield
        self._sending = self._sender.submit(self._send)

    def _settle(self) -> BaseException | None:
        """Wait until checkpoints may change, and return what kept the last from being sent, if anything."""
        sending, self._sending = self._sending, None
        return sending.exception() if sending else None

    def _send(self) -> None:
        stored = self._list()
        found = (file.relative_to(self.path).as_posix() for file in self.path.rglob("*") if file.is_file())
        names = [name for name in found if _belongs(name)]
        bulk = [name for name in names if name not in _REWRITTEN and self._copied.get(name) != self._stamp(name)]
        self._check_owner()
        with self._explained():
            for name in [*bulk, *(name for name in _REWRITTEN if name in names)]:
                self._put(name)
            for name in stored.difference(names):
                self._store.rm_file(f"{self._root}/{name}")

    def _put(self, name: str) -> None:
        stamp = self._stamp(name)
        # Not streamed from the file, which may be a log that grows meanwhile.
        self._store.pipe_file(f"{self._root}/{name}", (self.path / name).read_bytes())
        self._copied[name] = stamp

    def _stamp(self, name: str) -> tuple[int, int]:
        status = (self.path / name).stat()
        return status.st_size, status.st_mtime_ns

    def _check_owner(self) -> None:
        with self._explained():
            owner = f"{self._root}/{_OWNER}"
            if self._store.exists(owner) and self._store.cat_file(owner) == self._token:
                return
        raise TakenOver(f"Another process has resumed {self.shown}, so this one has stopped writing there.")

    def _list(self) -> set[str]:
        with self._explained():
            return set(filter(_belongs, (key.removeprefix(f"{self._root}/") for key in self._store.find(self._root))))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        # Each store's library has errors of its own, with no common base.
        except Exception as error:
            raise MenteeError(
                f"Cannot use {self.shown}. Check the bucket, and this machine's credentials for it. "
                f"({type(error).__name__}: {error})"
            ) from None


def _belongs(name: str) -> bool:
    return name in _REWRITTEN or bool(_BULK.fullmatch(name))
