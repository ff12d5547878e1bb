"""Saved states of an episode, and an environment that can be rewound to them."""

from typing import Any, NamedTuple

import numpy as np

from mentee.actors.envs.base import Emulator, InitialState, Step
from mentee.core.actions import DiscreteActions
from mentee.core.errors import MenteeError


class SavedState(NamedTuple):
    """A point in an episode that an emulator can return to, by a snapshot or by replaying the actions."""

    seed: int
    actions: np.ndarray  # since the reset, on the environment's scale
    score: float
    snapshot: Any  # from `Emulator.save`, or None
    initial_state: InitialState | None = None

    @property
    def cost(self) -> int:
        """The number of steps that `restore` has to replay."""
        return len(self.actions) if self.snapshot is None else 0

    def restore(self, emulator: Emulator, seed: int | None = None) -> None:
        """Put the emulator in this state. With a snapshot and a `seed`, random events are drawn afresh from here on."""
        if self.snapshot is not None:
            emulator.restore(self.snapshot, seed)
            return
        emulator.reset(self.seed, self.initial_state)
        actions = self.actions.tolist() if self.actions.ndim == 1 else self.actions
        for action in actions:
            emulator.step(action)


class RewindableEnv:
    """An emulator with discrete actions that tracks its episode's actions and score, and can be rewound."""

    def __init__(self, emulator: Emulator, seed: int) -> None:
        space = emulator.spaces.actions
        if not isinstance(space, DiscreteActions):
            raise MenteeError(f"Recording and searching need Discrete actions, which {emulator.settings.id} lacks.")
        self.emulator = emulator
        self.choices = range(space.start, space.start + space.count)
        self.steps_taken = 0  # including those that were rewound or replayed
        # Each saved state holds the whole array, so use the smallest type that fits.
        fits_a_byte = space.start >= 0 and self.choices[-1] < 256
        self.actions = np.empty(0, np.uint8 if fits_a_byte else np.int64)
        self.score = 0.0
        self._seed = seed
        emulator.reset(seed)

    def play(self, action: int) -> Step:
        step = self.emulator.step(action)
        self.actions = np.append(self.actions, self.actions.dtype.type(action))
        self.score += step.reward
        self.steps_taken += 1
        return step

    def save(self) -> SavedState:
        return SavedState(self._seed, self.actions, self.score, self.emulator.save())

    def restore(self, state: SavedState) -> None:
        state.restore(self.emulator)
        self._seed = state.seed
        self.actions = state.actions
        self.score = state.score
        self.steps_taken += state.cost
