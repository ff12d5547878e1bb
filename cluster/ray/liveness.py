"""Treats a frozen process as a lost one. Ray notices only one that has died, and would wait for the other for ever."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import ray

from mentee.cluster.ray.managed_actor import ManagedActor
from mentee.cluster.ray.remote import fetch
from mentee.cluster.supervisor import Lost
from mentee.core.system.periodic import PeriodicThread

_TICK_SECONDS = 1
# All in ticks, which unlike the clock stand still while the whole run is suspended.
_SUSPECT, _LEAST_PATIENCE = 4, 10


def start_heartbeat(_: object, control: Any, name: str) -> None:
    """Called in a member's process. The thread goes on however long its work takes."""

    PeriodicThread("heartbeat", _TICK_SECONDS, partial(control.beat.remote, name))


class LivenessMonitor:
    """A thread of the driver. It kills each member that has been silent for too long, which ends every wait for it."""

    def __init__(
        self,
        control: Any,
        actors: Callable[[], list[ManagedActor]],
        timeout: float | None,
        is_stopping: Callable[[], bool],
        announce: Callable[[str], None],
    ) -> None:
        self._control, self._actors, self._is_stopping, self._announce = control, actors, is_stopping, announce
        # Later than an actor's own watchdog, which leaves a traceback.
        self._patience = max(_LEAST_PATIENCE, timeout / _TICK_SECONDS + _SUSPECT) if timeout else float("inf")
        self._silences = Counter[Any]()
        self._poll: Any = None  # the call to the control actor that is under way
        self._thread = PeriodicThread("liveness", _TICK_SECONDS, self._check)

    def close(self) -> None:
        self._thread.close(timeout=2 * _TICK_SECONDS)

    def _check(self) -> None:
        silent = [actor.name for actor in self._actors() if self._silences[actor] >= _SUSPECT]
        self._poll = self._poll or self._control.take_beats.remote(silent)
        if ray.wait([self._poll], timeout=_TICK_SECONDS / 2)[0]:
            with suppress(Lost):
                self._judge(*fetch(self._poll))
            self._poll = None
            return
        self._silences[self._control] += 1
        if self._silences[self._control] > max(self._patience, 60):
            self._silences.clear()
            ray.kill(self._control, no_restart=False)

    def _judge(self, heard: set[str], stop_ordered: bool) -> None:
        quiet = [actor for actor in self._actors() if actor.has_started() and actor.name not in heard]
        self._silences = Counter({actor: self._silences[actor] + 1 for actor in quiet})
        patience = _LEAST_PATIENCE if stop_ordered or self._is_stopping() else self._patience
        for actor in quiet:
            if self._silences[actor] >= patience and not actor.killed:
                self._announce(f"{actor.name} has not answered for {patience * _TICK_SECONDS:.0f} s, and is ended.")
                actor.kill()
