"""A run's named Ray actors, as its driver starts, watches and ends them."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from mentee.cluster.recovery import Lost
from mentee.cluster.remote import fetch
from mentee.core.errors import MenteeError
from mentee.replay.store import ChunkStore

_CLOSING_SECONDS = 5
_READING_SECONDS = 15
_LAST_LINES = 60


class Whereabouts(NamedTuple):
    node: str
    host: str
    log: str  # its standard error, on that node


class Member:
    def __init__(self, role: type, name: str, arguments: Sequence[Any] = (), **options: Any) -> None:
        self.name, self.killed = name, False
        actor: Any = ray.remote(role)
        self.handle = actor.options(name=name, **options).remote(*arguments)
        self._greeting = self.handle.__ray_call__.remote(_greet)
        self._whereabouts: Whereabouts | None = None

    def whereabouts(self) -> Whereabouts | None:
        """None until it has found a node and started."""
        if not self._whereabouts and ray.wait([self._greeting], timeout=0)[0]:
            self._whereabouts = fetch(self._greeting)
        return self._whereabouts

    def has_started(self) -> bool:
        return self._whereabouts is not None

    def connect(self, store: ChunkStore) -> None:
        """Hand a worker a new store. One that is still starting does not count as started until it has that."""
        connection = self.handle.connect.remote(store)
        if self._whereabouts:
            fetch(connection)
        else:
            self._greeting = self.handle.__ray_call__.remote(_greet)

    def is_lost(self) -> bool:
        try:
            if self.whereabouts():
                fetch(self.handle.__ray_ready__.remote())
        except Lost:
            return True
        return False

    def last_words(self) -> str:
        """The end of its log, where a crash or a hang has left a traceback. Nothing, if its node is gone too."""
        if place := self._whereabouts:
            read: Any = ray.remote(_read_end)
            on_its_node = NodeAffinitySchedulingStrategy(place.node, soft=False)
            with suppress(Lost):
                end = read.options(num_cpus=0, scheduling_strategy=on_its_node).remote(place.log)
                return f"\nThe end of its log:\n{fetch(end, _READING_SECONDS)}"
        return ""

    def kill(self) -> None:
        self.killed = True
        ray.kill(self.handle)


def dismiss(members: Sequence[Member]) -> None:
    """Let those that have started close what they hold, and end them all."""
    deadline = monotonic() + _CLOSING_SECONDS
    for closing in [member.handle.close.remote() for member in members if member.has_started()]:
        with suppress(MenteeError):
            fetch(closing, max(0, deadline - monotonic()))
    for member in members:
        member.kill()


def _greet(role: Any) -> Whereabouts:
    if hasattr(role, "prepare"):
        role.prepare()
    log = ray._private.worker.global_worker.get_err_file_path()
    return Whereabouts(ray.get_runtime_context().get_node_id(), ray.util.get_node_ip_address(), log)


def _read_end(log: str) -> str:
    lines = Path(log).read_text(errors="replace").splitlines()[-_LAST_LINES:] if Path(log).is_file() else []
    # Ray's own notes begin with a colon, and a crash's report ends with a long list of modules.
    return "\n".join(line for line in lines if not line.startswith((":", "Extension modules")))
