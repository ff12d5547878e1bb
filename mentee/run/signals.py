"""Turns Ctrl-C, SIGTERM and a closed terminal into an orderly stop."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from mentee.run.display import mute_closed_terminal

_REASONS = {signal.SIGINT: "interrupted", signal.SIGTERM: "terminated", signal.SIGHUP: "hung up"}


@contextmanager
def stopping_on_signals(request_stop: Callable[[str], None]) -> Iterator[None]:
    """Call `request_stop` with the reason at the first signal. A second one raises KeyboardInterrupt."""
    signalled = False

    def handle(number: int, _: object) -> None:
        nonlocal signalled
        # A closing terminal's signal comes from the shell and again from the kernel.
        if number == signal.SIGHUP:
            mute_closed_terminal()
        elif signalled:
            raise KeyboardInterrupt
        signalled = True
        request_stop(_REASONS[signal.Signals(number)])

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in _REASONS:
                under_nohup = number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN
                if not under_nohup:
                    previous_handler = signal.signal(number, handle)
                    stack.callback(signal.signal, number, previous_handler)
        yield
