"""Gets more from action logs: episodes that start from their states, and a reward for progress along them."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from mentee.actors.catalogue import is_built_in, make_unlimited
from mentee.actors.emulator import Emulator, Step
from mentee.actors.places import DEAD, SCORE, UNSAFE, Map
from mentee.actors.playback import checked_steps, played_actions
from mentee.actors.tape import Moment
from mentee.core.action_log import LoggedGame
from mentee.core.settings import Config
from mentee.core.spaces import Arrays

_START_SPACING, _MOST_STARTS = 16, 2000  # in one game
# Far enough for the agent to leave out a demonstration's needless round trips. One step is paid for a few at most.
_LOOK_AHEAD, _LARGEST_GAIN = 256, 16
# Without progress, practice ends after this many steps: enough to wait for a timed obstacle.
_PATIENCE = 64
# Starts share their record of failures within the same one of this many parts of their games and, with a map, within
# a cell this many times `map.within` wide.
_CELL_WIDTH, _PARTS = 12, 10
_FORGETTING = 0.2
# Added to each failure rate, so that what has been mastered is not forgotten.
_LEAST_SHARE = 0.05
# A start counts half where a whole game would have failed this often on its way there.
_FAILURES_SURVIVED = 5


class Start(NamedTuple):
    position: int  # steps into its game, once `action` has been played
    moment: Moment
    action: Any  # a restored emulator shows nothing until it has taken a step


class Track(NamedTuple):
    """One demonstration, as practice needs it."""

    places: np.ndarray  # before each step, and after the last
    starts: list[Start]
    failed: bool  # whether the environment says so or, if it does not say, the game scored 0 or ran out of time


def survey(config: Config, games: Sequence[tuple[int, LoggedGame]]) -> Iterator[Track]:
    with make_unlimited(config.env) as emulator:
        for number, game in games:
            yield _track(emulator, Map(config.map), game, number)


def _track(emulator: Emulator, world: Map, game: LoggedGame, number: int) -> Track:
    origin, actions = game.origin, played_actions(emulator.spaces.actions, game)
    emulator.reset(game.seed, origin)
    history = np.array(actions)
    spacing = max(1, min(_START_SPACING, len(actions) // _PARTS), len(actions) // _MOST_STARTS)
    score, places, starts = 0.0, [world.place(emulator, 0)], []
    moment = Moment(game.seed, history[:0], score, emulator.save(), origin)
    for position, step in enumerate(checked_steps(emulator, game, number), 1):
        score += step.reward
        places.append(place := world.place(emulator, score))
        over = step.terminated or position == len(actions) or (step.truncated and game.score is not None)
        due = (position - 1) % spacing == 0 and position >= game.lead_in
        if due and not (over or place[DEAD] or place[UNSAFE] or emulator.success):
            starts.append(Start(position, moment, actions[position - 1]))
        if position % spacing == 0:
            moment = Moment(game.seed, history[:position], score, emulator.save(), origin)
    failed = (score == 0 or step.truncated) if emulator.success is None else not emulator.success
    if starts and not _restores_truly(emulator, starts[len(starts) // 2], actions):
        starts = [start._replace(moment=start.moment._replace(snapshot=None)) for start in starts]
    return Track(np.array(places), starts, failed)


def _restores_truly(emulator: Emulator, start: Start, actions: Any) -> bool:
    """Whether a saved state leads where playing up to it does. A wrapper may keep state that is not saved."""
    if start.moment.snapshot is None or is_built_in(emulator.settings.id):
        return True
    outcomes = []
    for moment in (start.moment, start.moment._replace(snapshot=None)):
        moment.enter(emulator)
        # Two steps, since an observation may hold the one before it.
        *_, step = map(emulator.step, actions[start.position - 1 : start.position + 1])
        outcomes.append(np.hstack([step.reward, *(part.ravel() for part in step.observation.values())]))
    return np.allclose(outcomes[0], outcomes[1], rtol=1e-3, atol=1e-3)


class Coach:
    """Begins the episodes of one actor's slots. Practice starts most often where it has lately failed.

    With a map it favours those of them that a whole game would reach, since mastering a later place gains no point yet.
    """

    def __init__(self, config: Config, tracks: Sequence[Track]) -> None:
        self.settings, self.map = config.expert, Map(config.map) if config.map else None
        self._tracks = tracks
        groups = defaultdict(list)
        for track in tracks:
            for start in track.starts:
                place, part = track.places[start.position], _PARTS * start.position // len(track.places)
                cell = self.map.cell(place, _CELL_WIDTH * (config.map.within or 0.1)) if self.map else ()
                groups[part, cell].append((track, start))
        self._groups = sorted(groups.values(), key=lambda group: np.mean([start.position for _, start in group]))
        sizes = np.array([len(group) for group in self._groups])
        # How many stretches of one game each group stands for.
        self._stretches = sizes / sizes.sum() * np.mean([len(track.places) for track in tracks]) / config.expert.stretch
        self._failure_rates = np.ones(len(groups))
        self._results: list[bool] = []
        self._replayed_steps = 0

    def begin(self, emulator: Emulator, slot: int, seed: int) -> tuple[Arrays, "Attempt"]:
        rng, share = np.random.default_rng(seed), self.settings.starts
        # Spread evenly over the slots, and so over the actors. Slot 0 always plays whole games.
        if not self._groups or math.floor((slot + 1) * share) == math.floor(slot * share):
            return emulator.reset(seed), Attempt(self, emulator, self._tracks[int(rng.integers(len(self._tracks)))])
        weights = self._failure_rates + _LEAST_SHARE
        if self.map:
            weights /= 1 + (np.cumsum(self._failure_rates * self._stretches) / _FAILURES_SURVIVED) ** 2
        group = int(rng.choice(len(weights), p=weights / weights.sum()))
        track, start = self._groups[group][rng.integers(len(self._groups[group]))]
        start.moment.enter(emulator, seed)
        step = emulator.step(start.action)
        self._replayed_steps += start.moment.cost + 1
        return step.observation, Attempt(self, emulator, track, start.position, start.moment.score + step.reward, group)

    def note(self, group: int, passed: bool) -> None:
        self._failure_rates[group] += _FORGETTING * ((not passed) - self._failure_rates[group])
        self._results.append(passed)

    def take_results(self) -> list[bool]:
        results, self._results = self._results, []
        return results

    def take_replayed_steps(self) -> int:
        """Those played to reach starts. They count among the run's steps, although nothing learns from them."""
        steps, self._replayed_steps = self._replayed_steps, 0
        return steps


class Attempt:
    """One episode beside one demonstration."""

    def __init__(
        self,
        coach: Coach,
        emulator: Emulator,
        track: Track,
        position: int = 0,
        score: float = 0,
        group: int | None = None,
    ) -> None:
        self._coach, self._emulator, self._places, self._group = coach, emulator, track.places, group
        self._position, self._score, self._idle = position, score, 0
        self._teacher_failed = track.failed
        self._finish = min(position + coach.settings.stretch, len(track.places) - 1)

    @property
    def is_practice(self) -> bool:
        return self._group is not None

    def judge(self, step: Step) -> Step:
        """The step as it is learnt from: with any reward for progress, and with the end of a practice episode."""
        if not self.is_practice and not self._coach.settings.progress:
            return step
        self._score += step.reward
        self._idle += 1
        world = self._coach.map
        step, passed, stalled = self._by_place(step, world) if world else self._by_score(step)
        if self._group is None:
            return step
        terminated = step.terminated or step.life_lost
        if terminated or step.truncated or passed or stalled:
            self._coach.note(self._group, passed)
            return step._replace(terminated=terminated, truncated=not terminated)
        return step

    def _by_place(self, step: Step, world: Map) -> tuple[Step, bool, bool]:
        place = world.place(self._emulator, self._score)
        reached = world.matches(self._places[self._position : self._position + _LOOK_AHEAD + 1], place)
        if gain := int(reached[-1]) if len(reached) else 0:
            self._position, self._idle = self._position + gain, 0
        # A demonstration may die on purpose, as a short cut.
        died = bool(self.is_practice and place[DEAD] and not len(reached))
        # Were straying only a cut, it would be worth whatever the critic imagines of states that it hardly knows.
        stalled = self.is_practice and self._idle >= _PATIENCE
        reward = step.reward + min(gain, _LARGEST_GAIN) * self._coach.settings.progress
        step = step._replace(reward=reward, terminated=step.terminated or died or stalled)
        return step, self._position >= self._finish, stalled

    def _by_score(self, step: Step) -> tuple[Step, bool, bool]:
        """Without a map, practice plays to the end, and passes if it has succeeded."""
        stalled = self._idle >= _PATIENCE + 2 * (len(self._places) - self._position)
        over = step.terminated or step.truncated or step.life_lost or stalled
        return step, over and self._has_succeeded(), stalled

    def _has_succeeded(self) -> bool:
        if self._emulator.success is not None:
            return self._emulator.success
        lead = self._score - self._places[-1, SCORE]
        return bool(lead > 1e-6 if self._teacher_failed else lead >= -1e-6)
