"""The interface of a store, which holds named streams of chunks, and the writer that appends to one."""

import uuid
from collections.abc import Iterable
from typing import Protocol

from mentee.core.errors import MenteeError
from mentee.replay.store.chunks import Chunk

EXPERT = "expert"
EXPERIENCE = "experience"
# Small chunks share a call, up to this much.
_PARCEL_BYTES = 2**18


class StoreLost(MenteeError):
    """The store cannot be reached, or has forgotten a stream."""


class ChunkStore(Protocol):
    def create(self, stream: str, capacity: int = 0, position: int = 0) -> None:
        """Start `stream` afresh, as if it had received `position` steps.

        A chunk is dropped once `capacity` steps have come after it. With a capacity of 0 none is.
        """

    def append(self, stream: str, chunks: list[Chunk], writer: str, sequence: int) -> None:
        """Each writer numbers its calls from 1. A number that was seen before is a retry, and adds nothing.

        A store that has missed a number, or is read past its end, has gone back to an older copy, and is lost.
        """

    def read(self, stream: str, after: int, limit: int) -> list[Chunk]:
        """The oldest `limit` chunks whose `end` is past `after`."""

    def delete(self, stream: str) -> None: ...


class Writer:
    def __init__(self, store: ChunkStore, stream: str) -> None:
        self._store, self._stream = store, stream
        self._name = uuid.uuid4().hex
        self._sequence = 0

    def write(self, *chunks: Chunk) -> None:
        self.write_all(chunks)

    def write_all(self, chunks: Iterable[Chunk]) -> None:
        parcel, size = [], 0
        for chunk in chunks:
            parcel.append(chunk)
            if (size := size + len(chunk.data)) >= _PARCEL_BYTES:
                self._send(parcel)
                parcel, size = [], 0
        if parcel:
            self._send(parcel)

    def _send(self, parcel: list[Chunk]) -> None:
        self._sequence += 1
        self._store.append(self._stream, parcel, self._name, self._sequence)
