"""Files: paths as users write them, and writes and reads that a crash cannot leave half done."""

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
    """`keep_as` is the name, in the same folder, under which what was there stays."""
    partial = f".{path.name}.partial"
    with ExitStack() as stack:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            # By descriptor, so that a folder which is renamed meanwhile still gets the whole file.
            stack.callback(os.close, folder := os.open(path.parent, os.O_RDONLY))
            stack.callback(_remove, partial, folder)
            _remove(partial, folder)
            with os.fdopen(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder), "wb") as file:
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
    """Rename it, so that it is neither read nor replaced."""
    names = (path.with_name(f"{path.name}.aside-{number}") for number in count(1))
    return path.rename(next(name for name in names if not name.exists()))


def whole_lines(path: Path) -> list[bytes]:
    """Of a log that may not exist yet, and whose last line may be half written."""
    return path.read_bytes().split(b"\n")[:-1] if path.exists() else []


def parse_row(line: bytes) -> dict[str, Any] | None:
    """A row of metrics, or None if it is damaged. A power cut leaves NUL bytes where rows were to be."""
    with suppress(ValueError):
        row = json.loads(line.strip(b"\0"))
        if isinstance(row, dict) and isinstance(row.get("steps"), int):
            return row
    return None


def last_row(path: Path) -> dict[str, Any]:
    """The last whole one."""
    return next(filter(None, map(parse_row, reversed(whole_lines(path)))), {})


def socket_folder(prefix: str, parent: str | None = None) -> Path:
    """A new temporary one, for its owner alone. A socket's path is limited to about 100 characters."""
    parent = parent or tempfile.gettempdir()
    return Path(tempfile.mkdtemp(prefix=prefix, dir=parent if len(os.fsencode(parent)) <= _LONGEST_PARENT else "/tmp"))


def users_path(path: str | os.PathLike[str]) -> Path:
    # Path.expanduser raises for a name that merely begins with a tilde.
    return Path(os.path.expanduser(path))  # noqa: PTH111
