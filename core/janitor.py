"""Cleans up after this process however it ends, SIGKILL included."""

import subprocess
from collections.abc import Iterable
from pathlib import Path

# The shell waits on a pipe that only this process holds open. It is detached twice over, because Ray ends a worker's
# children and its process group. A line on the pipe says that the owner has stopped the child itself.
_SCRIPT = 'exec 3<&0; pid=$1; shift; { read -r _ <&3 || [ -z "$pid" ] || kill -9 "$pid"; rm -rf -- "$@"; } &'


class Janitor:
    """Kills the child `pid`, if any, and removes `paths` once this process is gone."""

    def __init__(self, pid: int | None, paths: Iterable[str | Path]) -> None:
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", _SCRIPT, "janitor", str(pid or ""), *map(str, paths)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._shell.wait()

    def dismiss(self) -> None:
        """The child has ended: remove the paths now."""
        self._shell.communicate(b"\n")
