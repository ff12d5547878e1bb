"""Keeps a bounded number of rollouts in flight between the learner and its actors."""

from collections import deque
from itertools import islice
from time import perf_counter
from typing import Any, NamedTuple, Protocol

from mentee.cluster.recovery import LOSSES
from mentee.core.messages import Harvest, Weights

# A slot that changes hands skips this many episode numbers: its last holder may have begun some unreported.
_EPISODES_SKIPPED = 1_000_000


class Crew(Protocol):
    """Calls to the workers, which are numbered from 0. Each worker serves its calls in order."""

    def held(self) -> list[list[int]]:
        """Each worker's slots."""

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


def deal_slots(count: int, held: list[list[int]]) -> list[list[int]]:
    """Share `count` slots out evenly. As few as can be change hands, since that cuts an episode."""
    share, left_over = divmod(count, len(held))
    fullest = sorted(range(len(held)), key=lambda worker: -len(held[worker]))[:left_over]
    sizes = [share + (worker in fullest) for worker in range(len(held))]
    loose, hands = set(range(count)), []
    for slots, size in zip(held, sizes, strict=True):
        hands.append(sorted(loose.intersection(slots))[:size])
        loose.difference_update(hands[-1])
    deck = iter(sorted(loose))
    return [[*hand, *islice(deck, size - len(hand))] for hand, size in zip(hands, sizes, strict=True)]


class Pipeline:
    """A batch is asked for `lag` batches before it is learnt from, and never sooner. That is the back-pressure."""

    def __init__(self, width: int) -> None:
        self._width = width
        self._batches: deque[list[_Request]] = deque()
        self._widths: list[int] = []

    def deal(self, crew: Crew, lag: int, next_episodes: dict[int, int], server: str | None = None) -> None:
        """Share the slots out among a new crew, and note in `next_episodes` where they start.

        Batches in flight arrive first, and are kept unless a part was lost. The old crew is then free to go.
        """
        self._batches = deque(filter(self._arrives, self._batches))
        held = crew.held()
        hands = deal_slots(max(self._width, len(held)), held)
        if self._widths or any(held):
            for hand, kept in zip(hands, held, strict=True):
                for slot in set(hand).difference(kept):
                    next_episodes[slot] = next_episodes.get(slot, 0) + _EPISODES_SKIPPED
        self._crew, self._lag = crew, lag
        self._widths = [len(hand) for hand in hands]
        self._turns = list(range(len(hands)))
        crew.hold([{slot: next_episodes.get(slot, 0) for slot in hand} for hand in hands], server)

    def give_up_batches(self) -> None:
        self._batches.clear()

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

    def _arrives(self, requests: list[_Request]) -> bool:
        tickets = [request.ticket for request in requests]
        try:
            self._crew.wait(tickets)
            self._crew.redeem(tickets)
        except LOSSES:
            return False
        return True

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
