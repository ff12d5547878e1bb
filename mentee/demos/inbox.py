"""What `demos add` gives a run, or its shared sets, while it trains."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from time import monotonic

from mentee.core.errors import MenteeError
from mentee.demos.loading import Demonstrations
from mentee.replay.store import StoreLost
from mentee.run_folder import RunFolder

_POLL_SECONDS = 2


class Inbox:
    """It reads on a thread, so that training does not wait."""

    def __init__(
        self, loaded: Demonstrations, folder: RunFolder, seen: list[Path], warn: Callable[[str], None]
    ) -> None:
        self._loaded = loaded
        self._folder, self._seen, self._warn = folder, {file.name for file in seen}, warn
        self._thread, self._asked_at = ThreadPoolExecutor(1, "inbox"), monotonic()
        self._reading: Future[Demonstrations] | None = None

    def take(self) -> Demonstrations | None:
        if self._reading and self._reading.done():
            new, self._reading = self._reading.result(), None
            return new if new.chunks else None
        if not self._reading and self._loaded.config.expert.demos and monotonic() - self._asked_at > _POLL_SECONDS:
            self._reading, self._asked_at = self._thread.submit(self._read), monotonic()
        return None

    def close(self) -> None:
        self._thread.shutdown(wait=not self._reading or self._reading.done())

    def _read(self) -> Demonstrations:
        new = self._loaded.for_additions()
        files = [file for file in self._folder.added_files() if file.name not in self._seen]
        self._seen.update(file.name for file in files)
        readings = [partial(new.add_file, file) for file in files]
        for reading in [*readings, *(partial(new.add_new_files_of, name) for name in new.set_sizes)]:
            try:
                # The run itself notices and reports a Redis that is away.
                with suppress(StoreLost):
                    reading()
            except MenteeError as error:
                self._warn(f"{error} Training goes on without it.")
        return new
