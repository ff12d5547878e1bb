"""Reads the arrays of an .npz archive a window at a time, so that their size does not matter."""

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
    """An array in an .npz archive that is read only as its rows are asked for.

    It is fast for rows in rising order. Going back reads it again from its start.
    """

    def __init__(self, archive: zipfile.ZipFile, member: str) -> None:
        self._name = member.removesuffix(".npy")
        with reading_an_archive():
            self._file = archive.open(member)
            if np.lib.format.read_magic(self._file) == (1, 0):
                header = np.lib.format.read_array_header_1_0(self._file)
            else:
                header = np.lib.format.read_array_header_2_0(self._file)
            self.shape, self._is_fortran, self.dtype = header
            self._stored_shape = self.shape
            self._offset = self._file.tell()
            if self.dtype.hasobject:
                raise MenteeError(f"its {self._name} are Python objects, which could run code; save arrays of numbers")
            if self._offset + math.prod(self.shape) * self.dtype.itemsize != archive.getinfo(member).file_size:
                raise ValueError(f"{member} has the wrong size")
        self._window = np.empty(0)  # the rows that are in memory
        self._window_start = 0

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        found = np.empty((len(rows), *self.shape[1:]), self.dtype)
        order = np.argsort(rows, kind="stable")
        sorted_rows = rows[order]
        done = 0
        while done < len(rows):
            if not self._window_start <= sorted_rows[done] < self._window_start + len(self._window):
                self._move_window(int(sorted_rows[done]))
            stop = int(np.searchsorted(sorted_rows, self._window_start + len(self._window)))
            found[order[done:stop]] = self._window[sorted_rows[done:stop] - self._window_start]
            done = stop
        return found

    def __array__(self, dtype: None = None, copy: None = None) -> np.ndarray:
        order = "F" if self._is_fortran else "C"
        whole = self._read(0, math.prod(self.shape)).reshape(self._stored_shape, order=order)  # type: ignore[call-overload]
        return whole.reshape(self.shape)

    def reshape(self, shape: tuple[int, ...]) -> Column:
        """Change the shape in place, without reading anything."""
        self.shape = shape
        self._window = np.empty(0)
        return self

    def _move_window(self, first_row: int) -> None:
        row_size = math.prod(self.shape[1:])
        row_count = max(1, _WINDOW_BYTES // max(1, row_size * self.dtype.itemsize))
        if self._is_fortran or len(self) <= row_count:
            self._window = np.asarray(self)
            self._window_start = 0
        else:
            row_count = min(row_count, len(self) - first_row)
            self._window = self._read(first_row * row_size, row_count * row_size).reshape(row_count, *self.shape[1:])
            self._window_start = first_row

    def _read(self, first: int, count: int) -> np.ndarray:
        """Read `count` numbers as a flat array, beginning with number `first`."""
        size = count * self.dtype.itemsize
        if size > _LARGEST_WINDOW_BYTES:
            remedy = "; save it from np.ascontiguousarray" if self._is_fortran else ""
            raise MenteeError(f"its {self._name} need over {_LARGEST_WINDOW_BYTES // 2**20} MB at once{remedy}")
        with reading_an_archive():
            self._file.seek(self._offset + first * self.dtype.itemsize)
            return np.frombuffer(self._file.read(size), self.dtype, count)


@contextmanager
def reading_an_archive() -> Iterator[None]:
    """Turn whatever a damaged archive raises into a `MenteeError`."""
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, SyntaxError, TokenError) as error:
        raise MenteeError(f"it is damaged, or not an .npz archive ({error})") from None
