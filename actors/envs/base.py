"""The interface that every kind of environment is stepped through."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from mentee.core.errors import MenteeError
from mentee.core.settings import EnvSettings
from mentee.core.spaces import Arrays, Spaces


class InitialState(NamedTuple):
    """How a game begins, besides its seed."""

    options: dict[str, Any] | None  # for the environment's `reset`
    state: dict[str, Any] | None  # restored after that


class Step(NamedTuple):
    observation: Arrays
    reward: float  # raw
    frames: int
    terminated: bool
    truncated: bool
    life_lost: bool = False  # an ending for learning, in a game that goes on


class Emulator(ABC):
    """One environment. An episode is fixed by its seed and its actions.

    `settings` come from `catalogue.describe`, with the defaults filled in.
    """

    # The settings that this kind takes beyond the common ones, and its values for those left unset.
    defaults: ClassVar[dict[str, Any]]
    spaces: Spaces
    frames_per_second: float  # at a person's pace
    action_names: Sequence[str] = ()  # the buttons that each action presses, joined by +, where they are known
    info: dict[str, float] = {}  # this episode's last value of each key in `env.metrics`
    success: bool | None = None  # of this episode so far, if the environment says

    def __init__(self, settings: EnvSettings) -> None:
        self.settings = settings
        self._frame_skip = settings.frame_skip or 1
        self._steps_left = 0

    def reset(self, seed: int, origin: InitialState | None = None) -> Arrays:
        self._steps_left = self.settings.max_steps or -1
        return self._reset_to(seed, origin) if origin else self._reset(seed)

    def step(self, action: Any) -> Step:
        """`action` is on the environment's own scale."""
        step = self._step(action)
        self._steps_left -= 1
        return step._replace(truncated=True) if self._steps_left == 0 else step

    def shows_masks(self, seed: int) -> bool:
        """Whether it says which actions are allowed. Finding out takes a reset, which is checked."""
        return False

    def save(self) -> Any:
        """All that `restore` needs, or None where the only way back to a state is to play the game again."""
        return None

    def restore(self, snapshot: Any, seed: int | None = None) -> None:
        """Given a seed, chance takes another course from here on. There is no observation until the next step."""
        raise NotImplementedError

    def _reset_to(self, seed: int, origin: InitialState) -> Arrays:
        raise MenteeError(f"it has reset options or initial states, which {self.settings.id} does not take")

    @abstractmethod
    def ram(self) -> np.ndarray:
        """The numbers that a `map` addresses. No policy sees them through this."""

    @abstractmethod
    def screen(self) -> np.ndarray | None:
        """The game as a person would see it, [height, width, 3], if it can be shown."""

    @abstractmethod
    def _reset(self, seed: int) -> Arrays: ...

    @abstractmethod
    def _step(self, action: Any) -> Step: ...

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
