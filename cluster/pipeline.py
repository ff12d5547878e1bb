"""Keeps a bounded number of rollouts in flight between the learner and its actors."""

from collections import deque
from time import perf_counter
from typing import Any, NamedTuple, Protocol

import numpy as np

from mentee.core.messages import Harvest, Weights


class Crew(Protocol):
    """Calls to the workers, which are numbered from 0. Each worker serves its calls in order."""

    def __len__(self) -> int: ...

    def hold(self, first_episodes: list[dict[int, int]], server: str | None) -> None:
        """Give each worker its slots, and the address of any inference server."""

    def share(self, weights: Weights) -> Any:
        """The weights in the form that `request` takes."""

    def request(self, worker: int, weights: Any) -> Any:
        """Ask for one rollout, and get a ticket for it."""

    def unfinished(self, tickets: list[Any]) -> list[Any]: ...

    def wait(self, tickets: list[Any]) -> None: ...

    def redeem(self, tickets: list[Any]) -> list[Harvest]: ...


class _Request(NamedTuple):
    worker: int
    version: int
    ticket: Any


class Pipeline:
    """A batch is asked for `lag` batches before it is learnt from, and never sooner. That is the back-pressure."""

    def __init__(self, width: int) -> None:
        self._width = width
        self._batches: deque[list[_Request]] = deque()

    def deal(self, crew: Crew, lag: int, next_episodes: dict[int, int], server: str | None = None) -> None:
        """Share the slots out among a new crew. Rollouts still in flight are given up."""
        self._batches.clear()
        hands = np.array_split(range(max(self._width, len(crew))), len(crew))
        self._crew, self._lag = crew, lag
        self._widths = [len(hand) for hand in hands]
        self._turns = list(range(len(crew)))
        crew.hold([{slot: next_episodes.get(slot, 0) for slot in hand.tolist()} for hand in hands], server)

    def take(self, weights: Weights) -> Harvest:
        started = perf_counter()
        shared = self._crew.share(weights)
        while len(self._batches) <= self._lag:
            self._batches.append(self._request_batch(shared, weights.version))
        requests = self._batches.popleft()
        tickets = [request.ticket for request in requests]
        sent = perf_counter()
        self._crew.wait(tickets)
        arrived = perf_counter()
        batch = Harvest(lag=weights.version - requests[0].version)
        for harvest in self._crew.redeem(tickets):
            batch.absorb(harvest)
        batch.seconds |= {"waiting": arrived - sent, "transfer": sent - started + perf_counter() - arrived}
        return batch

    def _request_batch(self, weights: Any, version: int) -> list[_Request]:
        """Workers take turns, which a seed reproduces. When asynchronous, those with the shortest queues go first."""
        queues = self._queue_lengths() if self._lag > 1 else [0] * len(self._widths)
        requests = []
        # Choosing among workers of one width keeps every batch the same size.
        for width in self._widths[: self._width]:
            worker = min((turn for turn in self._turns if self._widths[turn] == width), key=queues.__getitem__)
            self._turns.remove(worker)
            self._turns.append(worker)
            queues[worker] += 1
            requests.append(_Request(worker, version, self._crew.request(worker, weights)))
        return requests

    def _queue_lengths(self) -> list[int]:
        workers = {request.ticket: request.worker for batch in self._batches for request in batch}
        lengths = [0] * len(self._widths)
        for ticket in self._crew.unfinished(list(workers)):
            lengths[workers[ticket]] += 1
        return lengths
