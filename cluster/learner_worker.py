"""`LearnerWorker`: what runs in the learner's actor. It builds the training loop, and serves the driver's calls."""

import logging
import math
from typing import NamedTuple

import numpy as np
import torch

from mentee.actors.inference.server import InferenceServer
from mentee.cluster.best_policy import PolicyCandidate
from mentee.cluster.env_runner import LOG_SECONDS
from mentee.cluster.loop import TrainingLoop
from mentee.cluster.progress import Progress, Report
from mentee.cluster.resources import Resources, policy_lag
from mentee.cluster.sampler import EnvRunnerGroup, Sampler
from mentee.cluster.spec import LearnerStart
from mentee.cluster.threads import ThreadGovernor
from mentee.core.errors import MenteeError
from mentee.core.nn.policy import PolicySpec
from mentee.core.seeds import Purpose, derive_seed
from mentee.core.settings import Config
from mentee.core.spaces import Arrays, Spaces
from mentee.core.system.devices import gpu_trouble, keep_freed_memory
from mentee.core.system.periodic import Throttle
from mentee.learner.algorithm import Context
from mentee.learner.algorithms import find_algorithm
from mentee.learner.learner import POLICY_PREFIX, Learner
from mentee.replay.buffer.buffer import ReplayBuffer
from mentee.replay.buffer.buffers import Buffers
from mentee.replay.buffer.readers import ExperienceReader, ExpertReader
from mentee.replay.store.base import ChunkStore
from mentee.replay.store.chunks import Chunk

_log = logging.getLogger(__name__)


class Snapshot(NamedTuple):
    """The learner's state, for a checkpoint."""

    progress: Progress
    state: Arrays
    new_chunks: list[Chunk]  # of experience, since the last snapshot
    best: PolicyCandidate | None  # since the last snapshot, judged by training episodes

    @property
    def policy(self) -> PolicyCandidate:
        """The newest policy, taken from the learner's state."""
        arrays = {
            name.removeprefix(POLICY_PREFIX): array
            for name, array in self.state.items()
            if name.startswith(POLICY_PREFIX)
        }
        return PolicyCandidate(arrays, self.progress.steps)


class LearnerWorker:
    """Holds the learner, the sampler and the replay buffers, and runs the training loop when the driver asks."""

    def __repr__(self) -> str:
        return "learner"

    def start(
        self,
        config: Config,
        policy_spec: PolicySpec,
        resources: Resources,
        store: ChunkStore | None,
        start: LearnerStart,
    ) -> str | None:
        """Build the training loop. If the learner had to fall back from the GPU to the CPU, return the reason.

        Ray may count a GPU that PyTorch cannot use. This is not the constructor, whose errors Ray would report as the
        actor's death.
        """
        trouble = gpu_trouble() if resources.device == "cuda" else None
        if trouble and config.learner.device == "cuda":
            raise MenteeError(f"learner.device=cuda, but on its node {trouble}. Set learner.device=cpu or auto.")
        if trouble:
            resources = resources.without_gpu(config.actors)
        progress = start.saved.progress if start.saved else Progress()
        seed = derive_seed(config.seed, Purpose.LEARNER, progress.steps)
        _configure_torch(resources.threads, seed)
        device = torch.device(resources.device)
        rng = np.random.default_rng(seed)

        buffers = _make_buffers(config, policy_spec.spaces, device, rng, store, start) if store else Buffers()
        learner = _make_learner(config, policy_spec, device, rng, buffers, start)
        server = InferenceServer(policy_spec, device, config.env.count) if resources.batched else None
        # A count of threads that the user gave is kept, however busy the machine is.
        threads = ThreadGovernor(1 if config.learner.threads else resources.threads)
        self._loop = TrainingLoop(learner, Sampler(config.env.count, server), buffers, progress, config, threads)
        self._config = config
        self._device = resources.device
        self._unsaved: list[Chunk] = []
        self._log_throttle = Throttle(LOG_SECONDS)
        return trouble

    def set_runners(self, runners: EnvRunnerGroup, actors: int) -> None:
        """Sample from these env runners from now on. `actors` is their number, or 0 in a run without Ray."""
        lag = policy_lag(self._config, actors, self._device)
        _log.info(f"Training on {self._device} with {actors} actors, and a policy lag of at most {lag}.")
        torch.backends.cudnn.deterministic = lag == 0
        self._loop.sampler.set_runners(runners, lag, self._loop.progress.next_episodes)

    def connect(self, store: ChunkStore) -> None:
        """Switch to a new store, which ends with `unsaved_chunks`. Drop the batches that went to the old one."""
        self._loop.buffers.connect(store)
        self._loop.sampler.drop_batches_in_flight()

    def train(self, seconds: float, paused: float, pause_at: int | None = None) -> Report:
        report = self._loop.run(seconds, paused, pause_at)
        if report.progress.steps and self._log_throttle.is_due():
            measures = ", ".join(f"{name} {value:.6g}" for name, value in report.measures.items())
            _log.info(f"{report.progress.steps:,} steps, {measures}")
        return report

    def unsaved_chunks(self) -> list[Chunk]:
        """Return the experience that has been read from the store since the last snapshot."""
        if experience := self._loop.buffers.experience:
            self._unsaved += experience.take_unsaved()
        return self._unsaved

    def snapshot(self) -> Snapshot:
        loop = self._loop
        snapshot = Snapshot(loop.progress, loop.learner.state(), self.unsaved_chunks(), loop.best.take())
        self._unsaved = []
        return snapshot

    def close(self) -> None:
        """End the worker's threads, and free its memory at once despite reference cycles within the algorithm."""
        self._loop.sampler.close()
        algorithm = self._loop.learner.algorithm
        algorithm.close()
        vars(algorithm).clear()
        vars(self).clear()


def _configure_torch(threads: int, seed: int) -> None:
    torch.set_num_threads(threads)
    torch.default_generator.manual_seed(seed)  # weights are drawn on the CPU
    # Adam's moments decay into denormal numbers, on which a CPU is many times slower.
    torch.set_flush_denormal(True)
    keep_freed_memory()


def _make_buffers(
    config: Config,
    spaces: Spaces,
    device: torch.device,
    rng: np.random.Generator,
    store: ChunkStore,
    start: LearnerStart,
) -> Buffers:
    buffers = Buffers()
    if config.expert.demos:
        buffer = ReplayBuffer(config.expert.cache, spaces, config.algo, device, rng, "expert.cache")
        buffers.expert = ExpertReader(store, buffer, start.expert_sizes, rng)
    if find_algorithm(config.algo.name).off_policy:
        buffer = ReplayBuffer(config.replay.capacity, spaces, config.algo, device, rng)
        buffers.experience = ExperienceReader(store, buffer)
        buffers.experience.refill(start.saved.replay_end if start.saved else 0)
    return buffers


def _make_learner(
    config: Config,
    policy_spec: PolicySpec,
    device: torch.device,
    rng: np.random.Generator,
    buffers: Buffers,
    start: LearnerStart,
) -> Learner:
    expert = buffers.expert.buffer if buffers.expert else None
    replay = buffers.experience.buffer if buffers.experience else None
    teacher = math.nan if start.teacher_score is None else start.teacher_score
    algorithm_class = find_algorithm(config.algo.name)
    algorithm = algorithm_class(Context.of(config, policy_spec, device, rng, expert, replay, teacher))
    algorithm.observe_demonstrations(buffers.expert.fill() if buffers.expert else [])
    learner = Learner(algorithm)
    if start.saved:
        learner.load_state(start.saved.state)
    elif start.pretrained:
        algorithm.load_pretrained(start.pretrained)
    return learner
