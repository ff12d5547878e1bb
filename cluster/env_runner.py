"""`EnvRunner`: what runs in each of a run's actors."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from time import perf_counter
from typing import NamedTuple, Self

from mentee.actors.collector import Collector
from mentee.actors.curriculum.curriculum import Curriculum
from mentee.actors.curriculum.start_states import DemoTrajectory
from mentee.actors.envs.gym.registry import find_spec
from mentee.actors.envs.watchdog import Watchdog
from mentee.actors.inference.local import LocalInference
from mentee.actors.inference.server import BatchedInference
from mentee.actors.vector.base import VectorEnv
from mentee.actors.vector.gymnasium import GymVectorEnv
from mentee.actors.vector.slots import SlotVectorEnv
from mentee.core.exploration import Exploration
from mentee.core.messages import SampleResult, Weights
from mentee.core.nn.policy import PolicySpec
from mentee.core.settings import Config, EnvSettings
from mentee.core.system.periodic import Throttle
from mentee.core.system.processes import DescendantReaper
from mentee.learner.algorithms import find_algorithm
from mentee.replay.store.base import EXPERIENCE, ChunkStore, Writer
from mentee.replay.store.chunks import pack

_log = logging.getLogger(__name__)
LOG_SECONDS = 10


class EnvRunnerSpec(NamedTuple):
    """The settings and inputs that an env runner needs."""

    env: EnvSettings
    seed: int
    policy_spec: PolicySpec
    rollout_length: int
    exploration: Exploration
    timeout: float | None  # for each call to an emulator
    curriculum: Curriculum | None

    @classmethod
    def of(cls, config: Config, policy_spec: PolicySpec, trajectories: Sequence[DemoTrajectory] = ()) -> Self:
        return cls(
            env=config.env,
            seed=config.seed,
            policy_spec=policy_spec,
            rollout_length=config.algo.steps,
            exploration=find_algorithm(config.algo.name).exploration(config.algo),
            timeout=config.actors.timeout,
            curriculum=Curriculum(config.expert, config.map, trajectories) if trajectories else None,
        )

    def make_collector(self, watchdog: Watchdog | None = None) -> Collector:
        """Return a collector that has no slots yet."""
        spaces = self.policy_spec.spaces
        envs: VectorEnv
        if spaces.vector_env:
            envs = GymVectorEnv(self.env, spaces, self.seed, watchdog)
        else:
            envs = SlotVectorEnv(self.env, spaces, self.seed, watchdog, self.curriculum)
        return Collector(envs, spaces, self.rollout_length, self.exploration, self.seed)


class EnvRunner:
    """Steps some of the run's environments. Given a store, it appends its rollouts there; otherwise it returns them."""

    def __init__(
        self, name: str, spec: EnvRunnerSpec, store: ChunkStore | None, make_watchdog: Callable[[float], Watchdog]
    ) -> None:
        self._name = name
        self._spec = spec
        self._watchdog = make_watchdog(spec.timeout) if spec.timeout else Watchdog()
        self._collector = spec.make_collector(self._watchdog)
        self._reaper = DescendantReaper()
        self._log_throttle = Throttle(LOG_SECONDS)
        self.connect(store)

    def __repr__(self) -> str:
        return self._name

    def prepare(self) -> None:
        """Import the environment now, so that training need not wait for that when this runner is given slots."""
        find_spec(self._spec.env.id)

    def connect(self, store: ChunkStore | None) -> None:
        self._writer = Writer(store, EXPERIENCE) if store else None

    def slots(self) -> list[int]:
        return self._collector.envs.slots

    def assign(self, first_episodes: dict[int, int], server: str | None) -> bool:
        """Take these slots, and return whether they act through the learner's inference server.

        `server` is its socket, which only the learner's own node has.
        """
        policy_spec = self._spec.policy_spec
        batched = BatchedInference(policy_spec, server) if server and Path(server).exists() else None
        self._collector.assign(first_episodes, batched or LocalInference(policy_spec))
        self._reaper.refresh()
        _log.info(f"Holding environments {self.slots()} of {self._spec.env.id}.")
        return batched is not None

    def sample(self, weights: Weights) -> SampleResult:
        result = self._collector.collect(weights)
        for fault in result.faults:
            _log.info(fault)
        if self._log_throttle.is_due():
            _log.info(f"Played {result.steps:,} steps with version {weights.version:,} of the weights.")
        if self._writer:
            started = perf_counter()
            self._writer.write(pack(result.rollouts.pop()))
            result.seconds["storing"] = perf_counter() - started
        return result

    def close(self) -> None:
        self._collector.close()
        self._watchdog.close()
        self._reaper.close()
