"""Runs a few jobs at once, each on a core of its own, without importing PyTorch again for each."""

import multiprocessing
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from multiprocessing.connection import Connection
from typing import Any, TypeVar

import torch

from mentee.core.devices import usable_cores
from mentee.core.errors import MenteeError

Outcome = TypeVar("Outcome")


def most_forks() -> int:
    """Forking is unsafe on macOS, and is forbidden to the workers of a pool."""
    return usable_cores() if sys.platform == "linux" and not multiprocessing.current_process().daemon else 1


def run_forked(jobs: Sequence[Callable[[], Outcome]]) -> list[Outcome]:
    """Not a pool, whose workers wait for ever once their parent is killed, or it for them."""
    if len(jobs) == 1:
        return [jobs[0]()]
    context, pipes = multiprocessing.get_context("fork"), []
    with ExitStack() as stack:
        for job in jobs:
            receiver, sender = context.Pipe(duplex=False)
            pipes.append(stack.enter_context(receiver))
            with sender:
                (process := context.Process(target=_serve, args=(job, sender), daemon=True)).start()
            stack.callback(process.join)
            stack.callback(process.kill)
        return list(map(_receive, pipes))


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
        raise MenteeError("An emulator's process crashed. With env.count=1 it runs in this one.") from None
    if isinstance(outcome, MenteeError):
        raise outcome
    return outcome
