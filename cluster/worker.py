"""What runs in each emulator actor."""

from pathlib import Path
from time import perf_counter

from mentee.actors.batched_inference import BatchedInference
from mentee.actors.collector import Collector
from mentee.actors.inference import LocalInference
from mentee.core.messages import Harvest, Weights
from mentee.core.policy import Blueprint
from mentee.core.settings import Config
from mentee.replay.chunks import pack
from mentee.replay.store import EXPERIENCE, ChunkStore, Writer


class Worker:
    """Given a store, it appends its rollouts there; otherwise it returns them."""

    def __init__(self, name: str, config: Config, blueprint: Blueprint, store: ChunkStore | None) -> None:
        self._name = name
        self._blueprint = blueprint
        self._collector = Collector(config, blueprint.spaces)
        self._writer = Writer(store, EXPERIENCE) if store else None

    def __repr__(self) -> str:
        return self._name

    def hold(self, first_episodes: dict[int, int], server: str | None) -> None:
        """`server` is the socket of the learner's inference, which exists only on the learner's node."""
        nearby = server and Path(server).exists()
        inference = BatchedInference(self._blueprint, server) if server and nearby else LocalInference(self._blueprint)
        self._collector.hold(first_episodes, inference)

    def collect(self, weights: Weights) -> Harvest:
        harvest = self._collector.collect(weights)
        if self._writer:
            started = perf_counter()
            self._writer.write(pack(harvest.rollouts.pop()))
            harvest.seconds["storing"] = perf_counter() - started
        return harvest

    def close(self) -> None:
        self._collector.close()
