"""Who trains into a folder. One process owns it, and follows it if it is moved. None of this imports PyTorch."""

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

_PULSE_SECONDS, _SILENT_SECONDS = 1, 5


class OpenFolder:
    """A folder itself, whatever it comes to be called."""

    def __init__(self, path: Path) -> None:
        self._path, self._descriptor = path, os.open(path, os.O_RDONLY)
        keep_from_forks(self)

    def locate(self) -> Path | None:
        """None if it has been deleted, or moved to another disk."""
        if not self._is_at(self._path):
            with suppress(OSError):
                self._path = Path(f"/proc/self/fd/{self._descriptor}").readlink()
            return self._path if self._is_at(self._path) else None
        return self._path

    def lock(self) -> bool:
        """The lock ends with this process."""
        # `is_owned` holds it for a moment too.
        for _ in range(10):
            with suppress(BlockingIOError):
                fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return True
            time.sleep(0.02)
        return False

    def is_owned(self) -> bool:
        """By another."""
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        fcntl.flock(self._descriptor, fcntl.LOCK_UN)
        return False

    def owner_is_silent(self) -> bool:
        with suppress(OSError):
            return time.time() - os.stat(run_files.DRIVER, dir_fd=self._descriptor).st_mtime > _SILENT_SECONDS
        return False

    def owner(self) -> psutil.Process | None:
        """None unless it runs on this machine."""
        with suppress(OSError, ValueError, KeyError, psutil.Error):
            facts = json.loads((self._path / run_files.DRIVER).read_text())
            process = psutil.Process(facts["pid"])
            # A number alone may have passed to another process.
            if facts["host"] == socket.gethostname() and abs(process.create_time() - facts["started"]) < 2:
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
    """Shows other processes who owns a folder, and that it is not frozen."""

    def __init__(self, folder: Path) -> None:
        facts = {"host": socket.gethostname(), "pid": os.getpid(), "started": psutil.Process().create_time()}
        self._file = (folder / run_files.DRIVER).open("wb", buffering=0)
        self._file.write(json.dumps(facts).encode())
        self._thread = PeriodicThread("heartbeat", _PULSE_SECONDS, self._touch)

    def close(self) -> None:
        self._thread.close()
        self._file.close()

    def _touch(self) -> None:
        with suppress(OSError):
            os.utime(self._file.fileno())
