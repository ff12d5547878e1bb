"""`DemoDataset`: the one way in for demonstrations, from any source to chunks for the store."""

import math
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mentee.actors.curriculum.cells import CellMapper
from mentee.actors.curriculum.start_states import DemoTrajectory
from mentee.actors.process_pool import process_pool_for
from mentee.core.actions import ContinuousActions
from mentee.core.errors import MenteeError, nearest
from mentee.core.messages import TeacherScore, mean_of_known
from mentee.core.rollout import Rollout, learnt_returns
from mentee.core.settings import SET_PREFIX, Config
from mentee.core.spaces import MASK, Spaces
from mentee.demos.arrays.recording import ATARI_SCREEN, Piece, Recording
from mentee.demos.create.generate import Source
from mentee.demos.create.scripted import GENERATORS, generate
from mentee.demos.formats.reader import find_files, naming_the_file, read
from mentee.demos.logs.action_log import ActionLog, LoggedEpisode
from mentee.demos.logs.playback import PlayedEpisode, misfit, play_back
from mentee.demos.provenance import check_declaration
from mentee.learner.off_policy import are_off_policy
from mentee.replay.store.chunks import Chunk, pack
from mentee.replay.store.spool import ChunkFile

# The expert's replay buffer holds at least this many chunks, to be a fair sample of a set that rotates through it.
_CHUNKS_PER_BUFFER = 32
_LARGEST_CHUNK_BYTES = 16 * 2**20
# Each job starts an emulator, and holds its episodes in memory, compressed.
_MOST_EPISODES_PER_JOB = 64


class _ChunkStats(NamedTuple):
    episodes: int  # that end in the chunk
    reward: float  # NaN if it is not known
    success: bool | None


_Packed = tuple[Chunk, _ChunkStats]


@dataclass
class DemoDataset:
    """A run's demonstrations, as compressed chunks on disk and as the curriculum's trajectories.

    Only one episode, or one stretch of a file of arrays, is in memory at a time.
    """

    config: Config
    spaces: Spaces
    cells: CellMapper | None = None  # given if the curriculum needs trajectories
    chunks: ChunkFile = field(default_factory=ChunkFile)
    trajectories: list[DemoTrajectory] = field(default_factory=list)
    # Whether demonstrations without rewards may be added. They may not if the run began with rewarded ones.
    imitates_unrewarded: bool = True
    search_steps: int = 0
    set_sizes: dict[str, int] = field(default_factory=dict)  # how many files of each shared set have been read
    sources: list[str] = field(default_factory=list)  # that have been added
    _stats: list[_ChunkStats] = field(default_factory=list)

    @property
    def episodes(self) -> int:
        return sum(stats.episodes for stats in self._stats)

    @property
    def teacher(self) -> TeacherScore:
        """The demonstrations' own mean score and success rate. The score is unknown if any lacks rewards."""
        total_reward = sum(stats.reward for stats in self._stats)
        is_known = self.episodes > 0 and not math.isnan(total_reward)
        score = total_reward / self.episodes if is_known else None
        return TeacherScore(score, mean_of_known(stats.success for stats in self._stats))

    def for_additions(self) -> DemoDataset:
        """Return an empty dataset, for what is added to a run that began with this one."""
        unrewarded = self.teacher.score is None
        return DemoDataset(self.config, self.spaces, imitates_unrewarded=unrewarded, set_sizes=self.set_sizes)

    def add_source(self, source: Source) -> None:
        """Add one entry of `expert.demos`: a searched log, a generator, a shared set, or a file or folder."""
        name = source.name
        path = Path(name)
        self.sources.append(name)
        if source.log:
            with naming_the_file(name):
                self._keep(self._play_log(source.log))
        elif name in GENERATORS:
            for _, played in generate(name, self.config, self.cells):
                self._keep(self._pack(self._cut(played), f"expert.demos: an episode of {name}"))
                if played.trajectory:
                    self.trajectories.append(played.trajectory)
        elif name.startswith(SET_PREFIX):
            self.add_new_files_of(name)
            if not self.set_sizes.get(name):
                raise MenteeError(f"expert.demos: {name} is empty. Fill it with `mentee demos add {name} FILE`.")
        elif path.exists():
            for file in find_files(path):
                self.add_file(file)
        else:
            hint = nearest(path.name, [*GENERATORS, *(file.name for file in path.parent.glob("*"))])
            if "," in name or not hint:
                hint = " Write several as [first.npz,second.json], and none as []."
            raise MenteeError(f"expert.demos: there is no file, folder or generator {name}.{hint}")

    def add_file(self, file: Path, name: object = None) -> None:
        """Add all of a file's episodes or, if one does not fit, none. An error calls the file by `name`, if given."""
        with naming_the_file(name or file):
            content = read(file, self.config.env)
            if isinstance(content, Recording):
                self._keep(self._pack(self.pieces(content)))
            else:
                self._keep(self._play_log(content))

    def add_new_files_of(self, source: str) -> None:
        """Add the files of the shared set `source` that have not been read yet."""
        from mentee.replay.store.credentials import sign_in
        from mentee.replay.store.sets import SharedSet

        shared = SharedSet(sign_in(self.config.replay.url or ""), source)
        for index in range(self.set_sizes.get(source, 0), len(shared)):
            suffix, data = shared.file(index)
            self.set_sizes[source] = index + 1
            with tempfile.NamedTemporaryFile(suffix=suffix) as file:
                Path(file.name).write_bytes(data)
                self.add_file(Path(file.name), f"{source}, file {index + 1}")

    def pieces(self, recording: Recording) -> Iterator[Piece]:
        """Check a recording against the run's environment, and cut it into rollouts of a chunk's size."""
        if recording.declaration and not recording.env:
            check_declaration(recording.declaration, self.config.env, self.spaces)
        image_bytes = 0
        for image in self.spaces.images:
            # An image in a file may be as large as the environment's own, or an Atari screen.
            largest_shape = image.native_shape or (*ATARI_SCREEN, 3)
            bytes_per_number = 4 if image.white else 1
            image_bytes += math.prod(largest_shape) * bytes_per_number
        return recording.pieces(self.config.env, self.spaces, self.config.algo, self._steps_per_chunk(image_bytes))

    def _steps_per_chunk(self, image_bytes: int) -> int:
        """Return the most steps that a chunk may have, where each step has images of this size."""
        step_bytes = image_bytes + 4 * self.spaces.vector_width
        return max(1, min(self.config.expert.cache // _CHUNKS_PER_BUFFER, _LARGEST_CHUNK_BYTES // step_bytes))

    def _keep(self, packed: Iterable[_Packed]) -> None:
        """Store all these chunks or, if making one raises, none."""
        new_stats = []

        def chunks() -> Iterator[Chunk]:
            for chunk, stats in packed:
                new_stats.append(stats)
                yield chunk

        self.chunks.extend(chunks())
        self._stats += new_stats

    def _play_log(self, log: ActionLog) -> Iterator[_Packed]:
        """Play an action log's episodes in a pool of processes, and yield their chunks."""
        if problem := misfit(log, self.config.env):
            raise MenteeError(problem)
        pool = process_pool_for(self.config.env.id)
        numbered = list(enumerate(log.games, 1))
        rounds = math.ceil(len(numbered) / (pool.width * _MOST_EPISODES_PER_JOB))
        size = math.ceil(len(numbered) / (pool.width * rounds))
        jobs = [partial(self._play_episodes, numbered[start : start + size]) for start in range(0, len(numbered), size)]
        for packed, trajectories in pool.run(jobs):
            yield from packed
            self.trajectories += trajectories
        self.search_steps += log.search_steps

    def _play_episodes(self, numbered: list[tuple[int, LoggedEpisode]]) -> tuple[list[_Packed], list[DemoTrajectory]]:
        """Play and pack some of a log's episodes. This may run in another process."""
        packed: list[_Packed] = []
        trajectories = []
        for played in play_back(numbered, self.config.env, self.cells):
            packed += self._pack(self._cut(played))
            if played.trajectory:
                trajectories.append(played.trajectory)
        return packed, trajectories

    def _cut(self, played: PlayedEpisode) -> Iterator[Piece]:
        """Add returns to a played episode, and cut it into rollouts of a chunk's size."""
        max_steps = self._steps_per_chunk(sum(math.prod(image.shape) for image in self.spaces.images))
        rollout = played.rollout
        rollout = replace(rollout, returns=learnt_returns(rollout.rewards, rollout.ended, self.config.algo))
        *earlier, last = rollout.cut([*range(max_steps, rollout.steps, max_steps), rollout.steps])
        yield from (Piece(piece, 0) for piece in earlier)
        yield Piece(last, 1, played.success)

    def _pack(self, pieces: Iterable[Piece], subject: str = "an episode") -> Iterator[_Packed]:
        """Check and compress each piece. An error calls the piece `subject`."""
        for rollout, episodes, success in pieces:
            if objection := self._objection(rollout):
                raise MenteeError(f"{subject} {objection}.")
            self._unmask_played_actions(rollout)
            yield pack(rollout), _ChunkStats(episodes, float(rollout.rewards.sum(dtype=np.float64)), success)

    def _unmask_played_actions(self, rollout: Rollout) -> None:
        """Allow each played action in its mask.

        A person may press a masked button, whose probability of 0 would swamp every loss.
        """
        actions = self.spaces.actions
        if MASK in rollout.observations and not isinstance(actions, ContinuousActions):
            masks = rollout.observations[MASK][rollout.stack - 1 : -1, 0]
            for chosen in (rollout.actions, rollout.labels):
                if chosen is not None:
                    np.put_along_axis(masks, actions.columns(chosen[:, 0]), True, axis=1)

    def _objection(self, rollout: Rollout) -> str | None:
        """Return why the run's settings cannot learn from this rollout, or None if they can."""
        expert = self.config.expert
        if np.isnan(rollout.rewards).any():
            if expert.advantage != "simple":
                return "has no rewards; set expert.advantage=simple"
            replayed = are_off_policy(self.config.algo) and any(self.config.values_of("expert", "share"))
            if replayed and not (expert.release and self.imitates_unrewarded):
                return "has no rewards, so it cannot be replayed; set expert.share=0 and expert.weight=1 to imitate it"
        elif expert.advantage == "reward" and rollout.returns is not None and rollout.returns.min() < 0:
            return "has negative returns, with which expert.advantage=reward pushes away from the expert; use simple"
        return None


def load_dataset(
    config: Config,
    spaces: Spaces,
    sources: Iterable[Source] | None = None,
    to_train: bool = True,
    scratch: Path | None = None,
) -> DemoDataset:
    """Read and check every source, by default those of `expert.demos`. Chunks lie on disk, in `scratch` if given."""
    has_curriculum = to_train and bool(config.expert.starts or config.expert.progress)
    dataset = DemoDataset(config, spaces, CellMapper(config.map) if has_curriculum else None, ChunkFile(scratch))
    for source in sources or map(Source, config.expert.demos):
        dataset.add_source(source)
    if config.expert.cloning and not dataset.chunks:
        raise MenteeError("expert.cloning needs demonstrations. Give them in expert.demos, or set it to 0.")
    if has_curriculum and not dataset.trajectories:
        raise MenteeError(
            "expert.starts and expert.progress need an action log or a generator in expert.demos, "
            "since observations alone cannot be played again. Add one, or set both to 0."
        )
    return dataset
