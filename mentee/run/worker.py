"""`Worker`: a process that calls one function in the background of a run."""

import gc
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any

import cloudpickle
import torch

from mentee.actors.envs.watchdog import mark_process_as_replaceable
from mentee.actors.process_pool import next_ready
from mentee.core.errors import MenteeError
from mentee.core.system.processes import Reaper, keep_from_forks

# Not `multiprocessing`: a fork is unsafe beside training's threads, and its spawn would run the user's script again.
_PROGRAM = """\
import gc, sys
gc.disable()
sys.path[:], sys.argv[:] = {path!r}, {argv!r}
from mentee.run.worker import serve
serve({descriptor})"""
_NICENESS = 4  # where cores are short, training gets the larger share of them, and the worker is not starved


class Unavailable(MenteeError):
    """The outcome of every call to a worker whose function cannot be brought into another process."""


class Worker:
    """A new Python process that calls a function, one call at a time and in order.

    If the process is lost, that call fails and the next gets a new one. The process ends when this one does, and so
    does any that it has started.
    """

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._thread = ThreadPoolExecutor(1, "worker")
        self._cleanup = ExitStack()
        self._lock = threading.Lock()  # so that no process starts after `close`
        self._pipe: Connection | None = None
        self._obstacle: str | None = None
        try:
            self._function = cloudpickle.dumps(function)
        except Exception as error:  # pickling can raise anything, depending on what the function holds
            self._obstacle = f"{type(error).__name__}: {error}"
        # Its imports then overlap the time before the first call.
        self._thread.submit(self._connect)

    def submit(self, argument: Any) -> Future[Any]:
        """Queue a call of the function."""
        return self._thread.submit(self._call, argument)

    def close(self) -> None:
        """End the process at once, and drop any calls that have not returned."""
        with self._lock:
            self._obstacle = "it has been closed"
        self._kill()
        self._thread.shutdown(cancel_futures=True)
        if self._pipe:
            self._pipe.close()

    def _call(self, argument: Any) -> Any:
        pipe = self._connect()
        try:
            pipe.send(argument)
            return self._receive(pipe)
        except EOFError, OSError:
            raise MenteeError("its process crashed, or stopped answering.") from None

    def _connect(self) -> Connection:
        """Return the pipe to a process that holds the function, after starting one if there is none."""
        # An idle process sends nothing, so what there is to read is the end of the pipe.
        if self._pipe and not self._pipe.poll():
            return self._pipe
        self._kill()
        if self._pipe:
            self._pipe.close()
            self._pipe = None
        with self._lock:
            if self._obstacle:
                raise Unavailable(self._obstacle)
            self._pipe = pipe = self._start()
        try:
            pipe.send_bytes(self._function)
            obstacle = self._receive(pipe)
        except EOFError, OSError:
            obstacle = "its process did not start"
        if obstacle:
            self._obstacle = obstacle
            self._kill()
            raise Unavailable(obstacle)
        return pipe

    def _start(self) -> Connection:
        ours, theirs = Pipe()
        with theirs:
            program = _PROGRAM.format(path=list(map(str, sys.path)), argv=sys.argv, descriptor=theirs.fileno())
            # In a session of its own, Ctrl-C does not reach it, and its process group holds all that it starts.
            self._process = subprocess.Popen(
                [sys.executable, "-u", "-c", program],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self._cleanup.callback(Reaper(-self._process.pid, []).dismiss)
        self._cleanup.callback(_kill_group, self._process)
        return ours

    def _receive(self, pipe: Connection) -> Any:
        try:
            return next_ready([pipe], [self._process.pid]).recv()
        except EOFError, OSError, MenteeError:
            self._kill()
            raise

    def _kill(self) -> None:
        with self._lock:
            self._cleanup.close()


def _kill_group(leader: subprocess.Popen[bytes]) -> None:
    # macOS refuses to signal a group whose processes have all ended.
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader.pid, signal.SIGKILL)
    leader.wait()


def serve(descriptor: int) -> None:
    """The worker's own side: receive the function, say what is wrong with it if anything is, and answer calls."""
    # A process that an environment starts would otherwise keep the pipe open after a crash of this one.
    os.set_inheritable(descriptor, False)
    pipe = Connection(descriptor)
    keep_from_forks(pipe)
    torch.set_num_threads(1)
    mark_process_as_replaceable()
    os.nice(_NICENESS)
    with suppress(EOFError, ConnectionError):
        pickled = pipe.recv_bytes()
        try:
            function = cloudpickle.loads(pickled)
        except Exception as error:
            pipe.send(f"{type(error).__name__}: {error}")
            return
        pipe.send(None)
        # What has been imported stays, so there is no garbage to find in it.
        gc.freeze()
        gc.enable()
        while True:
            pipe.send(function(pipe.recv()))
