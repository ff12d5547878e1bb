"""Named streams of chunks: the interface, and the store that needs no server."""

import uuid
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from mentee.core.errors import MenteeError
from mentee.replay.chunks import Chunk
from mentee.replay.spool import Spool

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


@dataclass
class _Stream:
    capacity: int
    end: int
    chunks: list[Chunk] | Spool
    ends: list[int] = field(default_factory=list)
    sequences: dict[str, int] = field(default_factory=dict)


class EmbeddedStore:
    """A stream without a capacity lies on disk, in `folder` or else in the temporary one."""

    def __init__(self) -> None:
        self.folder: Path | None = None
        self._streams: dict[str, _Stream] = {}

    def create(self, stream: str, capacity: int = 0, position: int = 0) -> None:
        self._streams[stream] = _Stream(capacity, position, [] if capacity else Spool(self.folder))

    def append(self, stream: str, chunks: list[Chunk], writer: str, sequence: int) -> None:
        held = self._find(stream)
        if sequence <= held.sequences.get(writer, 0):
            return
        held.sequences[writer] = sequence
        for chunk in chunks:
            held.end += chunk.steps
            held.chunks.extend([chunk._replace(end=held.end)])
            held.ends.append(held.end)
        if isinstance(held.chunks, list):
            dropped = slice(bisect_right(held.ends, held.end - held.capacity))
            del held.chunks[dropped], held.ends[dropped]

    def read(self, stream: str, after: int, limit: int) -> list[Chunk]:
        held = self._find(stream)
        first = bisect_right(held.ends, after)
        return [held.chunks[index] for index in range(first, min(first + limit, len(held.ends)))]

    def delete(self, stream: str) -> None:
        self._streams.pop(stream, None)

    def _find(self, stream: str) -> _Stream:
        if stream not in self._streams:
            raise StoreLost(f"The embedded store has no {stream} stream.")
        return self._streams[stream]
