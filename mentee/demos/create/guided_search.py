"""Guided search: turns one recording into exact episodes at the agent's frame skip, each from a seed of its own.

The search repeats the recording's actions, and saves a waypoint at each of the recording's places that it reaches.
Where it dies or gets no further, it goes back to an earlier waypoint and tries again, with a small change.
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
_LOOK_BACK = 10  # how far behind its furthest point the player is looked for in the guide
_LOOK_AHEAD = 40  # and how far ahead
_PATIENCE = 12  # without progress, before an attempt ends
_LONGEST_BACKTRACK = 80
_LONGEST_WAIT = 40
_LONGEST_RANDOM_RUN = 4

# After this many failures at one place, the way there is given up: it may have come too late for a timed obstacle.
_FAILURES_ALLOWED = 200
# A seed is given up after this many steps for each of the recording's.
_EFFORT = 60
# An episode is given up after this many seeds.
_SEEDS = 8


class Guide(NamedTuple):
    """The recording that a search follows."""

    places: np.ndarray  # before each of its actions, and after the last
    actions: np.ndarray
    goal: int  # the index of the first place at which an episode is complete
    pace: int  # its steps for each one of the agent's


class SearchResult(NamedTuple):
    """The episode that a search has found, and its cost."""

    episode: LoggedEpisode
    steps: int  # that the search took


class _Waypoint(NamedTuple):
    """A saved state at one of the guide's places."""

    reached: int  # the index of the guide's place
    state: SavedState
    corrections: dict[int, int]  # by step: the guide's action, where a detour played another


def make_guide(log: ActionLog, config: Config) -> Guide:
    """Make a guide from the log's best episode, up to the search's goal."""
    number, episode = max(enumerate(log.games, 1), key=lambda numbered: numbered[1].plain_score())
    settings = with_defaults(log.env)
    cells = CellMapper(config.map)
    pace = max(1, (config.env.frame_skip or 1) // (settings.frame_skip or 1))
    with make_unlimited(settings) as emulator:
        emulator.reset(episode.seed)
        score = 0.0
        goal = None
        places = [cells.place(emulator, 0)]
        for step in checked_steps(emulator, episode, number):
            score += step.reward
            places.append(cells.place(emulator, score))
            if goal is None and is_goal(config.search, emulator, score):
                goal = len(places) - 1
            # Keep a few places past the goal, since the agent's longer steps may miss the very first.
            if goal and len(places) > goal + _LOOK_BACK * pace:
                break
    if goal is None:
        # For the same reason, a recording that just stops is complete within a step of its end.
        just_stops = not (step.reward or step.terminated)
        goal = max(1, len(places) - pace) if just_stops else len(places) - 1
    actions = episode.expert_actions()[: len(places) - 1]
    return Guide(np.array(places), np.array(actions), goal, pace)


def follow_guide(guide: Guide, config: Config, number: int) -> SearchResult:
    """Search for the episode with this number, and check it by replaying it from a reset."""
    steps = 0
    furthest = 0
    with make_unlimited(config.env) as emulator:
        for start in range(_SEEDS):
            seed = derive_seed(config.seed, Purpose.DEMONSTRATION, number, start)
            env = RewindableEnv(emulator, seed)
            last = _Search(guide, config, env, np.random.default_rng(seed)).run()
            steps += env.steps_taken
            furthest = max(furthest, last.reached)
            if last.reached >= guide.goal:
                episode = LoggedEpisode.leading_to(last.state, corrections=last.corrections)
                emulator.reset(seed)
                steps += sum(1 for _ in checked_steps(emulator, episode, number + 1))
                return SearchResult(episode, steps)
    raise MenteeError(
        f"From {_SEEDS} starts, the search got no further than step {furthest:,} of the recording's {guide.goal:,}. "
        "See that the map fits the game, raise map.within or map.slack, or end sooner with search.score."
    )


class _Search:
    """The search from one seed."""

    def __init__(self, guide: Guide, config: Config, env: RewindableEnv, rng: np.random.Generator) -> None:
        self._guide = guide
        self._env = env
        self._rng = rng
        self._cells = CellMapper(config.map)
        self._detours = config.expert.detours
        self._actions: list[int] = guide.actions.tolist()
        self._frequencies = Counter(self._actions)

    def run(self) -> _Waypoint:
        """Search until the goal is reached or the steps run out, and return the last waypoint."""
        guide = self._guide
        trail = [_Waypoint(0, self._env.save(), {})]
        budget = _EFFORT * max(guide.goal // guide.pace, 10 * _LONGEST_BACKTRACK)
        trail += self._follow(trail[0], [], shift=0)
        failures = 0  # retries since the last progress
        setbacks = 0  # times that the end of the trail was given up, since `milestone` last moved
        milestone = 0
        while trail[-1].reached < guide.goal and self._env.steps_taken < budget:
            origin = max(0, len(trail) - self._log_uniform(_LONGEST_BACKTRACK))
            before = trail[-1].reached
            waypoints = self._retry(trail[origin])
            # A tie is taken too, since it may arrive at a better time.
            if waypoints and waypoints[-1].reached >= before:
                trail[origin + 1 :] = waypoints
            failures = 0 if trail[-1].reached > before else failures + 1
            if trail[-1].reached > milestone + _LOOK_AHEAD * guide.pace:
                milestone = trail[-1].reached
                setbacks = 0
            if failures > _FAILURES_ALLOWED:
                failures = 0
                setbacks += 1
                del trail[max(1, len(trail) - setbacks * _LONGEST_BACKTRACK) :]
        return trail[-1]

    def _retry(self, waypoint: _Waypoint) -> list[_Waypoint]:
        """Follow the guide again from a waypoint with one random change, and return the waypoints reached."""
        pace = self._guide.pace
        choices = self._env.choices
        match self._rng.integers(5):
            case 0:  # act slightly earlier or later
                return self._follow(waypoint, [], shift=int(self._rng.integers(-pace, pace + 1)))
            case 1:  # skip a wait in the guide
                return self._follow(waypoint, [], shift=pace * self._log_uniform(_LOOK_AHEAD))
            case 2:  # wait first
                return self._follow(waypoint, [choices[0]] * self._log_uniform(_LONGEST_WAIT), shift=0)
            case 3:  # loosen the timing
                return self._follow(waypoint, [], shift=0, blur=self._log_uniform(_LOOK_AHEAD))
            case _:  # play a random action first
                return self._follow(waypoint, self._random_actions(), shift=0)

    def _follow(self, waypoint: _Waypoint, opening: list[int], shift: int, blur: int = 0) -> list[_Waypoint]:
        """Play from a waypoint until progress stops, and return the waypoints reached.

        The `opening` actions come first, and then the guide's, from `shift` places further on. For the first `blur`
        steps, the guide's actions have random timing.
        """
        guide = self._guide
        env = self._env
        env.restore(waypoint.state)
        waypoints = []
        furthest = waypoint.reached
        corrections = waypoint.corrections
        pointer = waypoint.reached + shift  # the index of the guide's next action
        if shift > guide.pace:
            pointer = self._locate(guide.places[waypoint.reached], pointer, waypoint.reached) or waypoint.reached
        idle = -len(opening)  # steps without progress, not counting the opening
        blurred_until = len(env.actions) + blur
        detour: list[int] = []
        while idle < _PATIENCE and furthest < guide.goal:
            action = self._guide_action(pointer, blurred=len(env.actions) < blurred_until)
            if not opening and not detour and self._detours and self._rng.random() < self._detours:
                detour = self._random_actions()
            if opening:
                action = opening.pop()
            elif detour:
                corrections = corrections | {len(env.actions): action}
                action = detour.pop()
            else:
                pointer += guide.pace
            step = env.play(action)
            idle += 1
            done = step.terminated or step.truncated
            place = self._cells.place(env.emulator, env.score)
            index = self._locate(place, pointer, furthest)
            if index is None:
                if place[DEAD] or done:
                    break
                continue
            pointer = index
            if index >= guide.goal or (index > furthest and not done and not place[UNSAFE]):
                waypoints.append(_Waypoint(index, env.save(), corrections))
            if index > furthest:
                furthest = index
                idle = -len(opening)
            if done:
                break
        return waypoints

    def _guide_action(self, pointer: int, blurred: bool) -> int:
        """Choose one action to stand for the guide's next `pace` actions.

        A change of action is preferred, and of several changes the rarest, so that no jump is lost.
        """
        pace = self._guide.pace
        at = min(max(pointer, 0), len(self._actions) - 1)
        if blurred:
            nearby = self._actions[max(0, at - pace) : at + 2 * pace]
            return nearby[self._rng.integers(len(nearby))]
        played = self._env.actions
        last = int(played[-1]) if len(played) else None
        return min(self._actions[at : at + pace], key=lambda action: (action == last, self._frequencies[action]))

    def _locate(self, place: np.ndarray, expected: int, furthest: int) -> int | None:
        """Return the index of the guide's place that matches, or None. Of several, the closest in space and time."""
        guide = self._guide
        first = max(0, furthest - _LOOK_BACK * guide.pace)
        matches = first + self._cells.matches(guide.places[first : furthest + _LOOK_AHEAD * guide.pace + 1], place)
        if not len(matches):
            return None
        costs = self._cells.distances(guide.places[matches], place) + np.abs(matches - expected) / guide.pace
        return int(matches[costs.argmin()])

    def _random_actions(self) -> list[int]:
        """Return one random action, repeated a few times."""
        choices = self._env.choices
        return [choices[self._rng.integers(len(choices))]] * self._log_uniform(_LONGEST_RANDOM_RUN)

    def _log_uniform(self, most: int) -> int:
        """Draw an integer from 1 to `most`, evenly over the orders of magnitude."""
        return int(math.exp(self._rng.uniform(0, math.log(most + 1))))
