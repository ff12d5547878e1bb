"""The lock that lets one process at a time train in a folder, even if that is moved. It does not import PyTorch."""

import fcntl
import json
import os
import socket
import time
from contextlib import suppress
from pathlib import Path

import psutil

from mentee.core import run_files
from mentee.core.system.periodic import PeriodicThread
from mentee.core.system.processes import keep_from_forks

_HEARTBEAT_SECONDS = 1
_SILENT_SECONDS = 5


class OpenFolder:
    """An open descriptor of a folder, which can lock the folder and find it again after a move."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor = os.open(path, os.O_RDONLY)
        keep_from_forks(self)

    def locate(self) -> Path | None:
        """Return the folder's present path, or None if it has been deleted or moved to another disk."""
        if not self._is_at(self._path):
            with suppress(OSError):
                self._path = Path(f"/proc/self/fd/{self._descriptor}").readlink()
            return self._path if self._is_at(self._path) else None
        return self._path

    def lock(self) -> bool:
        """Try to lock the folder, and return whether that worked. The lock ends with this process at the latest."""
        # Retry, since another process's `is_owned` holds the lock for a moment too.
        for _ in range(10):
            with suppress(BlockingIOError):
                fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return True
            time.sleep(0.02)
        return False

    def is_owned(self) -> bool:
        """Return whether another process holds the folder's lock."""
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        fcntl.flock(self._descriptor, fcntl.LOCK_UN)
        return False

    def owner_is_silent(self) -> bool:
        """Return whether the owner's heartbeat has stopped, as it does when that process is frozen."""
        with suppress(OSError):
            return time.time() - os.stat(run_files.DRIVER, dir_fd=self._descriptor).st_mtime > _SILENT_SECONDS
        return False

    def owner(self) -> psutil.Process | None:
        """Return the process that trains in the folder, or None unless it runs on this machine."""
        with suppress(OSError, ValueError, KeyError, psutil.Error):
            identity = json.loads((self._path / run_files.DRIVER).read_text())
            process = psutil.Process(identity["pid"])
            # The start time is checked too, since the id may have passed to another process.
            if identity["host"] == socket.gethostname() and abs(process.create_time() - identity["started"]) < 2:
                return process
        return None

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
        self._descriptor = -1

    def _is_at(self, path: Path) -> bool:
        with suppress(OSError):
            return os.path.samestat(path.stat(), os.fstat(self._descriptor))
        return False


class Heartbeat:
    """Writes a file that names a folder's owner, and keeps touching it to show that the owner is not frozen."""

    def __init__(self, folder: Path) -> None:
        identity = {"host": socket.gethostname(), "pid": os.getpid(), "started": psutil.Process().create_time()}
        self._file = (folder / run_files.DRIVER).open("wb", buffering=0)
        self._file.write(json.dumps(identity).encode())
        self._thread = PeriodicThread("heartbeat", _HEARTBEAT_SECONDS, self._touch)

    def close(self) -> None:
        self._thread.close()
        self._file.close()

    def _touch(self) -> None:
        with suppress(OSError):
            os.utime(self._file.fileno())
