"""Picks up the demonstrations that `demos add` gives to a run, or to its shared sets, while it trains."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

from mentee.core.errors import MenteeError
from mentee.core.system.periodic import Throttle
from mentee.demos.dataset import DemoDataset
from mentee.replay.store.base import StoreLost
from mentee.replay.store.spool import ChunkFile
from mentee.run.folder import RunFolder

_POLL_SECONDS = 2


class DemoWatcher:
    """Looks for added demonstrations every few seconds. It reads them on a thread, so that training does not wait."""

    def __init__(
        self,
        loaded: DemoDataset,
        folder: RunFolder,
        deliver: Callable[[ChunkFile], None],
        announce: Callable[[str], None],
    ) -> None:
        """`loaded` is what the run began with, and `deliver` gives new chunks to the backend."""
        self._loaded = loaded
        self._folder = folder
        self._deliver = deliver
        self._announce = announce
        self._seen = {Path(source).name for source in loaded.sources}
        self._thread = ThreadPoolExecutor(1, "demo-watcher")
        self._polling = Throttle(_POLL_SECONDS)
        self._reading: Future[DemoDataset] | None = None

    def poll(self) -> None:
        """Deliver what has been read since the last call, or start to look for more."""
        if self._reading and self._reading.done():
            new = self._reading.result()
            self._reading = None
            if new.chunks:
                self._deliver(new.chunks)
                self._announce(f"Took in {new.episodes} more demonstrations.")
        elif not self._reading and self._loaded.sources and self._polling.is_due():
            self._reading = self._thread.submit(self._read)

    def close(self) -> None:
        self._thread.shutdown(wait=not self._reading or self._reading.done())

    def _read(self) -> DemoDataset:
        new = self._loaded.for_additions()
        files = [file for file in self._folder.added_files() if file.name not in self._seen]
        self._seen.update(file.name for file in files)
        readings = [partial(new.add_file, file) for file in files]
        readings += [partial(new.add_new_files_of, name) for name in new.set_sizes]
        for reading in readings:
            try:
                # The run itself notices and reports a Redis that is away.
                with suppress(StoreLost):
                    reading()
            except MenteeError as error:
                self._announce(f"{error} Training goes on without it.")
        return new
