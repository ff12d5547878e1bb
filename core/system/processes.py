"""Cleans up child processes and temporary files however this process ends, SIGKILL included."""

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
_POLL_SECONDS = 1

_closed_in_forks: weakref.WeakSet[Any] = weakref.WeakSet()


def keep_from_forks(file: Any) -> None:
    """Close this file in every forked child.

    A child would otherwise hold it open after this process has ended, and so keep a lock, or keep a reaper waiting.
    """
    _closed_in_forks.add(file)


def _close_in_child() -> None:
    for file in _closed_in_forks:
        file.close()


os.register_at_fork(after_in_child=_close_in_child)


class Reaper:
    """A detached shell that kills the child `pid`, if any, and removes `paths` once this process is gone."""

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
        """Replace the list of processes to kill."""
        with suppress(BrokenPipeError):
            self._pipe.write(" ".join(map(str, pids)).encode() + b"\n")

    def dismiss(self) -> None:
        """Remove the paths now, and kill nothing. Call it once the child has ended."""
        self.assign([])
        self._pipe.close()


class DescendantReaper:
    """Kills this process's new descendants, such as an environment's subprocesses, if this process is killed."""

    def __init__(self) -> None:
        self._earlier = set(psutil.Process().children(recursive=True))
        self._reaper = Reaper(None, [])
        self._thread = PeriodicThread("reaper", _POLL_SECONDS, self.refresh)

    def refresh(self) -> None:
        """Update the list of descendants to kill. A background thread also does so periodically."""
        self._reaper.assign(child.pid for child in set(psutil.Process().children(recursive=True)) - self._earlier)

    def close(self) -> None:
        self._thread.close()
        self._reaper.dismiss()


@contextmanager
def shielding_children(*signals: signal.Signals) -> Iterator[None]:
    """Start child processes with these signals blocked, so that they last until the checkpoint is written."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signals)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
