"""Files: paths as users write them, and writes and reads that a crash cannot leave half done."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from mentee.core.errors import MenteeError


def write_atomically(path: Path, data: bytes, mode: int = 0o666) -> None:
    partial = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.unlink(missing_ok=True)
        with os.fdopen(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        with suppress(OSError):
            partial.unlink()
        raise MenteeError(f"Cannot write {path}: {error.strerror}. What was there before is whole.") from None


def whole_lines(path: Path) -> list[bytes]:
    """Of a log that may not exist yet, and whose last line may be half written."""
    return path.read_bytes().split(b"\n")[:-1] if path.exists() else []


def last_row(path: Path) -> dict[str, Any]:
    """Of a log in JSON lines."""
    lines = whole_lines(path)
    return json.loads(lines[-1]) if lines else {}


def users_path(path: str | os.PathLike[str]) -> Path:
    # Path.expanduser raises for a name that merely begins with a tilde.
    return Path(os.path.expanduser(path))  # noqa: PTH111
