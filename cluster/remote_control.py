"""A user's side of the control actor: reaches a live run from another terminal or machine."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from time import monotonic, sleep
from typing import Any

from mentee.cluster.connection import connect
from mentee.cluster.control import NAME
from mentee.core.errors import MenteeError

_POLL_SECONDS = 0.1
_SCALING_SECONDS = 60


class NotTraining(MenteeError):
    """The run has no control actor: it has ended, or has yet to start."""


class RemoteControl:
    def __init__(self, run: str, actor: Any) -> None:
        self._run, self._actor = run, actor

    def status(self) -> dict[str, Any]:
        return {"name": self._run} | self._get(self._actor.status.remote())

    def scale(self, actors: int) -> dict[str, Any]:
        """The status once that many are at work, or after a minute, since nodes may take much longer to come."""
        if refusal := self._get(self._actor.order.remote(actors)):
            raise MenteeError(refusal)
        deadline = monotonic() + _SCALING_SECONDS
        while (status := self.status())["actors"] != actors and monotonic() < deadline:
            sleep(_POLL_SECONDS)
        return status

    def stop(self) -> None:
        """The control actor is the last to go."""
        with suppress(NotTraining):
            self._get(self._actor.order.remote(None))
            while True:
                self.status()
                sleep(_POLL_SECONDS)

    def _get(self, reference: Any) -> Any:
        import ray

        try:
            return ray.get(reference)
        except ray.exceptions.RayActorError:
            raise NotTraining(f"{self._run} has just ended.") from None


@contextmanager
def remote_control(run: str, address: str, token: str | None = None) -> Iterator[RemoteControl]:
    """`token` is that of a Ray which the run started for itself, on loopback."""
    if token and "ray" not in sys.modules:
        os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=token, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    import ray

    with ExitStack() as stack:
        if not ray.is_initialized():
            connect(address, log_to_driver=False)
            stack.callback(ray.shutdown)
        try:
            actor = ray.get_actor(NAME, namespace=run)
        except ValueError:
            named: Any = ray.util.list_named_actors(all_namespaces=True)
            live = ", ".join(sorted(actor["namespace"] for actor in named if actor["name"] == NAME)) or "none"
            raise NotTraining(f"No run named {run} is training at {address}. Those that are: {live}.") from None
        yield RemoteControl(run, actor)
