"""Cleans up after this process however it ends, SIGKILL included."""

import os
import signal
import subprocess
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from mentee.core.system.periodic import PeriodicThread

# The shell waits on a pipe that only this process holds open. It is detached twice over, because Ray ends a worker's
# children and its process group. The last line on the pipe lists the processes to kill.
_SCRIPT = """exec 3<&0
{ while read -r line <&3; do pids=$line; done; [ -z "$pids" ] || kill -9 $pids; rm -rf -- "$@"; } &"""
_LOOKING_SECONDS = 1

_unshared: weakref.WeakSet[Any] = weakref.WeakSet()


def keep_from_forks(file: Any) -> None:
    """A forked child would hold it open after this process has ended, and so keep a lock, or a reaper waiting."""
    _unshared.add(file)


def _close_in_child() -> None:
    for file in _unshared:
        file.close()


os.register_at_fork(after_in_child=_close_in_child)


class Reaper:
    """Kills the child `pid`, if any, and removes `paths` once this process is gone."""

    def __init__(self, pid: int | None, paths: Iterable[str | Path]) -> None:
        shell = subprocess.Popen(
            ["/bin/sh", "-c", _SCRIPT, "reaper", *map(str, paths)],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        shell.wait()
        assert shell.stdin
        self._pipe = shell.stdin
        keep_from_forks(self._pipe)
        self.assign([pid] if pid else [])

    def assign(self, pids: Iterable[int]) -> None:
        """These are now the ones to kill."""
        with suppress(BrokenPipeError):
            self._pipe.write(" ".join(map(str, pids)).encode() + b"\n")

    def dismiss(self) -> None:
        """The child has ended: remove the paths now."""
        self.assign([])
        self._pipe.close()


class DescendantReaper:
    """Kills the processes that descend from this one from now on, such as an environment's, should this be killed."""

    def __init__(self) -> None:
        self._earlier = set(psutil.Process().children(recursive=True))
        self._reaper = Reaper(None, [])
        self._thread = PeriodicThread("reaper", _LOOKING_SECONDS, self.look)

    def look(self) -> None:
        self._reaper.assign(child.pid for child in set(psutil.Process().children(recursive=True)) - self._earlier)

    def close(self) -> None:
        self._thread.close()
        self._reaper.dismiss()


@contextmanager
def shielding_children(*signals: signal.Signals) -> Iterator[None]:
    """Processes that start inside this never get these signals, and so last until the checkpoint is written."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signals)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
