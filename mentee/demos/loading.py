"""Turns a run's sources of demonstrations into chunks for the store, and tracks for practice."""

import math
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mentee.actors.forks import forks_for
from mentee.actors.generators import GENERATORS, generate
from mentee.actors.playback import Rendered, misfit, render
from mentee.actors.practice import Track, survey
from mentee.core.action_log import ActionLog, LoggedGame
from mentee.core.actions import ContinuousActions
from mentee.core.errors import MenteeError, nearest
from mentee.core.messages import Teacher, mean_of_known
from mentee.core.rollout import Rollout, learnt_returns
from mentee.core.settings import SET_PREFIX, Config
from mentee.core.spaces import MASK, Spaces
from mentee.demos.provenance import check_declaration
from mentee.demos.reading import read
from mentee.learner.algorithms import ALGORITHMS
from mentee.replay.chunks import Chunk, pack
from mentee.replay.files import blaming, find_files
from mentee.replay.recordings import ATARI_SCREEN, Piece, Recording
from mentee.replay.spool import Spool

Numbered = list[tuple[int, LoggedGame]]

# A cache holds at least this many chunks, so that it is a fair sample of a set that rotates through it.
_CHUNKS_PER_CACHE = 32
_LARGEST_CHUNK_BYTES = 16 * 2**20
_MOST_GAMES_PER_JOB = 16


class _Tally(NamedTuple):
    """Of one chunk."""

    episodes: int
    reward: float  # NaN if it is not known
    success: bool | None


_Packed = tuple[Chunk, _Tally]


@dataclass
class Demonstrations:
    """Only one game, or one stretch of a file of arrays, is in memory at a time."""

    config: Config
    spaces: Spaces
    surveying: bool = False  # whether practice needs tracks
    chunks: Spool = field(default_factory=Spool)
    tracks: list[Track] = field(default_factory=list)
    imitates_unrewarded: bool = True  # False once a run has begun to replay its demonstrations
    search_steps: int = 0
    set_sizes: dict[str, int] = field(default_factory=dict)  # the files of each set that have been read
    _tallies: list[_Tally] = field(default_factory=list)

    @property
    def episodes(self) -> int:
        return sum(tally.episodes for tally in self._tallies)

    @property
    def teacher(self) -> Teacher:
        """Its score is unknown if any game lacks rewards."""
        score = sum(tally.reward for tally in self._tallies) / (self.episodes or math.nan)
        return Teacher(None if math.isnan(score) else score, mean_of_known(tally.success for tally in self._tallies))

    def for_additions(self) -> "Demonstrations":
        """An empty set, for what is added to a run that began with this one."""
        unrewarded = self.teacher.score is None
        return Demonstrations(self.config, self.spaces, imitates_unrewarded=unrewarded, set_sizes=self.set_sizes)

    def add_source(self, source: str) -> None:
        path = Path(source)
        if source in GENERATORS:
            games = []
            for game in generate(source, self.config):
                self._keep(self._packed(self._cut(game.rendered), f"expert.demos: a game of {source}"))
                games.append(game.logged)
            self.tracks += self._surveyed(list(enumerate(games, 1)))
        elif source.startswith(SET_PREFIX):
            self.add_new_files_of(source)
            if not self.set_sizes.get(source):
                raise MenteeError(f"expert.demos: {source} is empty. Fill it with `mentee demos add {source} FILE`.")
        elif path.exists():
            for file in find_files(path):
                self.add_file(file)
        else:
            hint = nearest(path.name, [*GENERATORS, *(file.name for file in path.parent.glob("*"))])
            if "," in source or not hint:
                hint = " Write several as [first.npz,second.json], and none as []."
            raise MenteeError(f"expert.demos: there is no file, folder or generator {source}.{hint}")

    def add_file(self, file: Path, name: object = None) -> None:
        """All of its games, or none."""
        with blaming(name or file):
            content = read(file, self.config.env)
            self._keep(self._packed(self.pieces(content)) if isinstance(content, Recording) else self._play(content))

    def add_new_files_of(self, source: str) -> None:
        from mentee.replay.sets import SharedSet

        shared = SharedSet(self.config.replay.url or "", source)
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
        tallies = []

        def chunks() -> Iterator[Chunk]:
            for chunk, tally in packed:
                tallies.append(tally)
                yield chunk

        self.chunks.extend(chunks())
        self._tallies += tallies

    def _play(self, log: ActionLog) -> Iterator[_Packed]:
        if problem := misfit(log, self.config.env):
            raise MenteeError(problem)
        games, pool = list(enumerate(log.games, 1)), forks_for(self.config.env.id)
        size = min(_MOST_GAMES_PER_JOB, -(-len(games) // pool.width))
        for packed, tracks in pool.run(
            [partial(self._job, games[at : at + size]) for at in range(0, len(games), size)]
        ):
            yield from packed
            self.tracks += tracks
        self.search_steps += log.search_steps

    def _job(self, games: Numbered) -> tuple[list[_Packed], list[Track]]:
        pieces = (piece for game in render(games, self.config.env) for piece in self._cut(game))
        return list(self._packed(pieces)), self._surveyed(games)

    def _surveyed(self, games: Numbered) -> list[Track]:
        return list(survey(self.config, games)) if self.surveying else []

    def _cut(self, rendered: Rendered) -> Iterator[Piece]:
        game, most = rendered.rollout, self._most_steps(sum(math.prod(image.shape) for image in self.spaces.images))
        game = replace(game, returns=learnt_returns(game.rewards, game.ended, self.config.algo))
        *earlier, last = game.cut([*range(most, game.steps, most), game.steps])
        yield from (Piece(piece, 0) for piece in earlier)
        yield Piece(last, 1, rendered.success)

    def _packed(self, pieces: Iterable[Piece], subject: str = "a game") -> Iterator[_Packed]:
        for rollout, episodes, success in pieces:
            for objection in self._objections(rollout):
                raise MenteeError(f"{subject} {objection}.")
            self._allow_what_was_played(rollout)
            yield pack(rollout), _Tally(episodes, float(rollout.rewards.sum(dtype=np.float64)), success)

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
            replayed = ALGORITHMS[self.config.algo.name].off_policy and any(self.config.values_of("expert", "share"))
            if replayed and not (expert.release and self.imitates_unrewarded):
                yield "has no rewards, so it cannot be replayed; set expert.share=0 and expert.weight=1 to imitate it"
        elif expert.advantage == "reward" and game.returns is not None and game.returns.min() < 0:
            yield "has negative returns, with which expert.advantage=reward pushes away from the expert; use simple"


def load_demonstrations(
    config: Config, spaces: Spaces, added: Iterable[Path] = (), to_train: bool = True, scratch: Path | None = None
) -> Demonstrations:
    """Those of the config, and then the files that `demos add` gave the run. `scratch` is a folder on a disk."""
    surveying = to_train and bool(config.expert.starts or config.expert.progress)
    demonstrations = Demonstrations(config, spaces, surveying, Spool(scratch))
    for source in [*config.expert.demos, *map(str, added)]:
        demonstrations.add_source(source)
    if config.expert.cloning and not demonstrations.chunks:
        raise MenteeError("expert.cloning needs demonstrations. Give them in expert.demos, or set it to 0.")
    if demonstrations.surveying and not demonstrations.tracks:
        raise MenteeError(
            "expert.starts and expert.progress need an action log or a generator in expert.demos, "
            "since observations alone cannot be played again. Add one, or set both to 0."
        )
    return demonstrations
