"""The interface of a store, which holds named streams of chunks, and the writer that appends to one."""

import uuid
from collections.abc import Iterable
from typing import Protocol

from mentee.core.errors import MenteeError
from mentee.replay.store.chunks import Chunk

EXPERT = "expert"
EXPERIENCE = "experience"
# Small chunks are sent together, until they reach this size.
_BYTES_PER_CALL = 2**18


class StoreLost(MenteeError):
    """The store cannot be reached, or has forgotten a stream."""


class ChunkStore(Protocol):
    """A store of named, append-only streams of chunks. A position in a stream is a count of steps."""

    def create(self, stream: str, capacity: int = 0, position: int = 0) -> None:
        """Start `stream` afresh, as if it had received `position` steps.

        A chunk is dropped once `capacity` steps have come after it. With a capacity of 0 none is.
        """

    def append(self, stream: str, chunks: list[Chunk], writer: str, sequence: int) -> None:
        """Append chunks to a stream, exactly once.

        Each writer numbers its calls from 1 in `sequence`. A number that was seen before is a retry, and adds nothing.
        A store that has missed a number, or is read past its end, has gone back to an older copy, and counts as lost.
        """

    def read(self, stream: str, after: int, limit: int) -> list[Chunk]:
        """Return the oldest `limit` chunks whose `end` is past `after`."""

    def delete(self, stream: str) -> None: ...


class Writer:
    """Appends chunks to one stream. It groups small chunks into one call, and numbers its calls so retries are safe."""

    def __init__(self, store: ChunkStore, stream: str) -> None:
        self._store = store
        self._stream = stream
        self._name = uuid.uuid4().hex
        self._sequence = 0

    def write(self, *chunks: Chunk) -> None:
        self.write_all(chunks)

    def write_all(self, chunks: Iterable[Chunk]) -> None:
        pending = []
        size = 0
        for chunk in chunks:
            pending.append(chunk)
            size += len(chunk.data)
            if size >= _BYTES_PER_CALL:
                self._send(pending)
                pending = []
                size = 0
        if pending:
            self._send(pending)

    def _send(self, chunks: list[Chunk]) -> None:
        self._sequence += 1
        self._store.append(self._stream, chunks, self._name, self._sequence)
