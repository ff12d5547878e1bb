"""Runs a few jobs at once, each on a core of its own, without importing PyTorch again for each."""

import multiprocessing
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection, wait
from typing import Any, Protocol, TypeVar

import psutil
import torch

from mentee.actors.envs.factory import is_built_in
from mentee.core.errors import MenteeError
from mentee.core.system.devices import usable_cores

Outcome = TypeVar("Outcome")
_FROZEN_SECONDS = 60


class Pool(Protocol):
    width: int  # how many jobs run at once

    def run(self, jobs: Sequence[Callable[[], Outcome]]) -> Iterator[Outcome]:
        """Their outcomes, in order."""


class ProcessPool:
    """Not a pool of standing workers, which wait for ever once their parent is killed, or it for them."""

    def __init__(self, width: int) -> None:
        self.width = width

    def run(self, jobs: Sequence[Callable[[], Outcome]]) -> Iterator[Outcome]:
        if min(self.width, len(jobs)) == 1:
            yield from (job() for job in jobs)
            return
        waiting, running, done = list(enumerate(jobs)), dict[Any, tuple[int, ExitStack]](), {}
        try:
            for number in range(len(jobs)):
                while number not in done:
                    while waiting and len(running) < self.width:
                        pipe, tidying = _fork(waiting[0][1])
                        running[pipe] = waiting.pop(0)[0], tidying
                    pipe = _next_ready(list(running))
                    finished, tidying = running.pop(pipe)
                    with tidying:
                        done[finished] = _receive(pipe)
                yield done.pop(number)
        finally:
            for _, tidying in running.values():
                tidying.close()


def process_pool_for(env_id: str) -> ProcessPool:
    """Only for Mentee's own emulators. Others may hold what does not survive a fork, and most are too cheap to gain.

    Forking is also unsafe on macOS and beside training's threads, and is forbidden to the workers of a pool.
    """
    on_main_thread = threading.current_thread() is threading.main_thread()
    safe = sys.platform == "linux" and on_main_thread and not multiprocessing.current_process().daemon
    return ProcessPool(usable_cores() if safe and is_built_in(env_id) else 1)


def _fork(job: Callable[[], Any]) -> tuple[Connection, ExitStack]:
    context, tidying = multiprocessing.get_context("fork"), ExitStack()
    receiver, sender = context.Pipe(duplex=False)
    with sender:
        (process := context.Process(target=_serve, args=(job, sender), daemon=True)).start()
    for callback in (receiver.close, process.join, process.kill):
        tidying.callback(callback)
    return receiver, tidying


def _next_ready(pipes: list[Connection]) -> Any:
    """A job may take any time, unless its process is frozen."""
    frozen = 0
    while not (ready := wait(pipes, timeout=1)):
        with suppress(psutil.Error):
            states = [psutil.Process(child.pid).status() for child in multiprocessing.active_children()]
            frozen = frozen + 1 if psutil.STATUS_STOPPED in states else 0
        if frozen > _FROZEN_SECONDS:
            raise MenteeError(f"An emulator's process has been stopped for {_FROZEN_SECONDS} s. Try again.")
    return ready[0]


def _serve(job: Callable[[], Any], sender: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # The parent's thread pool did not come along, and would be waited for.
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
