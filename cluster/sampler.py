"""The sampler: sends weights to the env runners, and keeps a bounded number of their rollouts in flight."""

from collections import deque
from itertools import islice
from time import perf_counter
from typing import Any, NamedTuple, Protocol

from mentee.actors.inference.server import InferenceServer
from mentee.cluster.supervisor import LOSSES
from mentee.core.messages import SampleResult, Weights
from mentee.learner.learner import DeviceWeights

# A slot that moves to another runner skips this many episode numbers.
# Its previous runner may have started episodes that it never reported.
_EPISODES_SKIPPED = 1_000_000


class EnvRunnerGroup(Protocol):
    """Calls to a run's env runners, which are numbered from 0. Each runner serves its calls in order."""

    def slots(self) -> list[list[int]]:
        """The slots that each runner holds."""

    def assign(self, first_episodes: list[dict[int, int]], server: str | None) -> list[bool]:
        """Give each runner its slots, and the address of any inference server. Return which runners can reach it."""

    def put(self, weights: Weights) -> Any:
        """Store the weights once for all runners, and return a reference for `submit`."""

    def submit(self, runner: int, weights: Any) -> Any:
        """Ask one runner for a rollout, and return a future. `weights` are `Weights`, or a reference from `put`."""

    def pending(self, futures: list[Any]) -> list[Any]:
        """Return the futures that have not finished."""

    def wait(self, futures: list[Any]) -> None: ...

    def get(self, futures: list[Any]) -> list[SampleResult]: ...


class _Request(NamedTuple):
    runner: int
    version: int  # of the weights
    future: Any


class Sampler:
    """Gives the training loop batches, each with one rollout from every one of `width` environments.

    A batch is requested `lag` batches before it is learnt from, and never sooner. That is the only back-pressure.
    """

    def __init__(self, width: int, server: InferenceServer | None = None) -> None:
        self._width = width
        self._server = server
        self._in_flight: deque[list[_Request]] = deque()
        self._runner_widths: list[int] = []

    def set_runners(self, runners: EnvRunnerGroup, lag: int, next_episodes: dict[int, int]) -> None:
        """Share the slots out among these runners, and note in `next_episodes` where each slot starts.

        Batches in flight arrive first, and are kept unless a part was lost. The earlier runners are then free to go.
        """
        self._in_flight = deque(filter(self._arrives, self._in_flight))
        current = runners.slots()
        shares = rebalance_slots(max(self._width, len(current)), current)
        if self._runner_widths or any(current):
            for share, kept in zip(shares, current, strict=True):
                for slot in set(share).difference(kept):
                    next_episodes[slot] = next_episodes.get(slot, 0) + _EPISODES_SKIPPED
        self._runners = runners
        self._lag = lag
        self._runner_widths = [len(share) for share in shares]
        self._turns = list(range(len(shares)))
        first_episodes = [{slot: next_episodes.get(slot, 0) for slot in share} for share in shares]
        self._served = runners.assign(first_episodes, self._server.address if self._server else None)

    def set_weights(self, weights: DeviceWeights) -> None:
        """Use these weights for every rollout that is requested from now on.

        They leave the learner's device only if a runner needs a copy of its own, as one on another node does.
        """
        if self._server:
            self._server.load(weights.tensors)
        self._version = weights.version
        self._weights = None if all(self._served) else self._runners.put(Weights(weights.version, weights.arrays))

    def sample(self) -> SampleResult:
        """Wait for the oldest batch in flight."""
        started = perf_counter()
        while len(self._in_flight) <= self._lag:
            self._in_flight.append(self._request_batch())
        requests = self._in_flight.popleft()
        futures = [request.future for request in requests]
        sent = perf_counter()
        self._runners.wait(futures)
        waiting = perf_counter() - sent
        batch = SampleResult(lag=self._version - requests[0].version)
        for result in self._runners.get(futures):
            batch.merge(result)
        batch.seconds |= {"waiting": waiting, "transfer": perf_counter() - started - waiting}
        return batch

    def drop_batches_in_flight(self) -> None:
        self._in_flight.clear()

    def close(self) -> None:
        if self._server:
            self._server.close()

    def _arrives(self, requests: list[_Request]) -> bool:
        """Wait for a batch, and return whether all of it arrived."""
        futures = [request.future for request in requests]
        try:
            self._runners.wait(futures)
            self._runners.get(futures)
        except LOSSES:
            return False
        return True

    def _request_batch(self) -> list[_Request]:
        """Ask the runners for one batch.

        They take turns, which a seed reproduces. With a lag above 1, those with the shortest queues go first.
        """
        widths = self._runner_widths
        queues = self._queue_lengths() if self._lag > 1 else [0] * len(widths)
        requests = []
        # Choosing among runners of one width keeps every batch the same size.
        for width in widths[: self._width]:
            runner = min((turn for turn in self._turns if widths[turn] == width), key=queues.__getitem__)
            self._turns.remove(runner)
            self._turns.append(runner)
            queues[runner] += 1
            weights = Weights(self._version, {}) if self._served[runner] else self._weights
            requests.append(_Request(runner, self._version, self._runners.submit(runner, weights)))
        return requests

    def _queue_lengths(self) -> list[int]:
        owners = {request.future: request.runner for batch in self._in_flight for request in batch}
        lengths = [0] * len(self._runner_widths)
        for future in self._runners.pending(list(owners)):
            lengths[owners[future]] += 1
        return lengths


def rebalance_slots(count: int, current: list[list[int]]) -> list[list[int]]:
    """Share `count` slots out evenly among runners that now hold the slots in `current`.

    As few as possible move, since a move truncates an episode.
    """
    smallest, left_over = divmod(count, len(current))
    fullest = sorted(range(len(current)), key=lambda runner: -len(current[runner]))[:left_over]
    sizes = [smallest + 1 if runner in fullest else smallest for runner in range(len(current))]
    unassigned = set(range(count))
    kept = []
    for slots, size in zip(current, sizes, strict=True):
        kept.append(sorted(unassigned.intersection(slots))[:size])
        unassigned.difference_update(kept[-1])
    rest = iter(sorted(unassigned))
    return [[*slots, *islice(rest, size - len(slots))] for slots, size in zip(kept, sizes, strict=True)]
