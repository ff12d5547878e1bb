"""`VectorEnv`: the collector's only view of environments."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mentee.core.messages import SampleResult
from mentee.core.spaces import Arrays


class VectorStep(NamedTuple):
    """The outcome of one step of several environments. Each array has a row for each of them."""

    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    final_observations: Arrays  # with a row only for each episode that has just ended. Empty if none has
    began: np.ndarray | None  # whether each environment now shows the first frame of an episode. None if none does


class VectorEnv(ABC):
    """Environments that step together, and reset themselves within the step that ends an episode.

    After such a step, `observations` has the first observation of the next episode, and the last one of the episode
    that ended is in the step's `final_observations`.

    The exception is an implementation that `resets_late`. There the step after an ending ignores its action, and only
    begins the next episode. It is no transition, and the collector leaves it out.
    """

    resets_late = False
    steps_as_one = False  # whether each `step` must be given all the rows
    slots: list[int]  # each environment's number within the whole run, in rising order
    observations: Arrays  # [environments, ...], the newest. Steps overwrite it

    @property
    @abstractmethod
    def elapsed(self) -> np.ndarray:
        """The number of steps that each environment has taken in its current episode."""

    @abstractmethod
    def assign(self, first_episodes: dict[int, int]) -> None:
        """Hold exactly these slots. A new one starts at the given episode number. The others play on if they can."""

    @abstractmethod
    def step(self, actions: Sequence[Any], rows: slice) -> VectorStep:
        """Step the environments in `rows`, with one action for each on the environment's own scale."""

    @abstractmethod
    def take_stats(self) -> SampleResult:
        """Return the steps, frames, finished episodes and faults since the last call, in a result with no rollouts."""

    @abstractmethod
    def close(self) -> None: ...
