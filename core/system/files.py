"""File utilities: atomic writes, reads of logs that a crash may have damaged, and paths."""

import json
import os
import tempfile
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path
from typing import Any

from mentee.core.errors import MenteeError

_LONGEST_PARENT = 18  # Ray adds about 70 characters to the folder's own


def write_atomically(path: Path, data: bytes, mode: int = 0o666, keep_as: str | None = None) -> None:
    """Write a file so that a crash leaves either the old content or the new.

    With `keep_as`, the old file is kept under that name, in the same folder.
    """
    partial = f".{path.name}.partial"
    with ExitStack() as stack:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            # Work through a descriptor, so that a folder which is renamed meanwhile still gets the whole file.
            folder = os.open(path.parent, os.O_RDONLY)
            stack.callback(os.close, folder)
            stack.callback(_remove, partial, folder)
            _remove(partial, folder)
            descriptor = os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder)
            with os.fdopen(descriptor, "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            if keep_as:
                with suppress(FileNotFoundError):
                    os.replace(path.name, keep_as, src_dir_fd=folder, dst_dir_fd=folder)
            os.replace(partial, path.name, src_dir_fd=folder, dst_dir_fd=folder)
        except OSError as error:
            raise MenteeError(f"Cannot write {path}: {error.strerror}. What was there before is whole.") from None


def _remove(name: str, folder: int) -> None:
    with suppress(OSError):
        os.unlink(name, dir_fd=folder)


def set_aside(path: Path) -> Path:
    """Rename a path to an unused `NAME.aside-N`, so that it is neither read nor replaced. Return the new path."""
    names = (path.with_name(f"{path.name}.aside-{number}") for number in count(1))
    return path.rename(next(name for name in names if not name.exists()))


def whole_lines(path: Path) -> list[bytes]:
    """Return the complete lines of a log. It may not exist yet, and its last line may be half written."""
    return path.read_bytes().split(b"\n")[:-1] if path.exists() else []


def parse_row(line: bytes) -> dict[str, Any] | None:
    """Parse a row of metrics, or return None if it is damaged. A power cut leaves NUL bytes in place of rows."""
    with suppress(ValueError):
        row = json.loads(line.strip(b"\0"))
        if isinstance(row, dict) and isinstance(row.get("steps"), int):
            return row
    return None


def last_row(path: Path) -> dict[str, Any]:
    """Return the last undamaged row of a metrics file, or an empty dictionary."""
    return next(filter(None, map(parse_row, reversed(whole_lines(path)))), {})


def socket_folder(prefix: str, parent: str | None = None) -> Path:
    """Create an owner-only temporary folder with a short path, since a socket's is limited to about 100 characters."""
    parent = parent or tempfile.gettempdir()
    if len(os.fsencode(parent)) > _LONGEST_PARENT:
        parent = "/tmp"
    return Path(tempfile.mkdtemp(prefix=prefix, dir=parent))


def users_path(path: str | os.PathLike[str]) -> Path:
    """Return a path as the user typed it, with any leading `~` expanded."""
    # Path.expanduser raises for a name that merely begins with a tilde.
    return Path(os.path.expanduser(path))  # noqa: PTH111
