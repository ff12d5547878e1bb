"""Ray actors behind the plain interfaces that the other folders use."""

from typing import Any

import ray
from ray.actor import ActorHandle
from ray.exceptions import RayError, RayTaskError

from mentee.cluster.recovery import Lost
from mentee.core.errors import MenteeError
from mentee.core.messages import Harvest, Weights
from mentee.replay.chunks import Chunk


def fetch(references: Any, timeout: float | None = None) -> Any:
    """`ray.get`, but a user's error comes back as it was raised, and whatever Ray could not deliver is `Lost`."""
    try:
        return ray.get(references, timeout=timeout)
    except RayTaskError as error:
        if isinstance(error.cause, MenteeError):
            raise error.cause from None
        raise
    except RayError as error:
        raise Lost(f"Ray says: {error}") from None


class RayCrew:
    def __init__(self, workers: list[ActorHandle[Any]]) -> None:
        self._workers = workers

    def held(self) -> list[list[int]]:
        return fetch([worker.held.remote() for worker in self._workers])

    def hold(self, first_episodes: list[dict[int, int]], server: str | None) -> None:
        fetch([worker.hold.remote(hand, server) for worker, hand in zip(self._workers, first_episodes, strict=True)])

    def share(self, weights: Weights) -> Any:
        return ray.put(weights)

    def request(self, worker: int, weights: Any) -> Any:
        return self._workers[worker].collect.remote(weights)

    def unfinished(self, tickets: list[Any]) -> list[Any]:
        return ray.wait(tickets, num_returns=len(tickets), timeout=0, fetch_local=False)[1] if tickets else []

    def wait(self, tickets: list[Any]) -> None:
        ray.wait(tickets, num_returns=len(tickets))

    def redeem(self, tickets: list[Any]) -> list[Harvest]:
        return fetch(tickets)


class RemoteStore:
    """The embedded store of a replay actor."""

    def __init__(self, service: ActorHandle[Any]) -> None:
        self._service = service

    def create(self, stream: str, capacity: int = 0, position: int = 0) -> None:
        fetch(self._service.create.remote(stream, capacity, position))

    def append(self, stream: str, chunks: list[Chunk], writer: str, sequence: int) -> None:
        fetch(self._service.append.remote(stream, chunks, writer, sequence))

    def read(self, stream: str, after: int, limit: int) -> list[Chunk]:
        return fetch(self._service.read.remote(stream, after, limit))

    def delete(self, stream: str) -> None:
        fetch(self._service.delete.remote(stream))
