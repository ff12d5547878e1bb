"""Runs a few jobs at once, each on a core of its own, without importing PyTorch again for each."""

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection, wait
from typing import Any, Protocol

import psutil
import torch

from mentee.actors.envs.factory import is_built_in
from mentee.actors.envs.gym.registry import find_spec
from mentee.actors.envs.screens import engine_of
from mentee.core.errors import MenteeError
from mentee.core.system.devices import usable_cores

_FROZEN_SECONDS = 60


class Pool(Protocol):
    """Something that runs jobs in parallel: forked processes, or Ray tasks."""

    width: int  # how many jobs run at once

    def run[Outcome](self, jobs: Sequence[Callable[[], Outcome]]) -> Iterator[Outcome]:
        """Run the jobs, and yield their outcomes in the jobs' order."""


class ProcessPool:
    """Runs each job in a forked process of its own, at most `width` at a time.

    It keeps no standing workers: those wait for ever if their parent is killed, as the parent does if one of them is.
    """

    def __init__(self, width: int, pinned: bool = False) -> None:
        """With `pinned`, jobs that fill all the cores each stay on one, together with the processes that they start."""
        self.width = width
        self._pinned = pinned

    def run[Outcome](self, jobs: Sequence[Callable[[], Outcome]]) -> Iterator[Outcome]:
        if min(self.width, len(jobs)) == 1:
            yield from (job() for job in jobs)
            return
        waiting = deque(enumerate(jobs))
        running: dict[Connection, tuple[int, ExitStack]] = {}  # each job's number and clean-up, by its pipe
        outcomes: dict[int, Outcome] = {}
        free_cores = list(os.sched_getaffinity(0)) if self._pinned else []
        # With cores to spare, pinning might crowd the jobs of two commands onto the same ones.
        pinned = len(free_cores) == min(self.width, len(jobs))
        try:
            for number in range(len(jobs)):
                while number not in outcomes:
                    while waiting and len(running) < self.width:
                        started, job = waiting.popleft()
                        core = free_cores.pop() if pinned else None
                        pipe, cleanup = _fork(job, core)
                        if core is not None:
                            cleanup.callback(free_cores.append, core)
                        running[pipe] = started, cleanup
                    pipe = next_ready(list(running), [child.pid for child in multiprocessing.active_children()])
                    finished, cleanup = running.pop(pipe)
                    with cleanup:
                        outcomes[finished] = _receive(pipe)
                yield outcomes.pop(number)
        finally:
            for _, cleanup in running.values():
                cleanup.close()


def process_pool_for(env_id: str) -> ProcessPool:
    """Return a pool that uses every core where forking is safe, and otherwise one that runs jobs in this process.

    Only built-in emulators are forked. Others may hold state that does not survive a fork, and most are too cheap for
    it to pay off.

    Forking is also unsafe on macOS and beside training's threads, and is forbidden to the workers of a pool.
    """
    on_main_thread = threading.current_thread() is threading.main_thread()
    safe = sys.platform == "linux" and on_main_thread and not multiprocessing.current_process().daemon
    if not (safe and is_built_in(env_id)):
        return ProcessPool(1)
    # ViZDoom's engine is a process that takes turns with its job. On one core they do so a quarter faster.
    return ProcessPool(usable_cores(), pinned=engine_of(find_spec(env_id).entry_point) == "vizdoom")


def _fork(job: Callable[[], Any], core: int | None) -> tuple[Connection, ExitStack]:
    """Start a job in a new process. Return the pipe for its outcome, and a clean-up that kills the process."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    with sender:
        process = context.Process(target=_run_job, args=(job, core, sender), daemon=True)
        process.start()
    cleanup = ExitStack()
    for callback in (receiver.close, process.join, process.kill):
        cleanup.callback(callback)
    return receiver, cleanup


def next_ready(pipes: list[Connection], pids: Sequence[int | None]) -> Any:
    """Wait for a job to finish, and return its pipe. There is no time limit, unless one of `pids` is stopped."""
    frozen = 0
    while not (ready := wait(pipes, timeout=1)):
        with suppress(psutil.Error):
            states = [psutil.Process(pid).status() for pid in pids]
            frozen = frozen + 1 if psutil.STATUS_STOPPED in states else 0
        if frozen > _FROZEN_SECONDS:
            raise MenteeError(f"An emulator's process has been stopped for {_FROZEN_SECONDS} s. Try again.")
    return ready[0]


def _run_job(job: Callable[[], Any], core: int | None, sender: Connection) -> None:
    if core is not None:
        os.sched_setaffinity(0, [core])
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # A fork does not copy the threads of PyTorch's pool, so a parallel operation would wait for them for ever.
    torch.set_num_threads(1)
    try:
        sender.send(job())
    except MenteeError as error:
        sender.send(error)


def _receive(pipe: Connection) -> Any:
    try:
        outcome = pipe.recv()
    except EOFError:
        raise MenteeError("An emulator's process crashed. Under `taskset -c 0` it runs in this one.") from None
    if isinstance(outcome, MenteeError):
        raise outcome
    return outcome
