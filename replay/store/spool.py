"""A list of chunks that lies on disk, so that memory does not grow with a set of demonstrations."""

import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path

from mentee.core.errors import MenteeError
from mentee.replay.store.chunks import Chunk


class ChunkFile:
    """Its file has no name, and goes when this does."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder
        self._descriptor: int | None = None
        self._entries: list[tuple[int, int, int, int]] = []  # each chunk's offset, size, steps and end

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, index: int) -> Chunk:
        offset, size, steps, end = self._entries[index]
        assert self._descriptor is not None
        return Chunk(os.pread(self._descriptor, size, offset), steps, end)

    def __iter__(self) -> Iterator[Chunk]:
        return map(self.__getitem__, range(len(self)))

    @property
    def sizes(self) -> list[int]:
        """The steps in each chunk."""
        return [steps for _, _, steps, _ in self._entries]

    @property
    def nbytes(self) -> int:
        return sum(self._entries[-1][:2]) if self._entries else 0

    def extend(self, chunks: Iterable[Chunk]) -> None:
        """All of them or, if one cannot be had, none."""
        count = len(self)
        try:
            for chunk in chunks:
                self._append(chunk)
        except BaseException:
            del self._entries[count:]
            raise

    def _append(self, chunk: Chunk) -> None:
        try:
            if self._descriptor is None:
                with tempfile.TemporaryFile(dir=self._folder) as file:
                    self._descriptor = os.dup(file.fileno())
                weakref.finalize(self, os.close, self._descriptor)
            written = 0
            while written < len(chunk.data):
                written += os.pwrite(self._descriptor, chunk.data[written:], self.nbytes + written)
        except OSError as error:
            place = self._folder or tempfile.gettempdir()
            raise MenteeError(f"Cannot keep the demonstrations in {place}: {error.strerror}.") from None
        self._entries.append((self.nbytes, len(chunk.data), chunk.steps, chunk.end))
