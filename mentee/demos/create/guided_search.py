"""Turns one recording into another exact game, at the agent's frame skip and from a start of its own.

The search repeats the recording's presses, and marks each of the recording's places that it reaches. Where it dies or
gets no further, it goes back to an earlier mark and tries again, with a small change.
"""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from mentee.actors.curriculum.cells import DEAD, UNSAFE, CellMapper, is_goal
from mentee.actors.envs.factory import make_unlimited, with_defaults
from mentee.actors.envs.rewindable import RewindableEnv, SavedState
from mentee.core.errors import MenteeError
from mentee.core.seeds import Purpose, derive_seed
from mentee.core.settings import Config
from mentee.demos.logs.action_log import ActionLog, LoggedEpisode
from mentee.demos.logs.playback import checked_steps

# All in steps of the agent.
_LOOK_BACK, _LOOK_AHEAD = 10, 40
_PATIENCE = 12
_FURTHEST_RETREAT = 80
_LONGEST_WAIT = 40
_LONGEST_FUMBLE = 4

# After this many failures at one place, the way there is given up: it may have come too late for a timed obstacle.
_FAILURES_ALLOWED = 200
# A start is given up after this many steps for each of the recording's, and a game after this many starts.
_EFFORT, _STARTS = 60, 8


class Guide(NamedTuple):
    places: np.ndarray  # before each of its actions, and after the last
    actions: np.ndarray
    goal: int  # the place from which on a game is complete
    pace: int  # its steps for each one of the agent's


class Found(NamedTuple):
    game: LoggedEpisode
    steps: int  # that the search took


class _Mark(NamedTuple):
    reached: int  # the index of the guide's place
    moment: SavedState
    corrections: dict[int, int]


def make_guide(log: ActionLog, config: Config) -> Guide:
    """From the log's best game, up to the search's goal."""
    number, game = max(enumerate(log.games, 1), key=lambda numbered: numbered[1].plain_score())
    settings, world = with_defaults(log.env), CellMapper(config.map)
    pace = max(1, (config.env.frame_skip or 1) // (settings.frame_skip or 1))
    with make_unlimited(settings) as emulator:
        emulator.reset(game.seed)
        score, goal, places = 0.0, None, [world.place(emulator, 0)]
        for step in checked_steps(emulator, game, number):
            score += step.reward
            places.append(world.place(emulator, score))
            if goal is None and is_goal(config.search, emulator, score):
                goal = len(places) - 1
            # A few places past the goal, since the agent's longer steps may miss the very first.
            if goal and len(places) > goal + _LOOK_BACK * pace:
                break
    # For the same reason, a recording that just stops is complete within a step of its end.
    goal = goal or (len(places) - 1 if step.reward or step.terminated else max(1, len(places) - pace))
    return Guide(np.array(places), np.array(game.taught_actions()[: len(places) - 1]), goal, pace)


def follow_guide(guide: Guide, config: Config, number: int) -> Found:
    """Game `number` of this config's search, checked by playing it from a reset."""
    steps, furthest = 0, 0
    with make_unlimited(config.env) as emulator:
        for start in range(_STARTS):
            seed = derive_seed(config.seed, Purpose.DEMONSTRATION, number, start)
            tape = RewindableEnv(emulator, seed)
            last = _Search(guide, config, tape, np.random.default_rng(seed)).run()
            steps, furthest = steps + tape.steps_taken, max(furthest, last.reached)
            if last.reached >= guide.goal:
                game = LoggedEpisode.leading_to(last.moment, corrections=last.corrections)
                emulator.reset(seed)
                return Found(game, steps + sum(1 for _ in checked_steps(emulator, game, number + 1)))
    raise MenteeError(
        f"From {_STARTS} starts, the search got no further than step {furthest:,} of the recording's {guide.goal:,}. "
        "See that the map fits the game, raise map.within or map.slack, or end sooner with search.score."
    )


class _Search:
    def __init__(self, guide: Guide, config: Config, tape: RewindableEnv, rng: np.random.Generator) -> None:
        self._guide, self._tape, self._rng = guide, tape, rng
        self._map, self._detours = CellMapper(config.map), config.expert.detours
        self._actions: list[int] = guide.actions.tolist()
        self._frequencies = Counter(self._actions)

    def run(self) -> _Mark:
        guide, trail = self._guide, [_Mark(0, self._tape.mark(), {})]
        budget = _EFFORT * max(guide.goal // guide.pace, 10 * _FURTHEST_RETREAT)
        trail += self._go_on(trail[0], [], shift=0)
        failures = setbacks = record = 0
        while trail[-1].reached < guide.goal and self._tape.steps_taken < budget:
            origin = max(0, len(trail) - self._up_to(_FURTHEST_RETREAT))
            marks, before = self._retry(trail[origin]), trail[-1].reached
            # A tie is taken too, since it may arrive at a better time.
            if marks and marks[-1].reached >= before:
                trail[origin + 1 :] = marks
            failures = 0 if trail[-1].reached > before else failures + 1
            if trail[-1].reached > record + _LOOK_AHEAD * guide.pace:
                record, setbacks = trail[-1].reached, 0
            if failures > _FAILURES_ALLOWED:
                failures, setbacks = 0, setbacks + 1
                del trail[max(1, len(trail) - setbacks * _FURTHEST_RETREAT) :]
        return trail[-1]

    def _retry(self, mark: _Mark) -> list[_Mark]:
        """With one change: a shift in time, a wait of the guide's left out, a wait, loose timing, or a fumble."""
        pace, choices = self._guide.pace, self._tape.choices
        match self._rng.integers(5):
            case 0:
                return self._go_on(mark, [], shift=int(self._rng.integers(-pace, pace + 1)))
            case 1:
                return self._go_on(mark, [], shift=pace * self._up_to(_LOOK_AHEAD))
            case 2:
                return self._go_on(mark, [choices[0]] * self._up_to(_LONGEST_WAIT), shift=0)
            case 3:
                return self._go_on(mark, [], shift=0, blur=self._up_to(_LOOK_AHEAD))
        return self._go_on(mark, self._fumble(), shift=0)

    def _go_on(self, mark: _Mark, opening: list[int], shift: int, blur: int = 0) -> list[_Mark]:
        """The marks reached from this one by the opening, and then by the guide's presses, `blur` of them loose."""
        guide, tape = self._guide, self._tape
        tape.go_to(mark.moment)
        marks, furthest, corrections = [], mark.reached, mark.corrections
        pointer = mark.reached + shift
        if shift > guide.pace:
            pointer = self._locate(guide.places[mark.reached], pointer, mark.reached) or mark.reached
        idle, blurred_until = -len(opening), len(tape.actions) + blur
        detour: list[int] = []
        while idle < _PATIENCE and furthest < guide.goal:
            press = self._press(pointer, blurred=len(tape.actions) < blurred_until)
            if not opening and not detour and self._detours and self._rng.random() < self._detours:
                detour = self._fumble()
            if detour:
                corrections = corrections | {len(tape.actions): press}
            pointer += 0 if opening or detour else guide.pace
            step = tape.play((opening or detour or [press]).pop())
            place, idle = self._map.place(tape.emulator, tape.score), idle + 1
            index, over = self._locate(place, pointer, furthest), step.terminated or step.truncated
            if index is None:
                if place[DEAD] or over:
                    break
                continue
            pointer = index
            if index >= guide.goal or (index > furthest and not over and not place[UNSAFE]):
                marks.append(_Mark(index, tape.mark(), corrections))
            if index > furthest:
                furthest, idle = index, -len(opening)
            if over:
                break
        return marks

    def _press(self, pointer: int, blurred: bool) -> int:
        """One action for several of the guide's. A change wins, and of several the rarest, so that no jump is lost."""
        pace, at = self._guide.pace, min(max(pointer, 0), len(self._actions) - 1)
        if blurred:
            nearby = self._actions[max(0, at - pace) : at + 2 * pace]
            return nearby[self._rng.integers(len(nearby))]
        last = self._tape.actions[-1:].tolist()
        return min(self._actions[at : at + pace], key=lambda action: ([action] == last, self._frequencies[action]))

    def _locate(self, place: np.ndarray, expected: int, furthest: int) -> int | None:
        """Which of the guide's places this is. Of several, the closest in space and in time."""
        guide = self._guide
        first = max(0, furthest - _LOOK_BACK * guide.pace)
        matches = first + self._map.matches(guide.places[first : furthest + _LOOK_AHEAD * guide.pace + 1], place)
        if not len(matches):
            return None
        costs = self._map.distances(guide.places[matches], place) + np.abs(matches - expected) / guide.pace
        return int(matches[costs.argmin()])

    def _fumble(self) -> list[int]:
        choices = self._tape.choices
        return [choices[self._rng.integers(len(choices))]] * self._up_to(_LONGEST_FUMBLE)

    def _up_to(self, most: int) -> int:
        """From 1 to `most`, evenly over the orders of magnitude."""
        return int(math.exp(self._rng.uniform(0, math.log(most + 1))))
