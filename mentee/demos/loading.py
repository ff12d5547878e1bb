"""Turns a run's sources of demonstrations into chunks for the store, and tracks for practice."""

import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mentee.actors.forks import forks_for
from mentee.actors.generators import GENERATORS, generate
from mentee.actors.playback import Rendered, misfit, render
from mentee.actors.practice import Track, survey
from mentee.core.action_log import LoggedGame
from mentee.core.actions import ContinuousActions
from mentee.core.errors import MenteeError, nearest
from mentee.core.messages import Teacher, mean_of_known
from mentee.core.rollout import Rollout, returns_to_go
from mentee.core.settings import SET_PREFIX, Config
from mentee.core.spaces import MASK, Spaces
from mentee.demos.reading import read
from mentee.learner.algorithms import ALGORITHMS
from mentee.replay.chunks import Chunk, pack
from mentee.replay.files import blaming, find_files
from mentee.replay.recordings import Recording

Numbered = list[tuple[int, LoggedGame]]


class _Packed(NamedTuple):
    chunk: Chunk
    score: float | None
    success: bool | None


@dataclass
class Demonstrations:
    """One chunk for each game. Only one game at a time is held uncompressed."""

    config: Config
    spaces: Spaces
    surveying: bool = False  # whether practice needs tracks
    games: list[_Packed] = field(default_factory=list)
    tracks: list[Track] = field(default_factory=list)
    imitates_unrewarded: bool = True  # False once a run has begun to replay its demonstrations
    search_steps: int = 0
    set_sizes: dict[str, int] = field(default_factory=dict)  # the files of each set that have been read

    @property
    def chunks(self) -> list[Chunk]:
        return [game.chunk for game in self.games]

    @property
    def teacher(self) -> Teacher:
        """Its score is unknown if any game lacks rewards."""
        scores = [game.score for game in self.games]
        score = None if None in scores else mean_of_known(scores)
        return Teacher(score, mean_of_known(game.success for game in self.games))

    def for_additions(self) -> "Demonstrations":
        """An empty set, for what is added to a run that began with this one."""
        unrewarded = self.teacher.score is None
        return Demonstrations(self.config, self.spaces, imitates_unrewarded=unrewarded, set_sizes=self.set_sizes)

    def add_source(self, source: str) -> None:
        path = Path(source)
        if source in GENERATORS:
            games = []
            for game in generate(source, self.config, self._corrected):
                self.games += self._packed([game.rendered], f"expert.demos: a game of {source}")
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
        env = self.config.env
        with blaming(name or file):
            content = read(file, env)
            if isinstance(content, Recording):
                self.games += self._packed(Rendered(game, None) for game in content.rollouts(env, self.spaces))
                return
            if problem := misfit(content, env):
                raise MenteeError(problem)
            games, pool = list(enumerate(content.games, 1)), forks_for(env.id)
            size = -(-len(games) // pool.width)
            jobs = [partial(self._played, games[start : start + size]) for start in range(0, len(games), size)]
            for packed, tracks in list(pool.run(jobs)):
                self.games += packed
                self.tracks += tracks
            self.search_steps += content.search_steps

    def add_new_files_of(self, source: str) -> None:
        from mentee.replay.sets import SharedSet

        shared = SharedSet(self.config.replay.url or "", source)
        for index in range(self.set_sizes.get(source, 0), len(shared)):
            suffix, data = shared.file(index)
            self.set_sizes[source] = index + 1
            with tempfile.NamedTemporaryFile(suffix=suffix) as file:
                Path(file.name).write_bytes(data)
                self.add_file(Path(file.name), f"{source}, file {index + 1}")

    @property
    def _corrected(self) -> bool:
        return not ALGORITHMS[self.config.algo.name].off_policy

    def _played(self, games: Numbered) -> tuple[list[_Packed], list[Track]]:
        return self._packed(render(games, self.config.env, self._corrected)), self._surveyed(games)

    def _surveyed(self, games: Numbered) -> list[Track]:
        return list(survey(self.config, games)) if self.surveying else []

    def _packed(self, games: Iterable[Rendered], subject: str = "a game") -> list[_Packed]:
        packed = []
        for game, success in games:
            for objection in self._objections(game):
                raise MenteeError(f"{subject} {objection}.")
            self._allow_what_was_played(game)
            score = float(game.rewards.sum(dtype=np.float64))
            packed.append(_Packed(pack(game), None if np.isnan(score) else score, success))
        return packed

    def _allow_what_was_played(self, game: Rollout) -> None:
        """A person may press a masked button. Its probability of 0 would swamp every loss."""
        if MASK in game.observations and not isinstance(actions := self.spaces.actions, ContinuousActions):
            masks = game.observations[MASK][game.stack - 1 : -1, 0]
            np.put_along_axis(masks, actions.columns(game.actions[:, 0]), True, axis=1)

    def _objections(self, game: Rollout) -> Iterator[str]:
        expert, gamma = self.config.expert, self.config.algo.gamma
        if game.steps > expert.cache // 2:
            yield f"has {game.steps:,} steps; raise expert.cache to twice that"
        if np.isnan(game.rewards).any():
            if expert.advantage != "simple":
                yield "has no rewards; set expert.advantage=simple"
            replayed = not self._corrected and any(self.config.values_of("expert", "share"))
            if replayed and not (expert.release and self.imitates_unrewarded):
                yield "has no rewards, so it cannot be replayed; set expert.share=0 and expert.weight=1 to imitate it"
        elif expert.advantage == "reward" and returns_to_go(game.rewards, game.ended, gamma).min() < 0:
            yield "has negative returns, with which expert.advantage=reward pushes away from the expert; use simple"


def load_demonstrations(
    config: Config, spaces: Spaces, added: Iterable[Path] = (), to_train: bool = True
) -> Demonstrations:
    """Those of the config, and then the files that `demos add` gave the run."""
    demonstrations = Demonstrations(config, spaces, to_train and bool(config.expert.starts or config.expert.progress))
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
