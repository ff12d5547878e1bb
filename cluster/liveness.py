"""Treats a frozen process as a lost one. Ray notices only one that has died, and would wait for the other for ever."""

import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import ray

from mentee.cluster.recovery import Lost
from mentee.cluster.remote import fetch

if TYPE_CHECKING:
    from mentee.cluster.members import Member

_TICK_SECONDS = 1
# All in ticks, which unlike the clock stand still while the whole run is suspended.
_SUSPECT, _LEAST_PATIENCE = 4, 10


def start_beating(_: object, control: Any, name: str) -> None:
    """Called in a member's process. The thread goes on however long its work takes."""

    def beat() -> None:
        while True:
            control.beat.remote(name)
            time.sleep(_TICK_SECONDS)

    threading.Thread(target=beat, name="heartbeat", daemon=True).start()


class LivenessMonitor:
    """A thread of the driver. It kills each member that has been silent for too long, which ends every wait for it."""

    def __init__(
        self,
        control: Any,
        members: Callable[[], list["Member"]],
        timeout: float | None,
        is_stopping: Callable[[], bool],
        announce: Callable[[str], None],
    ) -> None:
        self._control, self._members, self._is_stopping, self._announce = control, members, is_stopping, announce
        # Later than an actor's own watchdog, which leaves a traceback.
        self._patience = max(_LEAST_PATIENCE, timeout / _TICK_SECONDS + _SUSPECT) if timeout else float("inf")
        self._silences = Counter[Any]()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="liveness", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join(2 * _TICK_SECONDS)

    def _watch(self) -> None:
        question = None
        while not self._closed.wait(_TICK_SECONDS):
            silent = [member.name for member in self._members() if self._silences[member] >= _SUSPECT]
            question = question or self._control.take_beats.remote(silent)
            if not ray.wait([question], timeout=_TICK_SECONDS / 2)[0]:
                self._silences[self._control] += 1
                if self._silences[self._control] > max(self._patience, 60):
                    self._silences.clear()
                    ray.kill(self._control, no_restart=False)
                continue
            with suppress(Lost):
                self._judge(*fetch(question))
            question = None

    def _judge(self, heard: set[str], stop_ordered: bool) -> None:
        quiet = [member for member in self._members() if member.has_started() and member.name not in heard]
        self._silences = Counter({member: self._silences[member] + 1 for member in quiet})
        patience = _LEAST_PATIENCE if stop_ordered or self._is_stopping() else self._patience
        for member in quiet:
            if self._silences[member] >= patience and not member.killed:
                self._announce(f"{member.name} has not answered for {patience * _TICK_SECONDS:.0f} s, and is ended.")
                member.kill()
