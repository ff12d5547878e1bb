"""A user's side of the control actor: reaches a live run from another terminal or machine."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from time import monotonic, sleep
from typing import Any

from mentee.cluster.ray.connection import connect
from mentee.cluster.ray.control_actor import NAME, NOT_RESPONDING
from mentee.core.errors import MenteeError

_POLL_SECONDS = 0.1
_ANSWER_SECONDS = 10
_SCALING_SECONDS = 60
STOPPING_SECONDS = 300


class NotTraining(MenteeError):
    """Raised when a run has no control actor, because it has ended or has yet to start."""


class NoAnswer(MenteeError):
    """Raised when a run's control actor or driver does not answer, because it is frozen or very busy."""


class ControlClient:
    """Reads a live run's status, and scales or stops the run, through its control actor."""

    def __init__(self, run: str, actor: Any) -> None:
        self._run = run
        self._actor = actor

    def status(self) -> dict[str, Any]:
        try:
            return {"name": self._run} | self._get(self._actor.status.remote(), _ANSWER_SECONDS)
        except NoAnswer:
            return {"name": self._run, "state": NOT_RESPONDING}

    def scale(self, actors: int) -> dict[str, Any]:
        """Ask for this many actors, and return the status once they are at work.

        This waits a minute at most, since new nodes may take much longer to come.
        """
        if refusal := self._get(self._actor.submit.remote(actors), STOPPING_SECONDS):
            raise MenteeError(refusal)
        deadline = monotonic() + _SCALING_SECONDS
        status = self.status()
        while status.get("actors") != actors and monotonic() < deadline:
            sleep(_POLL_SECONDS)
            status = self.status()
        return status

    def stop(self) -> None:
        """Stop the run, and wait until its control actor, which is the last part to end, has gone."""
        deadline = monotonic() + STOPPING_SECONDS
        with suppress(NotTraining):
            self._get(self._actor.submit.remote(None), STOPPING_SECONDS)
            while monotonic() < deadline:
                self.status()
                sleep(_POLL_SECONDS)
            raise NoAnswer(f"{self._run} has not ended in {STOPPING_SECONDS} s. End its driver, or its Ray job.")

    def _get(self, future: Any, seconds: float) -> Any:
        import ray

        try:
            return ray.get(future, timeout=seconds)
        except ray.exceptions.GetTimeoutError:
            raise NoAnswer(f"{self._run} has not answered in {seconds} s. End its driver, or its Ray job.") from None
        except ray.exceptions.RayActorError:
            raise NotTraining(f"{self._run} has just ended.") from None


@contextmanager
def remote_control(run: str, address: str, token: str | None = None) -> Iterator[ControlClient]:
    """Connect to the live run of this name at a Ray address.

    `token` is the access token of a private Ray, which the run started for itself on loopback.
    """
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
        yield ControlClient(run, actor)
