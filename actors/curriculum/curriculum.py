"""Gets more from action logs: episodes that start from their states, and a reward for progress along them."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from mentee.actors.curriculum.cells import DEAD, SCORE, CellMapper
from mentee.actors.curriculum.start_states import PARTS, DemoTrajectory
from mentee.actors.envs.base import Emulator, Step
from mentee.core.settings import ExpertSettings, MapSettings
from mentee.core.spaces import Arrays

# Far enough for the agent to leave out a demonstration's needless round trips. One step is paid for a few at most.
_LOOK_AHEAD, _LARGEST_GAIN = 256, 16
# Without progress, practice ends after this many steps: enough to wait for a timed obstacle.
_PATIENCE = 64
# Starts share their record of failures within the same one of this many parts of their games and, with a map, within
# a cell this many times `map.within` wide.
_CELL_WIDTH = 12
_FORGETTING = 0.2
# Added to each failure rate, so that what has been mastered is not forgotten.
_LEAST_SHARE = 0.05
# A start counts half where a whole game would have failed this often on its way there.
_FAILURES_SURVIVED = 5


class Curriculum:
    """Begins the episodes of one actor's slots. Practice starts most often where it has lately failed.

    With a map it favours those of them that a whole game would reach, since mastering a later place gains no point yet.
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
                place, part = trajectory.places[start.position], PARTS * start.position // len(trajectory.places)
                cell = self.map.cell(place, _CELL_WIDTH * (map_settings.within or 0.1)) if self.map else ()
                groups[part, cell].append((trajectory, start))
        self._groups = sorted(groups.values(), key=lambda group: np.mean([start.position for _, start in group]))
        sizes = np.array([len(group) for group in self._groups])
        # How many stretches of one game each group stands for.
        self._stretches = (
            sizes / sizes.sum() * np.mean([len(trajectory.places) for trajectory in trajectories]) / settings.stretch
        )
        self._failure_rates = np.ones(len(groups))
        self._results: list[bool] = []
        self._replayed_steps = 0

    def begin(self, emulator: Emulator, slot: int, seed: int) -> tuple[Arrays, "CurriculumEpisode"]:
        rng, share = np.random.default_rng(seed), self.settings.starts
        # Spread evenly over the slots, and so over the actors. Slot 0 always plays whole games.
        if not self._groups or math.floor((slot + 1) * share) == math.floor(slot * share):
            return emulator.reset(seed), CurriculumEpisode(
                self, emulator, self._trajectories[int(rng.integers(len(self._trajectories)))]
            )
        weights = self._failure_rates + _LEAST_SHARE
        if self.map:
            weights /= 1 + (np.cumsum(self._failure_rates * self._stretches) / _FAILURES_SURVIVED) ** 2
        group = int(rng.choice(len(weights), p=weights / weights.sum()))
        trajectory, start = self._groups[group][rng.integers(len(self._groups[group]))]
        start.state.restore(emulator, seed)
        step = emulator.step(start.action)
        self._replayed_steps += start.state.cost + 1
        return step.observation, CurriculumEpisode(
            self, emulator, trajectory, start.position, start.state.score + step.reward, group
        )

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


class CurriculumEpisode:
    """One episode beside one demonstration."""

    def __init__(
        self,
        curriculum: Curriculum,
        emulator: Emulator,
        trajectory: DemoTrajectory,
        position: int = 0,
        score: float = 0,
        group: int | None = None,
    ) -> None:
        self._curriculum, self._emulator, self._places, self._group = curriculum, emulator, trajectory.places, group
        self._position, self._score, self._idle = position, score, 0
        self._teacher_failed = trajectory.failed
        self._finish = min(position + curriculum.settings.stretch, len(trajectory.places) - 1)

    @property
    def starts_from_demo(self) -> bool:
        return self._group is not None

    def shape_step(self, step: Step) -> Step:
        """The step as it is learnt from: with any reward for progress, and with the end of a practice episode."""
        if not self.starts_from_demo and not self._curriculum.settings.progress:
            return step
        self._score += step.reward
        self._idle += 1
        cells = self._curriculum.map
        step, passed, stalled = self._by_place(step, cells) if cells else self._by_score(step)
        if self._group is None:
            return step
        terminated = step.terminated or step.life_lost
        if terminated or step.truncated or passed or stalled:
            self._curriculum.note(self._group, passed)
            return step._replace(terminated=terminated, truncated=not terminated)
        return step

    def _by_place(self, step: Step, cells: CellMapper) -> tuple[Step, bool, bool]:
        place = cells.place(self._emulator, self._score)
        reached = cells.matches(self._places[self._position : self._position + _LOOK_AHEAD + 1], place)
        if gain := int(reached[-1]) if len(reached) else 0:
            self._position, self._idle = self._position + gain, 0
        # A demonstration may die on purpose, as a short cut.
        died = bool(self.starts_from_demo and place[DEAD] and not len(reached))
        # Were straying only a cut, it would be worth whatever the critic imagines of states that it hardly knows.
        stalled = self.starts_from_demo and self._idle >= _PATIENCE
        reward = step.reward + min(gain, _LARGEST_GAIN) * self._curriculum.settings.progress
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
