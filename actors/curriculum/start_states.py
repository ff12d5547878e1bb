"""States along a demonstration from which training episodes can start."""

from typing import Any, NamedTuple

import numpy as np

from mentee.actors.curriculum.cells import DEAD, SCORE, UNSAFE, CellMapper
from mentee.actors.envs.base import Emulator, InitialState, Step
from mentee.actors.envs.factory import is_built_in
from mentee.actors.envs.rewindable import SavedState

# Starts lie at most this many steps apart, unless a demonstration would then have too many.
_START_SPACING = 16
_MAX_STARTS = 2000
# The curriculum divides a demonstration into this many parts. Even a short one has a start state in each.
PARTS = 10


class StartState(NamedTuple):
    """A point in a demonstration at which an episode can start: a saved state, and the expert's next action."""

    position: int  # steps into the demonstration, once `action` has been played
    state: SavedState
    action: Any  # a restored emulator gives no observation until it has taken a step


class DemoTrajectory(NamedTuple):
    """One demonstration, as the curriculum needs it."""

    places: np.ndarray  # before each step, and after the last, as `CellMapper.place` gives them
    starts: list[StartState]
    failed: bool  # by the environment's success flag or, without one, because it scored 0 or ran out of time


class TrajectoryBuilder:
    """Builds a `DemoTrajectory`, by saving an emulator's places and states while a demonstration is played in it.

    Make one just after the reset. If the demonstration's `length` is known, fewer states have to be saved.
    """

    def __init__(self, emulator: Emulator, cells: CellMapper, length: int | None) -> None:
        self._emulator = emulator
        self._cells = cells
        self._saving_interval = _spacing(length) if length else 1
        self._score = 0.0
        self._places = [cells.place(emulator, self._score)]
        self._succeeded = [False]  # at each of those places
        self._snapshots = {0: emulator.save()}  # by the steps played
        self._truncated = False

    def add(self, step: Step) -> None:
        """Record the step that the emulator has just taken."""
        position = len(self._places)
        self._score += step.reward
        self._places.append(self._cells.place(self._emulator, self._score))
        self._succeeded.append(bool(self._emulator.success))
        self._truncated = step.truncated
        if position % self._saving_interval == 0:
            self._snapshots[position] = self._emulator.save()

    def finish(self, seed: int, initial_state: InitialState | None, actions: Any, lead_in: int) -> DemoTrajectory:
        """Return the trajectory, with no start state in the first `lead_in` steps. This may move the emulator."""
        success = self._emulator.success
        failed = (self._score == 0 or self._truncated) if success is None else not success
        history = np.array(actions)
        starts = []
        for before in range(0, len(self._places) - 2, _spacing(len(actions))):
            position = before + 1
            place = self._places[position]
            if position >= lead_in and not (place[DEAD] or place[UNSAFE] or self._succeeded[position]):
                score = float(self._places[before][SCORE])
                state = SavedState(seed, history[:before], score, self._snapshots[before], initial_state)
                starts.append(StartState(position, state, actions[before]))
        if starts and not _restores_exactly(self._emulator, starts[len(starts) // 2], actions):
            starts = [start._replace(state=start.state._replace(snapshot=None)) for start in starts]
        return DemoTrajectory(np.array(self._places), starts, failed)


def _spacing(length: int) -> int:
    """Return the number of steps between start states, in a demonstration of this length."""
    return max(1, min(_START_SPACING, length // PARTS), length // _MAX_STARTS)


def _restores_exactly(emulator: Emulator, start: StartState, actions: Any) -> bool:
    """Return whether a snapshot leads where replaying the actions does. A wrapper may keep state that is not saved."""
    if start.state.snapshot is None or is_built_in(emulator.settings.id):
        return True
    outcomes = []
    for state in (start.state, start.state._replace(snapshot=None)):
        state.restore(emulator)
        # Two steps, since an observation may include the one before it.
        *_, step = map(emulator.step, actions[start.position - 1 : start.position + 1])
        outcomes.append(np.hstack([step.reward, *(part.ravel() for part in step.observation.values())]))
    return np.allclose(outcomes[0], outcomes[1], rtol=1e-3, atol=1e-3)
