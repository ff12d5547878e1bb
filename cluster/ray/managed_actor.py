"""A run's named Ray actors, as its driver starts, watches and ends them."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from mentee.cluster.ray._compat import call_in_actor, error_log_path
from mentee.cluster.ray.remote import fetch, is_done
from mentee.cluster.supervisor import Lost
from mentee.core.errors import MenteeError
from mentee.replay.store.base import ChunkStore

_CLOSING_SECONDS = 5
_READING_SECONDS = 15
_LAST_LINES = 60


class ActorLocation(NamedTuple):
    """Where an actor runs."""

    node: str
    host: str
    log: str  # the path of its standard error, on that node


class ManagedActor:
    """A named Ray actor, with what the driver needs to know of it: whether it has started, and where."""

    def __init__(self, role: type, name: str, arguments: Sequence[Any] = (), **options: Any) -> None:
        self.name = name
        self.killed = False
        actor_class: Any = ray.remote(role)
        self.handle = actor_class.options(name=name, **options).remote(*arguments)
        self._ready = call_in_actor(self.handle, _report_ready)
        self._location: ActorLocation | None = None

    def location(self) -> ActorLocation | None:
        """Return where the actor runs, or None until it has found a node and started."""
        if not self._location and is_done(self._ready):
            self._location = fetch(self._ready)
        return self._location

    def has_started(self) -> bool:
        return self._location is not None

    def connect(self, store: ChunkStore) -> None:
        """Give an env runner a new store. One that is still starting does not count as started until it has that."""
        connection = self.handle.connect.remote(store)
        if self._location:
            fetch(connection)
        else:
            self._ready = call_in_actor(self.handle, _report_ready)

    def is_lost(self) -> bool:
        try:
            if self.location():
                fetch(call_in_actor(self.handle, repr))
        except Lost:
            return True
        return False

    def log_tail(self) -> str:
        """Return the end of the actor's log, where a crash or a hang leaves a traceback, or "" if its node is gone."""
        if location := self._location:
            read: Any = ray.remote(_read_end)
            on_its_node = NodeAffinitySchedulingStrategy(location.node, soft=False)
            with suppress(Lost):
                future = read.options(num_cpus=0, scheduling_strategy=on_its_node).remote(location.log)
                return f"\nThe end of its log:\n{fetch(future, _READING_SECONDS)}"
        return ""

    def kill(self) -> None:
        self.killed = True
        ray.kill(self.handle)


def shut_down(actors: Sequence[ManagedActor]) -> None:
    """Kill these actors, after giving those that have started a few seconds to close what they hold."""
    deadline = monotonic() + _CLOSING_SECONDS
    futures = [actor.handle.close.remote() for actor in actors if actor.has_started()]
    for future in futures:
        with suppress(MenteeError):
            fetch(future, max(0, deadline - monotonic()))
    for actor in actors:
        actor.kill()


def _report_ready(role: Any) -> ActorLocation:
    if hasattr(role, "prepare"):
        role.prepare()
    log = error_log_path()
    return ActorLocation(ray.get_runtime_context().get_node_id(), ray.util.get_node_ip_address(), log)


def _read_end(log: str) -> str:
    lines = Path(log).read_text(errors="replace").splitlines()[-_LAST_LINES:] if Path(log).is_file() else []
    # Ray's own notes begin with a colon, and a crash's report ends with a long list of modules.
    return "\n".join(line for line in lines if not line.startswith((":", "Extension modules")))
