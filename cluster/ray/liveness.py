"""Treats a frozen process as a lost one. Ray notices only one that has died, and would wait for the other for ever."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import ray

from mentee.cluster.ray.managed_actor import ManagedActor
from mentee.cluster.ray.remote import fetch, is_done
from mentee.cluster.supervisor import Lost
from mentee.core.system.periodic import PeriodicThread

_TICK_SECONDS = 1
# Silence is counted in ticks, which unlike the clock stand still while the whole run is suspended.
_SUSPECT_TICKS = 4
_LEAST_PATIENCE_TICKS = 10
_LEAST_CONTROL_PATIENCE_TICKS = 60


def start_heartbeat(_: object, control: Any, name: str) -> None:
    """Start sending heartbeats from an actor's process. A thread sends them, however long the actor's work takes."""
    PeriodicThread("heartbeat", _TICK_SECONDS, partial(control.heartbeat.remote, name))


class LivenessMonitor:
    """A thread of the driver that kills any actor that has been silent for too long, which ends every wait for it."""

    def __init__(
        self,
        control: Any,
        actors: Callable[[], list[ManagedActor]],
        timeout: float | None,
        is_stopping: Callable[[], bool],
        announce: Callable[[str], None],
    ) -> None:
        self._control = control
        self._actors = actors
        self._is_stopping = is_stopping
        self._announce = announce
        self._patience = float("inf")
        if timeout:
            # Wait longer than an actor's own watchdog does, since that leaves a traceback.
            self._patience = max(_LEAST_PATIENCE_TICKS, timeout / _TICK_SECONDS + _SUSPECT_TICKS)
        self._silent_ticks = Counter[Any]()  # for each actor, the ticks since it was last heard from
        self._poll: Any = None  # the call to the control actor that is under way
        self._thread = PeriodicThread("liveness", _TICK_SECONDS, self._check)

    def close(self) -> None:
        self._thread.close(timeout=2 * _TICK_SECONDS)

    def _check(self) -> None:
        silent = [actor.name for actor in self._actors() if self._silent_ticks[actor] >= _SUSPECT_TICKS]
        self._poll = self._poll or self._control.take_heartbeats.remote(silent)
        if is_done(self._poll, timeout=_TICK_SECONDS / 2):
            with suppress(Lost):
                self._kill_frozen(*fetch(self._poll))
            self._poll = None
            return
        # The control actor itself is silent. If it stays so, kill it, and Ray restarts it.
        self._silent_ticks[self._control] += 1
        if self._silent_ticks[self._control] > max(self._patience, _LEAST_CONTROL_PATIENCE_TICKS):
            self._silent_ticks.clear()
            ray.kill(self._control, no_restart=False)

    def _kill_frozen(self, heard: set[str], stop_requested: bool) -> None:
        quiet = [actor for actor in self._actors() if actor.has_started() and actor.name not in heard]
        self._silent_ticks = Counter({actor: self._silent_ticks[actor] + 1 for actor in quiet})
        patience = _LEAST_PATIENCE_TICKS if stop_requested or self._is_stopping() else self._patience
        for actor in quiet:
            if self._silent_ticks[actor] >= patience and not actor.killed:
                self._announce(f"{actor.name} has not answered for {patience * _TICK_SECONDS:.0f} s, and is ended.")
                actor.kill()
