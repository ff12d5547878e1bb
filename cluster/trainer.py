"""What runs in the learner actor: an algorithm, fed by the pipeline and by caches of the store."""

import math
from time import perf_counter
from typing import Any, NamedTuple, cast

import numpy as np
import torch

from mentee.actors.batched_inference import InferenceServer
from mentee.cluster import logbook
from mentee.cluster.pipeline import Crew, Pipeline
from mentee.cluster.plan import Beginning, Layout, policy_lag
from mentee.core.devices import gpu_trouble, keep_freed_memory
from mentee.core.errors import MenteeError
from mentee.core.messages import Harvest, Weights
from mentee.core.policy import Blueprint
from mentee.core.seeds import Purpose, derive_seed
from mentee.core.settings import Config
from mentee.core.spaces import Arrays
from mentee.learner.algorithm import Context
from mentee.learner.algorithms import ALGORITHMS
from mentee.learner.best_policy import Candidate
from mentee.learner.checkpoint import POLICY
from mentee.learner.learner import Learner
from mentee.learner.progress import Progress, Report
from mentee.replay.cache import ReplayCache
from mentee.replay.chunks import Chunk
from mentee.replay.store import ChunkStore
from mentee.replay.tails import ExperienceTail, ExpertTail


class Snapshot(NamedTuple):
    progress: Progress
    state: Arrays
    new_chunks: list[Chunk]
    best: Candidate | None  # since the last snapshot, by its training episodes

    @property
    def policy(self) -> Candidate:
        arrays = {name.removeprefix(POLICY): array for name, array in self.state.items() if name.startswith(POLICY)}
        return Candidate(arrays, self.progress.steps)


class _Switch:
    """Stands for whichever store is the run's now, so that the caches outlive a lost one."""

    def __init__(self, store: ChunkStore | None) -> None:
        self.store = store

    def __getattr__(self, name: str) -> Any:
        return getattr(self.store, name)


class Trainer:
    def __repr__(self) -> str:
        return "learner"

    def start(
        self, config: Config, blueprint: Blueprint, layout: Layout, store: ChunkStore | None, beginning: Beginning
    ) -> str | None:
        """Gives the reason, if it must do without the GPU. Ray counts GPUs that PyTorch cannot use.

        This is not the constructor, whose errors Ray would report as an actor's death.
        """
        if trouble := gpu_trouble() if layout.device == "cuda" else None:
            if config.learner.device == "cuda":
                raise MenteeError(f"learner.device=cuda, but on its node {trouble}. Set learner.device=cpu or auto.")
            layout = layout._replace(device="cpu", batched=config.actors.inference == "batched")
        checkpoint, first_weights, teacher_score, expert_sizes = beginning
        self._config, self._device, spaces = config, layout.device, blueprint.spaces
        progress = checkpoint.manifest.progress if checkpoint else Progress()
        seed = derive_seed(config.seed, Purpose.LEARNER, progress.steps)
        device, rng = torch.device(layout.device), np.random.default_rng(seed)
        _configure_torch(layout.threads, seed)
        algorithm_class = ALGORITHMS[config.algo.name]
        self._expert = self._experience = None
        self._switch = _Switch(store)
        self._unsaved: list[Chunk] = []
        store = store and cast(ChunkStore, self._switch)
        if store and config.expert.demos:
            cache = ReplayCache(config.expert.cache, spaces, config.algo, device, rng, "expert.cache")
            self._expert = ExpertTail(store, cache, expert_sizes, rng)
        if store and algorithm_class.off_policy:
            self._experience = ExperienceTail(
                store, ReplayCache(config.replay.capacity, spaces, config.algo, device, rng)
            )
            self._experience.refill(max(checkpoint.manifest.replay_ends, default=0) if checkpoint else 0)
        expert, replay = [tail.cache if tail else None for tail in (self._expert, self._experience)]
        teacher = math.nan if teacher_score is None else teacher_score
        algorithm = algorithm_class(Context(config, spaces, device, rng, expert, replay, teacher))
        algorithm.observe_demonstrations(self._expert.fill() if self._expert else [])
        if checkpoint:
            _restore(algorithm, checkpoint.state)
        elif first_weights:
            algorithm.adopt(first_weights)
        self._server = InferenceServer(blueprint, device, config.env.count) if layout.batched else None
        self._pipeline = Pipeline(config.env.count)
        self._learner = Learner(algorithm, self, progress)
        return trouble

    def deal(self, crew: Crew, actors: int) -> None:
        lag = policy_lag(self._config, actors, self._device)
        logbook.note(f"Training on {self._device} with {actors} actors, and a policy lag of at most {lag}.")
        torch.backends.cudnn.deterministic = lag == 0
        self._pipeline.deal(
            crew, lag, self._learner.progress.next_episodes, self._server.address if self._server else None
        )

    def connect(self, store: ChunkStore) -> None:
        """Go on from a new store, which ends with `unsaved_chunks`. Batches in flight went to the old one."""
        self._switch.store = store
        self._pipeline.give_up_batches()

    def unsaved_chunks(self) -> list[Chunk]:
        self._unsaved += self._experience.hand_over_unsaved() if self._experience else []
        return self._unsaved

    def advance(self, seconds: float) -> Report:
        report = self._learner.advance(seconds)
        for name, tail in (("expert_steps", self._expert), ("replay_steps", self._experience)):
            if tail:
                report.measures[name] = tail.cache.steps
        if report.progress.steps and logbook.is_due():
            measures = ", ".join(f"{name} {value:.6g}" for name, value in report.measures.items())
            logbook.note(f"{report.progress.steps:,} steps, {measures}")
        return report

    def snapshot(self) -> Snapshot:
        learner = self._learner
        snapshot = Snapshot(learner.progress, learner.state(), self.unsaved_chunks(), learner.best.take())
        self._unsaved = []
        return snapshot

    def take(self, weights: Weights) -> Harvest:
        if self._server:
            self._server.load(weights)
        harvest = self._pipeline.take(weights)
        started = perf_counter()
        if self._expert:
            self._expert.take_additions()
        if self._experience:
            harvest.rollouts = self._experience.pull()
        harvest.seconds["transfer"] += perf_counter() - started
        return harvest

    def rotate_demonstrations(self) -> None:
        if self._expert:
            self._expert.rotate()

    def close(self) -> None:
        """Its threads end, and its memory is free at once, although its parts refer to each other."""
        if self._server:
            self._server.close()
        self._learner.algorithm.close()
        for holder in (self._learner.algorithm, self):
            vars(holder).clear()


def _configure_torch(threads: int, seed: int) -> None:
    torch.set_num_threads(threads)
    torch.default_generator.manual_seed(seed)  # weights are drawn on the CPU
    # Adam's moments decay into denormal numbers, on which a CPU is many times slower.
    torch.set_flush_denormal(True)
    keep_freed_memory()


def _is_optional(name: str) -> bool:
    """A run may gain or lose its demonstrations when it resumes, and an earlier release kept no largest reward."""
    return name.startswith(("release.", "shape_rewards.largest"))


def _restore(algorithm: torch.nn.Module, state: Arrays) -> None:
    saved = {name: torch.from_numpy(array.copy()) for name, array in state.items()}
    optional = {name: saved.get(name, fresh) for name, fresh in algorithm.state_dict().items() if _is_optional(name)}
    try:
        algorithm.load_state_dict({name: tensor for name, tensor in saved.items() if not _is_optional(name)} | optional)
    except RuntimeError as error:
        detail = str(error).splitlines()[1].strip()[:200]
        raise MenteeError(f"The checkpoint does not fit these settings. Resume without them. ({detail})") from None
