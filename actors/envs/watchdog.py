"""Watchdogs, which detect a hung environment. A step only sets an attribute, and a thread does the timing."""

import faulthandler
import signal
import threading
from typing import Any

from mentee.core.system.periodic import PeriodicThread

# A signal that neither users nor their tools have a use for.
_INTERRUPTION = signal.SIGVTALRM


class Watchdog:
    """Tracks the environment call that is in progress. This base class never times out.

    Set `call` to a new `object()` before each call to an environment, and to None after it.
    """

    call: object = None
    hangs = 0  # timeouts in any environment, since one of them last finished an episode

    def close(self) -> None:
        pass


class _TickingWatchdog(Watchdog):
    """Times the current call from a thread. It counts ticks, since the clock runs on while a process is suspended."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._tick = min(1, timeout / 4)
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
        """React to a tick at which `call` has been running for `seconds`. That is 0 for a new call, or for none."""
        raise NotImplementedError


class FatalWatchdog(_TickingWatchdog):
    """Ends the process with a traceback when a call hangs. That needs no GIL, so it works in compiled code too."""

    _TIMEOUTS_ALLOWED = 1

    def close(self) -> None:
        super().close()
        faulthandler.cancel_dump_traceback_later()

    def _on_tick(self, call: object, seconds: float) -> None:
        # Push the deadline back, for as long as no call lasts from one tick to the next.
        if not seconds:
            faulthandler.dump_traceback_later(self._TIMEOUTS_ALLOWED * self._timeout + self._tick, exit=True)


class InterruptingWatchdog(_TickingWatchdog):
    """Raises TimeoutError inside a call that hangs, so that the process lives on. It works on the main thread only."""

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


class EscalatingWatchdog(FatalWatchdog, InterruptingWatchdog):
    """Interrupts a call that hangs, and ends the process if that has no effect, as in compiled code."""

    _TIMEOUTS_ALLOWED = 2

    def _on_tick(self, call: object, seconds: float) -> None:
        FatalWatchdog._on_tick(self, call, seconds)
        InterruptingWatchdog._on_tick(self, call, seconds)


_main_thread_watchdog: type[InterruptingWatchdog] = InterruptingWatchdog


def mark_process_as_replaceable() -> None:
    """Let a hang that cannot be interrupted end this process, since its parent starts another."""
    global _main_thread_watchdog
    _main_thread_watchdog = EscalatingWatchdog


def watchdog_for_this_thread(timeout: float | None) -> Watchdog:
    """Return an interrupting watchdog on the main thread. Elsewhere, or without a timeout, return an inactive one."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    return _main_thread_watchdog(timeout) if timeout and on_main_thread else Watchdog()
