"""Work that repeats at a fixed interval."""

import math
import threading
from collections.abc import Callable
from time import monotonic


class PeriodicThread:
    """A background thread that calls `action` every `seconds`, until it is closed."""

    def __init__(self, name: str, seconds: float, action: Callable[[], object]) -> None:
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._repeat, args=(seconds, action), name=name, daemon=True)
        self._thread.start()

    def close(self, timeout: float | None = None) -> None:
        self._closed.set()
        self._thread.join(timeout)

    def _repeat(self, seconds: float, action: Callable[[], object]) -> None:
        while not self._closed.wait(seconds):
            action()


class Throttle:
    """A rate limiter: `is_due` is true on the first call, and then at most once every `seconds`."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._next_due = -math.inf

    def is_due(self) -> bool:
        if monotonic() < self._next_due:
            return False
        self._next_due = monotonic() + self._seconds
        return True
