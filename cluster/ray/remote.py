"""Ray actors behind the plain interfaces that the other folders use."""

from typing import Any

import ray
from ray.actor import ActorHandle
from ray.exceptions import RayError, RayTaskError

from mentee.cluster.supervisor import Lost
from mentee.core.errors import MenteeError
from mentee.core.messages import SampleResult, Weights
from mentee.replay.store.chunks import Chunk


def fetch(futures: Any, timeout: float | None = None) -> Any:
    """Call `ray.get`, but re-raise a `MenteeError` as it was, and raise `Lost` for what Ray could not deliver."""
    try:
        return ray.get(futures, timeout=timeout)
    except RayTaskError as error:
        if isinstance(error.cause, MenteeError):
            raise error.cause from None
        raise
    except RayError as error:
        raise Lost(f"Ray says: {error}") from None


def is_done(future: Any, timeout: float = 0) -> bool:
    """Return whether a call has finished or failed, after waiting at most `timeout` seconds for it."""
    done, _ = ray.wait([future], timeout=timeout)
    return bool(done)


class RayEnvRunnerGroup:
    """An `EnvRunnerGroup` whose runners are Ray actors."""

    def __init__(self, runners: list[ActorHandle[Any]]) -> None:
        self._runners = runners

    def slots(self) -> list[list[int]]:
        return fetch([runner.slots.remote() for runner in self._runners])

    def assign(self, first_episodes: list[dict[int, int]], server: str | None) -> list[bool]:
        shares = zip(self._runners, first_episodes, strict=True)
        return fetch([runner.assign.remote(share, server) for runner, share in shares])

    def put(self, weights: Weights) -> Any:
        return ray.put(weights)

    def submit(self, runner: int, weights: Any) -> Any:
        return self._runners[runner].sample.remote(weights)

    def pending(self, futures: list[Any]) -> list[Any]:
        if not futures:
            return []
        _, unfinished = ray.wait(futures, num_returns=len(futures), timeout=0, fetch_local=False)
        return unfinished

    def wait(self, futures: list[Any]) -> None:
        ray.wait(futures, num_returns=len(futures))

    def get(self, futures: list[Any]) -> list[SampleResult]:
        return fetch(futures)


class RemoteStore:
    """A `ChunkStore` that forwards each call to the embedded store of a replay actor."""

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
