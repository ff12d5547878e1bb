"""The in-process store, which needs no Redis server."""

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
    ends: list[int] = field(default_factory=list)  # each chunk's `end`
    sequences: dict[str, int] = field(default_factory=dict)  # the number of each writer's last call


class EmbeddedStore:
    """A `ChunkStore` within this process.

    A stream with a capacity is kept in memory. One without is kept on disk, in `folder` or else the temporary folder.
    """

    def __init__(self) -> None:
        self.folder: Path | None = None
        self._streams: dict[str, _Stream] = {}

    def create(self, stream: str, capacity: int = 0, position: int = 0) -> None:
        chunks: list[Chunk] | ChunkFile = [] if capacity else ChunkFile(self.folder)
        self._streams[stream] = _Stream(capacity, position, chunks)

    def append(self, stream: str, chunks: list[Chunk], writer: str, sequence: int) -> None:
        state = self._find(stream)
        if sequence <= state.sequences.get(writer, 0):
            return
        state.sequences[writer] = sequence
        for chunk in chunks:
            state.end += chunk.steps
            state.chunks.extend([chunk._replace(end=state.end)])
            state.ends.append(state.end)
        if isinstance(state.chunks, list):
            dropped = slice(bisect_right(state.ends, state.end - state.capacity))
            del state.chunks[dropped], state.ends[dropped]

    def read(self, stream: str, after: int, limit: int) -> list[Chunk]:
        state = self._find(stream)
        first = bisect_right(state.ends, after)
        return [state.chunks[index] for index in range(first, min(first + limit, len(state.ends)))]

    def delete(self, stream: str) -> None:
        self._streams.pop(stream, None)

    def _find(self, stream: str) -> _Stream:
        if stream not in self._streams:
            raise StoreLost(f"The embedded store has no {stream} stream.")
        return self._streams[stream]
