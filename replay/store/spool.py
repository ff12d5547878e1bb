"""A list of chunks on disk, so that memory use does not grow with a set of demonstrations."""

import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path

from mentee.core.errors import MenteeError
from mentee.replay.store.chunks import Chunk


class ChunkFile:
    """An append-only list of chunks in an anonymous temporary file, which is freed along with this object."""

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
        """The number of steps in each chunk."""
        return [steps for _, _, steps, _ in self._entries]

    @property
    def nbytes(self) -> int:
        if not self._entries:
            return 0
        offset, size, _, _ = self._entries[-1]
        return offset + size

    def extend(self, chunks: Iterable[Chunk]) -> None:
        """Append all of the chunks or, if producing or writing any of them fails, none."""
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
            folder = self._folder or tempfile.gettempdir()
            raise MenteeError(f"Cannot keep the demonstrations in {folder}: {error.strerror}.") from None
        self._entries.append((self.nbytes, len(chunk.data), chunk.steps, chunk.end))
