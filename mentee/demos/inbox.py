"""What `demos add` gives a run, or its shared sets, while it trains."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from time import monotonic

from mentee.core.errors import MenteeError
from mentee.demos.loading import Demonstrations
from mentee.replay.chunks import Chunk
from mentee.replay.store import StoreLost
from mentee.run_folder import RunFolder

_POLL_SECONDS = 2


class Inbox:
    """It reads on a thread, so that training does not wait."""

    def __init__(
        self, loaded: Demonstrations, folder: RunFolder, seen: list[Path], warn: Callable[[str], None]
    ) -> None:
        self._new = loaded.for_additions()
        self._folder, self._seen, self._warn = folder, set(seen), warn
        self._thread, self._asked_at = ThreadPoolExecutor(1, "inbox"), monotonic()
        self._reading: Future[list[Chunk]] | None = None

    def take(self) -> list[Chunk]:
        if self._reading and self._reading.done():
            chunks, self._reading = self._reading.result(), None
            return chunks
        if not self._reading and self._new.config.expert.demos and monotonic() - self._asked_at > _POLL_SECONDS:
            self._reading, self._asked_at = self._thread.submit(self._read), monotonic()
        return []

    def close(self) -> None:
        self._thread.shutdown(wait=False)

    def _read(self) -> list[Chunk]:
        files = [file for file in self._folder.added_files() if file not in self._seen]
        self._seen.update(files)
        readings = [partial(self._new.add_file, file) for file in files]
        for reading in [*readings, *(partial(self._new.add_new_files_of, name) for name in self._new.set_sizes)]:
            try:
                # The run itself notices and reports a Redis that is away.
                with suppress(StoreLost):
                    reading()
            except MenteeError as error:
                self._warn(f"{error} Training goes on without it.")
        chunks, self._new.games = self._new.chunks, []
        return chunks
