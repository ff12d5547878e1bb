"""The curriculum: episodes that start from a demonstration's states, and a reward for progress along it.

An episode that starts in a demonstration *passes* if it follows it for `expert.stretch` steps or, without a map, if it
succeeds. Start states are drawn most often from where such episodes have lately failed.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from mentee.actors.curriculum.cells import DEAD, SCORE, CellMapper
from mentee.actors.curriculum.start_states import PARTS, DemoTrajectory
from mentee.actors.envs.base import Emulator, Step
from mentee.core.settings import ExpertSettings, MapSettings
from mentee.core.spaces import Arrays

# Progress is looked for this many steps ahead, so that the agent can skip a demonstration's needless round trips.
_LOOK_AHEAD = 256
# One step is rewarded for at most this many steps of progress.
_MAX_GAIN = 16
# An episode from a start state ends after this many steps without progress: enough to wait for a timed obstacle.
_PATIENCE = 64
# Start states share a failure rate if they lie in the same one of their demonstrations' `PARTS` and, with a map, in the
# same cell. Such a cell is this many times `map.within` wide.
_CELL_WIDTH = 12
# The weight of the newest result in a failure rate, which is a moving average.
_FAILURE_RATE_STEP = 0.2
# Added to each failure rate, so that what has been mastered is not forgotten.
_MIN_WEIGHT = 0.05
# A start state's weight is halved where a whole episode would be expected to fail this often on its way there.
_FAILURES_SURVIVED = 5


class Curriculum:
    """Chooses where the episodes of one actor's slots begin, favouring start states that have lately failed.

    With a map it also favours those that a whole episode would reach, since mastering a later one gains no score yet.
    """

    def __init__(
        self, settings: ExpertSettings, map_settings: MapSettings, trajectories: Sequence[DemoTrajectory]
    ) -> None:
        self.settings = settings
        self.map = CellMapper(map_settings) if map_settings else None
        self._trajectories = trajectories
        groups = defaultdict(list)
        for trajectory in trajectories:
            for start in trajectory.starts:
                place = trajectory.places[start.position]
                part = PARTS * start.position // len(trajectory.places)
                cell = self.map.cell(place, _CELL_WIDTH * (map_settings.within or 0.1)) if self.map else ()
                groups[part, cell].append((trajectory, start))
        self._groups = sorted(groups.values(), key=lambda group: np.mean([start.position for _, start in group]))
        sizes = np.array([len(group) for group in self._groups])
        mean_length = np.mean([len(trajectory.places) for trajectory in trajectories])
        # The part of a whole episode that each group stands for, in units of `expert.stretch` steps.
        self._stretches = sizes / sizes.sum() * mean_length / settings.stretch
        self._failure_rates = np.ones(len(groups))
        self._results: list[bool] = []
        self._replayed_steps = 0

    def begin(self, emulator: Emulator, slot: int, seed: int) -> tuple[Arrays, CurriculumEpisode]:
        """Reset the emulator or restore a start state, and return the first observation and the new episode."""
        rng = np.random.default_rng(seed)
        # A share of the slots use start states, spread evenly over the slots and so over the actors. Slot 0 always
        # plays whole episodes.
        share = self.settings.starts
        uses_start_states = math.floor((slot + 1) * share) != math.floor(slot * share)
        if not self._groups or not uses_start_states:
            observation = emulator.reset(seed)
            trajectory = self._trajectories[int(rng.integers(len(self._trajectories)))]
            return observation, CurriculumEpisode(self, emulator, trajectory)
        weights = self._failure_rates + _MIN_WEIGHT
        if self.map:
            failures_on_the_way = np.cumsum(self._failure_rates * self._stretches)
            weights /= 1 + (failures_on_the_way / _FAILURES_SURVIVED) ** 2
        group = int(rng.choice(len(weights), p=weights / weights.sum()))
        trajectory, start = self._groups[group][rng.integers(len(self._groups[group]))]
        start.state.restore(emulator, seed)
        step = emulator.step(start.action)
        self._replayed_steps += start.state.cost + 1
        score = start.state.score + step.reward
        return step.observation, CurriculumEpisode(self, emulator, trajectory, start.position, score, group)

    def record_result(self, group: int, passed: bool) -> None:
        """Update the failure rate of a group of start states, after an episode from one of them."""
        failed = 0.0 if passed else 1.0
        self._failure_rates[group] += _FAILURE_RATE_STEP * (failed - self._failure_rates[group])
        self._results.append(passed)

    def take_results(self) -> list[bool]:
        """Return whether each episode from a start state passed, since the last call."""
        results = self._results
        self._results = []
        return results

    def take_replayed_steps(self) -> int:
        """Return the number of steps played to reach start states, since the last call.

        They count among the run's steps, although nothing learns from them.
        """
        steps = self._replayed_steps
        self._replayed_steps = 0
        return steps


class CurriculumEpisode:
    """Tracks one episode's progress along a demonstration. `group` is None if it began with an ordinary reset."""

    def __init__(
        self,
        curriculum: Curriculum,
        emulator: Emulator,
        trajectory: DemoTrajectory,
        position: int = 0,
        score: float = 0,
        group: int | None = None,
    ) -> None:
        self._curriculum = curriculum
        self._emulator = emulator
        self._places = trajectory.places
        self._group = group
        self._position = position  # the furthest of the demonstration's places that has been reached
        self._score = score
        self._idle_steps = 0  # since the last progress
        self._expert_failed = trajectory.failed
        self._goal_position = min(position + curriculum.settings.stretch, len(trajectory.places) - 1)

    @property
    def starts_from_demo(self) -> bool:
        return self._group is not None

    def shape_step(self, step: Step) -> Step:
        """Return the step with any reward for progress. An episode from a start state ends once it passes or fails."""
        if not self.starts_from_demo and not self._curriculum.settings.progress:
            return step
        self._score += step.reward
        self._idle_steps += 1
        cells = self._curriculum.map
        step, passed, stalled = self._judge_by_place(step, cells) if cells else self._judge_by_score(step)
        if self._group is None:
            return step
        terminated = step.terminated or step.life_lost
        if terminated or step.truncated or passed or stalled:
            self._curriculum.record_result(self._group, passed)
            return step._replace(terminated=terminated, truncated=not terminated)
        return step

    def _judge_by_place(self, step: Step, cells: CellMapper) -> tuple[Step, bool, bool]:
        """Return the shaped step, and whether the episode has passed and has stalled, by its place on the map."""
        place = cells.place(self._emulator, self._score)
        reached = cells.matches(self._places[self._position : self._position + _LOOK_AHEAD + 1], place)
        gain = int(reached[-1]) if len(reached) else 0
        if gain:
            self._position += gain
            self._idle_steps = 0
        # A death counts only off the demonstration, which may die on purpose as a short cut.
        died = bool(self.starts_from_demo and place[DEAD] and not len(reached))
        # On leaving the demonstration, terminate rather than truncate, so as not to bootstrap from unseen states.
        stalled = self.starts_from_demo and self._idle_steps >= _PATIENCE
        reward = step.reward + min(gain, _MAX_GAIN) * self._curriculum.settings.progress
        step = step._replace(reward=reward, terminated=step.terminated or died or stalled)
        return step, self._position >= self._goal_position, stalled

    def _judge_by_score(self, step: Step) -> tuple[Step, bool, bool]:
        """Return the step, and whether the episode has passed and has stalled, where there is no map.

        The episode then plays to its end, and passes if it has succeeded.
        """
        stalled = self._idle_steps >= _PATIENCE + 2 * (len(self._places) - self._position)
        done = step.terminated or step.truncated or step.life_lost or stalled
        return step, done and self._has_succeeded(), stalled

    def _has_succeeded(self) -> bool:
        """Return the success flag or, without one, whether the score matches the expert's, or beats a failed one's."""
        if self._emulator.success is not None:
            return self._emulator.success
        lead = self._score - self._places[-1, SCORE]
        return bool(lead > 1e-6 if self._expert_failed else lead >= -1e-6)
