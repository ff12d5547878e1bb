"""Notices an environment that has hung. Stepping pays one assignment for it, and a thread does the rest."""

import faulthandler
import signal
import threading
from typing import Any

from mentee.core.system.periodic import PeriodicThread

# A signal that neither users nor their tools have a use for.
_INTERRUPTION = signal.SIGVTALRM


class Watchdog:
    """While an environment is at work, `call` is an object that stands for that piece of work alone.

    This kind only keeps that record.
    """

    call: object = None
    hangs = 0  # of any environment, since one of them last finished a game

    def close(self) -> None:
        pass


class _TickingWatchdog(Watchdog):
    """Counts ticks, not the clock's seconds, which go on while a process is suspended."""

    def __init__(self, timeout: float) -> None:
        self._timeout, self._tick = timeout, min(1, timeout / 4)
        self._watched: object = None
        self._seconds = 0.0  # for which that call has been running
        self._thread = PeriodicThread("watchdog", self._tick, self._check)

    def close(self) -> None:
        self._thread.close()

    def _check(self) -> None:
        call = self.call
        still_running = call is not None and call is self._watched
        self._seconds = self._seconds + self._tick if still_running else 0
        self._watched = call
        self._on_tick(call, self._seconds)

    def _on_tick(self, call: object, seconds: float) -> None:
        raise NotImplementedError


class FatalWatchdog(_TickingWatchdog):
    """Ends the process with a traceback. That needs no GIL, so it also ends a hang in compiled code."""

    def close(self) -> None:
        super().close()
        faulthandler.cancel_dump_traceback_later()

    def _on_tick(self, call: object, seconds: float) -> None:
        if not seconds:
            faulthandler.dump_traceback_later(self._timeout + self._tick, exit=True)


class InterruptingWatchdog(_TickingWatchdog):
    """Raises TimeoutError inside the environment, for a process that must live on. It serves the main thread only."""

    def __init__(self, timeout: float) -> None:
        self._overdue: object = None
        self._earlier_handler = signal.signal(_INTERRUPTION, self._interrupt)
        self._main_thread = threading.get_ident()
        super().__init__(timeout)

    def close(self) -> None:
        super().close()
        signal.signal(_INTERRUPTION, self._earlier_handler)

    def _on_tick(self, call: object, seconds: float) -> None:
        if seconds >= self._timeout:
            self._overdue = call
            signal.pthread_kill(self._main_thread, _INTERRUPTION)

    def _interrupt(self, *_: Any) -> None:
        if self.call is not None and self.call is self._overdue:
            self.hangs += 1
            raise TimeoutError(f"no answer within actors.timeout, {self._timeout:g} s")


def watchdog_for_this_thread(timeout: float | None) -> Watchdog:
    on_main_thread = threading.current_thread() is threading.main_thread()
    return InterruptingWatchdog(timeout) if timeout and on_main_thread else Watchdog()
