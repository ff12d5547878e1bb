"""Named streams of chunks: the interface, and the store that needs no server."""

import uuid
from bisect import bisect_right
from dataclasses import dataclass, field
from typing import Protocol

from mentee.core.errors import MenteeError
from mentee.replay.chunks import Chunk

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
        """Each writer numbers its calls upwards. A number that was seen before is a retry, and adds nothing."""

    def read(self, stream: str, after: int, limit: int) -> list[Chunk]:
        """The oldest `limit` chunks whose `end` is past `after`."""

    def delete(self, stream: str) -> None: ...


class Writer:
    def __init__(self, store: ChunkStore, stream: str) -> None:
        self._store, self._stream = store, stream
        self._name = uuid.uuid4().hex
        self._sequence = 0

    def write(self, *chunks: Chunk) -> None:
        parcel, size = [], 0
        for number, chunk in enumerate(chunks, 1):
            parcel.append(chunk)
            size += len(chunk.data)
            if size >= _PARCEL_BYTES or number == len(chunks):
                self._sequence += 1
                self._store.append(self._stream, parcel, self._name, self._sequence)
                parcel, size = [], 0


@dataclass
class _Stream:
    capacity: int
    end: int
    chunks: list[Chunk] = field(default_factory=list)
    sequences: dict[str, int] = field(default_factory=dict)

    def index_after(self, position: int) -> int:
        return bisect_right(self.chunks, position, key=lambda chunk: chunk.end)


class EmbeddedStore:
    def __init__(self) -> None:
        self._streams: dict[str, _Stream] = {}

    def create(self, stream: str, capacity: int = 0, position: int = 0) -> None:
        self._streams[stream] = _Stream(capacity, position)

    def append(self, stream: str, chunks: list[Chunk], writer: str, sequence: int) -> None:
        held = self._find(stream)
        if sequence <= held.sequences.get(writer, 0):
            return
        held.sequences[writer] = sequence
        for chunk in chunks:
            held.end += chunk.steps
            held.chunks.append(chunk._replace(end=held.end))
        if held.capacity:
            del held.chunks[: held.index_after(held.end - held.capacity)]

    def read(self, stream: str, after: int, limit: int) -> list[Chunk]:
        held = self._find(stream)
        first = held.index_after(after)
        return held.chunks[first : first + limit]

    def delete(self, stream: str) -> None:
        self._streams.pop(stream, None)

    def _find(self, stream: str) -> _Stream:
        if stream not in self._streams:
            raise StoreLost(f"The embedded store has no {stream} stream.")
        return self._streams[stream]
