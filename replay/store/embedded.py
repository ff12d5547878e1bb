"""The store that needs no server."""

from bisect import bisect_right
from dataclasses import dataclass, field
from pathlib import Path

from mentee.replay.store.base import StoreLost
from mentee.replay.store.chunks import Chunk
from mentee.replay.store.spool import ChunkFile


@dataclass
class _Stream:
    capacity: int
    end: int
    chunks: list[Chunk] | ChunkFile
    ends: list[int] = field(default_factory=list)
    sequences: dict[str, int] = field(default_factory=dict)


class EmbeddedStore:
    """A stream without a capacity lies on disk, in `folder` or else in the temporary one."""

    def __init__(self) -> None:
        self.folder: Path | None = None
        self._streams: dict[str, _Stream] = {}

    def create(self, stream: str, capacity: int = 0, position: int = 0) -> None:
        self._streams[stream] = _Stream(capacity, position, [] if capacity else ChunkFile(self.folder))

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
