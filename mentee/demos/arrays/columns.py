"""An array in an .npz archive that is read a window at a time, so that its size does not matter."""

import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from tokenize import TokenError

import numpy as np

from mentee.core.errors import MenteeError

_WINDOW_BYTES = 8 * 2**20
_LARGEST_WINDOW_BYTES = 512 * 2**20


class Column:
    """Like an array, for rows that are asked for in rising order. Going back reads it again from its start."""

    def __init__(self, archive: zipfile.ZipFile, member: str) -> None:
        self._name = member.removesuffix(".npy")
        with reading_an_archive():
            self._file = archive.open(member)
            is_first = np.lib.format.read_magic(self._file) == (1, 0)
            read_header = np.lib.format.read_array_header_1_0 if is_first else np.lib.format.read_array_header_2_0
            self.shape, self._is_fortran, self.dtype = read_header(self._file)
            self._stored_shape, self._offset = self.shape, self._file.tell()
            if self.dtype.hasobject:
                raise MenteeError(f"its {self._name} are Python objects, which could run code; save arrays of numbers")
            if self._offset + math.prod(self.shape) * self.dtype.itemsize != archive.getinfo(member).file_size:
                raise ValueError(f"{member} has the wrong size")
        self._start, self._window = 0, np.empty(0)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        found, order = np.empty((len(rows), *self.shape[1:]), self.dtype), np.argsort(rows, kind="stable")
        rising, done = rows[order], 0
        while done < len(rows):
            if not self._start <= rising[done] < self._start + len(self._window):
                self._move_window(int(rising[done]))
            stop = int(np.searchsorted(rising, self._start + len(self._window)))
            found[order[done:stop]] = self._window[rising[done:stop] - self._start]
            done = stop
        return found

    def __array__(self, dtype: None = None, copy: None = None) -> np.ndarray:
        order = "F" if self._is_fortran else "C"
        whole = self._read(0, math.prod(self.shape)).reshape(self._stored_shape, order=order)  # type: ignore[call-overload]
        return whole.reshape(self.shape)

    def reshape(self, shape: tuple[int, ...]) -> "Column":
        """In place."""
        self.shape, self._window = shape, np.empty(0)
        return self

    def _move_window(self, first: int) -> None:
        row = math.prod(self.shape[1:])
        count = max(1, _WINDOW_BYTES // max(1, row * self.dtype.itemsize))
        if self._is_fortran or len(self) <= count:
            self._start, self._window = 0, np.asarray(self)
        else:
            count = min(count, len(self) - first)
            self._start, self._window = first, self._read(first * row, count * row).reshape(count, *self.shape[1:])

    def _read(self, first: int, count: int) -> np.ndarray:
        if (size := count * self.dtype.itemsize) > _LARGEST_WINDOW_BYTES:
            remedy = "; save it from np.ascontiguousarray" if self._is_fortran else ""
            raise MenteeError(f"its {self._name} need over {_LARGEST_WINDOW_BYTES // 2**20} MB at once{remedy}")
        with reading_an_archive():
            self._file.seek(self._offset + first * self.dtype.itemsize)
            return np.frombuffer(self._file.read(size), self.dtype, count)


@contextmanager
def reading_an_archive() -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, SyntaxError, TokenError) as error:
        raise MenteeError(f"it is damaged, or not an .npz archive ({error})") from None
