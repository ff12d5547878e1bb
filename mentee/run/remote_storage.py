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

# The files that are uploaded at every checkpoint, in this order.
_REWRITTEN = (
    run_files.CONFIG,
    run_files.METRICS,
    run_files.UNDONE_METRICS,
    run_files.PREVIOUS_CHECKPOINT,
    run_files.LATEST_CHECKPOINT,
    run_files.BEST_CHECKPOINT,
    run_files.SUMMARY,
)
# The files that are uploaded only when new or changed. Nothing else is copied, so Ray's token stays on this machine.
_BULK = re.compile(
    rf"({run_files.REPLAY}|{run_files.DEMONSTRATIONS})(/[^./][^/]*)+|{re.escape(run_files.TENSORBOARD_PREFIX)}[^/]+"
)
_OWNER = "owner"


class TakenOver(MenteeError):
    """Raised when another process has resumed the run, and so owns its remote folder."""


class Mirror:
    """A local working copy of a run's remote folder, which is uploaded at each checkpoint.

    The store always holds a whole checkpoint: the files that one needs are uploaded before it, and removed after it.
    """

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
        self._copied: dict[str, tuple[int, int]] = {}  # each file's `_stamp` when it last matched the store's copy
        self._uploader = ThreadPoolExecutor(1)
        self._uploading: Future[None] | None = None

    def holds_a_run(self) -> bool:
        return any(name in _REWRITTEN for name in self._list())

    def inner_runs(self) -> list[str]:
        """Return the names of the runs that lie directly under this URI."""
        with self._explaining_errors():
            names = (key.removeprefix(f"{self._root}/").split("/") for key in self._store.find(self._root, maxdepth=2))
            return [folder for folder, *rest in names if rest == [run_files.CONFIG]]

    def fetch(self, prefix: str | tuple[str, ...] = _REWRITTEN) -> None:
        """Download the files whose names start with `prefix`: by default, all but replay, demonstrations and events."""
        for name in self._list():
            if name.startswith(prefix):
                (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                with self._explaining_errors():
                    self._store.get_file(f"{self._root}/{name}", str(self.path / name))
                self._copied[name] = self._stamp(name)

    @contextmanager
    def owned(self) -> Iterator[None]:
        """Take over the remote folder and download it. When the block is left, upload it and give it up.

        Object stores have no locks. So the last process to come takes over, and any earlier one uploads no more.
        """
        with self._explaining_errors():
            self._store.pipe_file(f"{self._root}/{_OWNER}", self._token)
        self.fetch("")
        try:
            yield
        finally:
            self._wait_for_upload()
            try:
                self._upload()
            except MenteeError as error:
                self._removal.detach()
                raise MenteeError(f"{error} This process's copy of the run is whole in {self.path}.") from None
            with self._explaining_errors():
                self._store.rm_file(f"{self._root}/{_OWNER}")

    @contextmanager
    def changing(self, warn: Callable[[str], None]) -> Iterator[None]:
        """Upload what is written inside this block, in the background. A store that is down causes only a warning."""
        error = self._wait_for_upload()
        if isinstance(error, TakenOver):
            raise error
        if error:
            warn(f"{error} Training goes on, and the next checkpoint tries again.")
        yield
        self._uploading = self._uploader.submit(self._upload)

    def _wait_for_upload(self) -> BaseException | None:
        """Wait for any upload under way, so that checkpoints may change, and return its error if it failed."""
        uploading, self._uploading = self._uploading, None
        return uploading.exception() if uploading else None

    def _upload(self) -> None:
        stored = self._list()
        found = (file.relative_to(self.path).as_posix() for file in self.path.rglob("*") if file.is_file())
        names = [name for name in found if _is_mirrored(name)]
        bulk = [name for name in names if name not in _REWRITTEN and self._copied.get(name) != self._stamp(name)]
        rewritten = [name for name in _REWRITTEN if name in names]
        self._check_owner()
        with self._explaining_errors():
            for name in bulk + rewritten:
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
        with self._explaining_errors():
            owner = f"{self._root}/{_OWNER}"
            if self._store.exists(owner) and self._store.cat_file(owner) == self._token:
                return
        raise TakenOver(f"Another process has resumed {self.shown}, so this one has stopped writing there.")

    def _list(self) -> set[str]:
        with self._explaining_errors():
            names = (key.removeprefix(f"{self._root}/") for key in self._store.find(self._root))
            return set(filter(_is_mirrored, names))

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        # Each store's library has errors of its own, with no common base.
        except Exception as error:
            raise MenteeError(
                f"Cannot use {self.shown}. Check the bucket, and this machine's credentials for it. "
                f"({type(error).__name__}: {error})"
            ) from None


def _is_mirrored(name: str) -> bool:
    return name in _REWRITTEN or bool(_BULK.fullmatch(name))
