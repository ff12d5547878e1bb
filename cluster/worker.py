"""What runs in each emulator actor."""

from collections.abc import Callable, Sequence
from pathlib import Path
from time import perf_counter

from mentee.actors.batched_inference import BatchedInference
from mentee.actors.collector import Collector
from mentee.actors.inference import LocalInference
from mentee.actors.practice import Track
from mentee.actors.registry import find_spec
from mentee.actors.watchdog import Watchdog
from mentee.cluster import logbook
from mentee.core.janitor import DescendantJanitor
from mentee.core.messages import Harvest, Weights
from mentee.core.policy import Blueprint
from mentee.core.settings import Config
from mentee.replay.chunks import pack
from mentee.replay.store import EXPERIENCE, ChunkStore, Writer


class Worker:
    """Given a store, it appends its rollouts there; otherwise it returns them."""

    def __init__(
        self,
        name: str,
        config: Config,
        blueprint: Blueprint,
        store: ChunkStore | None,
        watchdog: Callable[[float], Watchdog] | None = None,
        tracks: Sequence[Track] = (),
    ) -> None:
        self._name, self._env_id, self._blueprint = name, config.env.id, blueprint
        self._watchdog = watchdog(config.actors.timeout) if watchdog and config.actors.timeout else Watchdog()
        self._collector = Collector(config, blueprint.spaces, self._watchdog, tracks)
        self._janitor = DescendantJanitor()
        self.connect(store)

    def __repr__(self) -> str:
        return self._name

    def prepare(self) -> None:
        """Import the environment now, so that training does not wait for that when this worker is dealt slots."""
        find_spec(self._env_id)

    def connect(self, store: ChunkStore | None) -> None:
        self._writer = Writer(store, EXPERIENCE) if store else None

    def held(self) -> list[int]:
        return self._collector.held()

    def hold(self, first_episodes: dict[int, int], server: str | None) -> None:
        """`server` is the socket of the learner's inference, which exists only on the learner's node."""
        nearby = server and Path(server).exists()
        inference = BatchedInference(self._blueprint, server) if server and nearby else LocalInference(self._blueprint)
        self._collector.hold(first_episodes, inference)
        self._janitor.look()
        logbook.note(f"Holding environments {sorted(first_episodes)} of {self._env_id}.")

    def collect(self, weights: Weights) -> Harvest:
        harvest = self._collector.collect(weights)
        for fault in harvest.faults:
            logbook.note(fault)
        if logbook.is_due():
            logbook.note(f"Played {harvest.steps:,} steps with version {weights.version:,} of the weights.")
        if self._writer:
            started = perf_counter()
            self._writer.write(pack(harvest.rollouts.pop()))
            harvest.seconds["storing"] = perf_counter() - started
        return harvest

    def close(self) -> None:
        self._collector.close()
        self._watchdog.close()
        self._janitor.close()
