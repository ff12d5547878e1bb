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
from mentee.learner.algorithms import find_algorithm
from mentee.replay.store.chunks import Chunk, pack
from mentee.replay.store.spool import ChunkFile

# A cache holds at least this many chunks, so that it is a fair sample of a set that rotates through it.
_CHUNKS_PER_CACHE = 32
_LARGEST_CHUNK_BYTES = 16 * 2**20
_MOST_GAMES_PER_JOB = 16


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
    imitates_unrewarded: bool = True  # False once a run has begun to replay its demonstrations
    search_steps: int = 0
    set_sizes: dict[str, int] = field(default_factory=dict)  # how many files of each shared set have been read
    sources: list[str] = field(default_factory=list)  # that have been added
    _stats: list[_ChunkStats] = field(default_factory=list)

    @property
    def episodes(self) -> int:
        return sum(stats.episodes for stats in self._stats)

    @property
    def teacher(self) -> TeacherScore:
        """How the demonstrations themselves do. Their score is unknown if any of them lacks rewards."""
        score = sum(stats.reward for stats in self._stats) / (self.episodes or math.nan)
        return TeacherScore(None if math.isnan(score) else score, mean_of_known(stats.success for stats in self._stats))

    def for_additions(self) -> "DemoDataset":
        """An empty dataset, for what is added to a run that began with this one."""
        unrewarded = self.teacher.score is None
        return DemoDataset(self.config, self.spaces, imitates_unrewarded=unrewarded, set_sizes=self.set_sizes)

    def add_source(self, source: Source) -> None:
        name, path = source.name, Path(source.name)
        self.sources.append(name)
        if source.log:
            with naming_the_file(name):
                self._keep(self._play_log(source.log))
        elif name in GENERATORS:
            for _, played in generate(name, self.config, self.cells):
                self._keep(self._pack(self._cut(played), f"expert.demos: a game of {name}"))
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
            self._keep(self._pack(self.pieces(content)) if isinstance(content, Recording) else self._play_log(content))

    def add_new_files_of(self, source: str) -> None:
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
        if recording.declaration and not recording.env:
            check_declaration(recording.declaration, self.config.env, self.spaces)
        # An image in a file may be as large as the environment's own, or an Atari screen.
        shapes = [(image.native_shape or (*ATARI_SCREEN, 3), 4 if image.white else 1) for image in self.spaces.images]
        most = self._most_steps(sum(math.prod(shape) * size for shape, size in shapes))
        return recording.pieces(self.config.env, self.spaces, self.config.algo, most)

    def _most_steps(self, image_bytes: int) -> int:
        """In a chunk, where each step has images of this size."""
        step_bytes = image_bytes + 4 * self.spaces.vector_width
        return max(1, min(self.config.expert.cache // _CHUNKS_PER_CACHE, _LARGEST_CHUNK_BYTES // step_bytes))

    def _keep(self, packed: Iterable[_Packed]) -> None:
        new_stats = []

        def chunks() -> Iterator[Chunk]:
            for chunk, stats in packed:
                new_stats.append(stats)
                yield chunk

        self.chunks.extend(chunks())
        self._stats += new_stats

    def _play_log(self, log: ActionLog) -> Iterator[_Packed]:
        if problem := misfit(log, self.config.env):
            raise MenteeError(problem)
        pool = process_pool_for(self.config.env.id)
        numbered = list(enumerate(log.games, 1))
        size = min(_MOST_GAMES_PER_JOB, math.ceil(len(numbered) / pool.width))
        jobs = [partial(self._play_episodes, numbered[start : start + size]) for start in range(0, len(numbered), size)]
        for packed, trajectories in pool.run(jobs):
            yield from packed
            self.trajectories += trajectories
        self.search_steps += log.search_steps

    def _play_episodes(self, numbered: list[tuple[int, LoggedEpisode]]) -> tuple[list[_Packed], list[DemoTrajectory]]:
        """One job, which may run in another process."""
        packed: list[_Packed] = []
        trajectories = []
        for played in play_back(numbered, self.config.env, self.cells):
            packed += self._pack(self._cut(played))
            if played.trajectory:
                trajectories.append(played.trajectory)
        return packed, trajectories

    def _cut(self, played: PlayedEpisode) -> Iterator[Piece]:
        game, most = played.rollout, self._most_steps(sum(math.prod(image.shape) for image in self.spaces.images))
        game = replace(game, returns=learnt_returns(game.rewards, game.ended, self.config.algo))
        *earlier, last = game.cut([*range(most, game.steps, most), game.steps])
        yield from (Piece(piece, 0) for piece in earlier)
        yield Piece(last, 1, played.success)

    def _pack(self, pieces: Iterable[Piece], subject: str = "a game") -> Iterator[_Packed]:
        for rollout, episodes, success in pieces:
            for objection in self._objections(rollout):
                raise MenteeError(f"{subject} {objection}.")
            self._allow_what_was_played(rollout)
            yield pack(rollout), _ChunkStats(episodes, float(rollout.rewards.sum(dtype=np.float64)), success)

    def _allow_what_was_played(self, game: Rollout) -> None:
        """A person may press a masked button. Its probability of 0 would swamp every loss."""
        if MASK in game.observations and not isinstance(actions := self.spaces.actions, ContinuousActions):
            masks = game.observations[MASK][game.stack - 1 : -1, 0]
            for chosen in (game.actions, game.labels):
                if chosen is not None:
                    np.put_along_axis(masks, actions.columns(chosen[:, 0]), True, axis=1)

    def _objections(self, game: Rollout) -> Iterator[str]:
        expert = self.config.expert
        if np.isnan(game.rewards).any():
            if expert.advantage != "simple":
                yield "has no rewards; set expert.advantage=simple"
            replayed = find_algorithm(self.config.algo.name).off_policy and any(
                self.config.values_of("expert", "share")
            )
            if replayed and not (expert.release and self.imitates_unrewarded):
                yield "has no rewards, so it cannot be replayed; set expert.share=0 and expert.weight=1 to imitate it"
        elif expert.advantage == "reward" and game.returns is not None and game.returns.min() < 0:
            yield "has negative returns, with which expert.advantage=reward pushes away from the expert; use simple"


def load_dataset(
    config: Config,
    spaces: Spaces,
    sources: Iterable[Source] | None = None,
    to_train: bool = True,
    scratch: Path | None = None,
) -> DemoDataset:
    """Read and check every source, by default those of `expert.demos`. The chunks lie on disk, in `scratch` if given."""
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
