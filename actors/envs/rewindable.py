"""A game that is being played, and can go back to any moment that was marked."""

from typing import Any, NamedTuple

import numpy as np

from mentee.actors.envs.base import Emulator, InitialState, Step
from mentee.core.actions import DiscreteActions
from mentee.core.errors import MenteeError


class SavedState(NamedTuple):
    seed: int
    actions: np.ndarray  # since the reset, on the environment's scale
    score: float
    snapshot: Any
    origin: InitialState | None = None

    @property
    def cost(self) -> int:
        """The steps that `enter` plays."""
        return len(self.actions) if self.snapshot is None else 0

    def restore(self, emulator: Emulator, seed: int | None = None) -> None:
        """With a `seed`, chance takes a new course from here, where the emulator allows that."""
        if self.snapshot is not None:
            return emulator.restore(self.snapshot, seed)
        emulator.reset(self.seed, self.origin)
        for action in self.actions.tolist() if self.actions.ndim == 1 else self.actions:
            emulator.step(action)
        return None


class RewindableEnv:
    def __init__(self, emulator: Emulator, seed: int) -> None:
        if not isinstance(space := emulator.spaces.actions, DiscreteActions):
            raise MenteeError(f"Recording and searching need Discrete actions, which {emulator.settings.id} lacks.")
        self.emulator = emulator
        self.choices = range(space.start, space.start + space.count)
        self.steps_taken = 0  # over all that was played, kept or not
        # Each mark holds the whole array, so bytes matter.
        self.actions = np.empty(0, np.uint8 if space.start >= 0 and self.choices[-1] < 256 else np.int64)
        self.score, self._seed = 0.0, seed
        emulator.reset(seed)

    def play(self, action: int) -> Step:
        step = self.emulator.step(action)
        self.actions = np.append(self.actions, self.actions.dtype.type(action))
        self.score += step.reward
        self.steps_taken += 1
        return step

    def mark(self) -> SavedState:
        return SavedState(self._seed, self.actions, self.score, self.emulator.save())

    def go_to(self, moment: SavedState) -> None:
        moment.restore(self.emulator)
        self._seed, self.actions, self.score = moment.seed, moment.actions, moment.score
        self.steps_taken += moment.cost
