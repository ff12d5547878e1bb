"""`RunSpec`: all that a backend needs to train a run, and to rebuild any part of it that is lost."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from mentee.actors.curriculum.start_states import DemoTrajectory
from mentee.cluster.env_runner import EnvRunnerSpec
from mentee.cluster.progress import Progress
from mentee.cluster.supervisor import LOSSES
from mentee.core.messages import TeacherScore
from mentee.core.nn.policy import PolicySpec
from mentee.core.settings import Config
from mentee.core.spaces import Arrays
from mentee.core.system.devices import free_memory
from mentee.learner.algorithms import find_algorithm
from mentee.replay.store.base import EXPERIENCE, EXPERT, ChunkStore, Writer
from mentee.replay.store.chunks import Chunk
from mentee.replay.store.spool import ChunkFile


class SavedLearner(NamedTuple):
    """The learner's state, as read from a checkpoint."""

    progress: Progress
    state: Arrays
    replay_end: int  # the steps of the experience stream that the checkpoint holds


class Checkpoints(Protocol):
    """The checkpoints of a run, as recovery reads them."""

    def saved_learner(self) -> SavedLearner | None:
        """Return the learner of the latest checkpoint, or None before the first."""

    def replay_chunks(self) -> Iterator[Chunk]: ...


class LearnerStart(NamedTuple):
    """What a new learner starts from."""

    saved: SavedLearner | None
    pretrained: Arrays
    teacher_score: float | None
    expert_sizes: list[int]  # the steps in each chunk of demonstrations


@dataclass(frozen=True, kw_only=True)
class RunSpec:
    """A run's settings and inputs. It stays in the driver, which hands each role its own part."""

    name: str
    folder: os.PathLike[str]  # asked for its path at each use, since it may move
    config: Config
    policy_spec: PolicySpec
    checkpoints: Checkpoints
    announce: Callable[[str], None]  # shows the user a line
    redis_url: str | None  # `replay.url`, with its password
    pretrained: Arrays  # from `network.weights`, for as long as the run has no checkpoint
    demonstrations: ChunkFile  # grows when more are added to the live run
    trajectories: list[DemoTrajectory]  # for the curriculum
    teacher: TeacherScore
    demo_files: dict[str, str]  # the name of each file of demonstrations, by its digest

    @property
    def off_policy(self) -> bool:
        return find_algorithm(self.config.algo.name).off_policy

    @property
    def needs_store(self) -> bool:
        return self.off_policy or bool(self.demonstrations) or self.redis_url is not None

    @property
    def fits_in_redis(self) -> bool:
        """Whether a private Redis could hold all the demonstrations in memory."""
        return self.demonstrations.nbytes < free_memory() / 4

    def env_runner_spec(self) -> EnvRunnerSpec:
        return EnvRunnerSpec.of(self.config, self.policy_spec, self.trajectories)

    def learner_start(self) -> LearnerStart:
        saved = self.checkpoints.saved_learner()
        return LearnerStart(saved, self.pretrained, self.teacher.score, self.demonstrations.sizes)

    def fill_store(self, store: ChunkStore, unsaved: list[Chunk]) -> None:
        """Give a new store the demonstrations, the last checkpoint's replay, and what the learner has read since."""
        replay = [*self.checkpoints.replay_chunks(), *unsaved]
        start = replay[-1].end - sum(chunk.steps for chunk in replay) if replay else 0
        store.create(EXPERT)
        store.create(EXPERIENCE, self.config.replay.capacity, start)
        Writer(store, EXPERT).write_all(self.demonstrations)
        Writer(store, EXPERIENCE).write_all(replay)

    def add_demonstrations(self, chunks: ChunkFile, store: ChunkStore | None) -> None:
        """Add demonstrations to the live run: to this spec, and to the store if there is one."""
        self.demonstrations.extend(chunks)
        # If the store is lost now, `fill_store` gives them to the next one.
        with suppress(*LOSSES):
            if store:
                Writer(store, EXPERT).write_all(chunks)
