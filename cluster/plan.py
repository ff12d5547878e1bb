"""What a team is asked to train, and how that is laid out on the hardware."""

import math
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from mentee.actors.practice import Track
from mentee.cluster.recovery import LOSSES
from mentee.core.devices import free_memory, gpu_trouble, usable_cores, usable_gpus
from mentee.core.errors import MenteeError
from mentee.core.messages import Teacher
from mentee.core.networks import is_large
from mentee.core.policy import Blueprint
from mentee.core.settings import Config
from mentee.core.spaces import Arrays
from mentee.learner.algorithms import ALGORITHMS
from mentee.learner.checkpoint import Checkpoint, CheckpointFolder
from mentee.replay.chunks import Chunk
from mentee.replay.spool import Spool
from mentee.replay.store import EXPERIENCE, EXPERT, ChunkStore, Writer

_BYTES_PER_ACTOR = 250e6


class Beginning(NamedTuple):
    """What a learner starts from."""

    checkpoint: Checkpoint | None
    first_weights: Arrays
    teacher_score: float | None
    expert_sizes: list[int]  # the steps in each chunk of demonstrations


@dataclass(frozen=True)
class Plan:
    name: str
    folder: os.PathLike[str]  # it may move
    config: Config
    blueprint: Blueprint
    demonstrations: Spool  # it grows when more are added to the live run
    tracks: list[Track]
    checkpoints: CheckpointFolder
    announce: Callable[[str], None]
    first_weights: Arrays = field(default_factory=dict)  # from another run, for as long as this has no checkpoint
    teacher: Teacher = field(default_factory=Teacher)
    files: dict[str, str] = field(default_factory=dict)  # of demonstrations: the name of each, by its digest

    @property
    def off_policy(self) -> bool:
        return ALGORITHMS[self.config.algo.name].off_policy

    @property
    def needs_store(self) -> bool:
        return self.off_policy or bool(self.demonstrations) or self.config.replay.url is not None

    @property
    def fits_in_redis(self) -> bool:
        """A private one, which would hold all the demonstrations in memory."""
        return self.demonstrations.nbytes < free_memory() / 4

    def beginning(self) -> Beginning:
        checkpoint = self.checkpoints.load() if self.checkpoints.exists() else None
        return Beginning(checkpoint, self.first_weights, self.teacher.score, self.demonstrations.sizes)

    def stock(self, store: ChunkStore, unsaved: list[Chunk]) -> None:
        """Fill a store with the demonstrations, the last checkpoint's replay, and what the learner has read since."""
        replay = [*(Chunk(*stored) for stored in self.checkpoints.replay_chunks()), *unsaved]
        start = replay[-1].end - sum(chunk.steps for chunk in replay) if replay else 0
        store.create(EXPERT)
        store.create(EXPERIENCE, self.config.replay.capacity, start)
        Writer(store, EXPERT).write_all(self.demonstrations)
        Writer(store, EXPERIENCE).write(*replay)

    def add_demonstrations(self, chunks: Spool, store: ChunkStore | None) -> None:
        self.demonstrations.extend(chunks)
        # A store that is lost now is replaced by one that `stock` fills.
        with suppress(*LOSSES):
            if store:
                Writer(store, EXPERT).write_all(chunks)


class Layout(NamedTuple):
    device: str
    threads: int
    actors: int
    batched: bool  # whether the learner infers for the actors on its node


def lay_out(config: Config, blueprint: Blueprint, cores: int, gpus: int, shared_cores: bool = True) -> Layout:
    """Fill in what the config leaves to the hardware. `shared_cores`: whether the learner's cores are the actors'."""
    large = is_large(blueprint.spaces, blueprint.network)
    device = config.learner.device
    if device == "auto":
        device = "cuda" if gpus and large else "cpu"
    if device == "cuda" and not gpus:
        raise MenteeError(f"learner.device=cuda needs 1 GPU, and {gpu_trouble()}. Set learner.device=cpu or auto.")
    actors = config.actors.count
    if actors is None:
        # A learner on a GPU works while the actors do, and keeps a core for itself.
        actors = useful_actors(config.env.count, cores - (device == "cuda" or not shared_cores))
    taking_turns = not actors or (shared_cores and not policy_lag(config, actors, device))
    spare = cores if taking_turns else max(1, cores - actors)
    threads = config.learner.threads or (min(spare, 8) if large and device == "cpu" else 1)
    suits_batching = device == "cuda" and bool(blueprint.spaces.images) and actors > 0
    batched = suits_batching if config.actors.inference == "auto" else config.actors.inference == "batched"
    return Layout(device, threads, actors, batched)


def lay_out_here(plan: Plan) -> Layout:
    return lay_out(plan.config, plan.blueprint, usable_cores(), usable_gpus())


def useful_actors(slots: int, most: int) -> int:
    """Fewer actors than `most` do as well if the busiest would hold no more slots."""
    return math.ceil(slots / math.ceil(slots / max(1, most)))


def check_memory(new_actors: int) -> None:
    if (needed := new_actors * _BYTES_PER_ACTOR) > (free := free_memory()):
        raise MenteeError(
            f"Starting {new_actors} actors takes about {needed / 1e9:.0f} GB of memory, and this machine has "
            f"{free / 1e9:.0f} GB free. Ask for fewer actors, or use a cluster with --address."
        )


def policy_lag(config: Config, actors: int, device: str) -> int:
    """Unless it is set: lock-step on a CPU, pipelined on a GPU, and as much as it takes to keep extra actors busy."""
    lag, width = config.actors.lag, config.env.count
    if lag == 0 and actors > width:
        raise MenteeError(
            f"{actors} actors cannot share {width} environments in lock-step, where more environments would change "
            "the batch. Raise env.count, or allow actors.lag."
        )
    if lag is not None:
        return lag
    return math.ceil(actors / width) if actors > width else int(device == "cuda" and actors > 0)
