"""`Emulator`: the interface through which every kind of environment is stepped.

A Gymnasium environment needs no code here, since `GymEmulator` runs any of them. Write an emulator only to drive an
engine directly, for speed or for saved states, as `atari.py` and `vizdoom.py` do. To add one:

1. Subclass `Emulator` in a new module of this folder. `atari.py` is the shortest example.
2. Declare `defaults` and `frames_per_second`, and set `spaces` in `__init__`. Give each `Image` a `native_shape`,
   or it is taken for an Atari or ViZDoom screen.
3. Implement `_reset`, `_step`, `ram`, `screen` and `close`. Add `save` and `restore` if the engine can copy its state.
4. Return the class from `_emulator_class` in `factory.py`, whose docstring says how ids and settings reach it.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from mentee.core.errors import MenteeError
from mentee.core.settings import EnvSettings
from mentee.core.spaces import Arrays, Spaces


class InitialState(NamedTuple):
    """How an episode begins, apart from its seed."""

    options: dict[str, Any] | None  # for the environment's `reset`
    state: dict[str, Any] | None  # restored after that


class Step(NamedTuple):
    """The outcome of one step of an emulator."""

    observation: Arrays
    reward: float  # unclipped and unscaled, summed over the step's frames
    frames: int  # fewer than the frame skip if the episode ended sooner
    terminated: bool
    truncated: bool
    life_lost: bool = False  # counts as a termination for learning, although the episode goes on


class Emulator(ABC):
    """One environment, in which an episode is fixed by its seed and its actions.

    Make one with `factory.make_emulator`. Its `settings` come from `factory.describe_env`, with the defaults filled in.
    """

    # The `env` settings that this class takes beyond the common ones, and its values for any that are left unset.
    defaults: ClassVar[dict[str, Any]]
    spaces: Spaces
    frames_per_second: float  # when a person plays or watches
    action_names: Sequence[str] = ()  # the buttons that each action presses, joined by +, where they are known
    info: dict[str, float] = {}  # this episode's last value of each key in `env.metrics`
    success: bool | None = None  # of this episode so far, if the environment reports it

    def __init__(self, settings: EnvSettings) -> None:
        self.settings = settings
        self._frame_skip = settings.frame_skip or 1
        self._steps_left = 0  # until `env.max_steps`. Negative if there is no limit

    def reset(self, seed: int, initial_state: InitialState | None = None) -> Arrays:
        """Begin an episode, and return its first observation. Subclasses implement `_reset`."""
        self._steps_left = self.settings.max_steps or -1
        return self._reset_to(seed, initial_state) if initial_state else self._reset(seed)

    def step(self, action: Any) -> Step:
        """Play an action on the environment's scale, truncating at `env.max_steps`. Subclasses implement `_step`."""
        step = self._step(action)
        self._steps_left -= 1
        return step._replace(truncated=True) if self._steps_left == 0 else step

    def shows_masks(self, seed: int) -> bool:
        """Return whether the environment gives action masks. Finding out may take a reset, whose result is checked."""
        return False

    def save(self) -> Any:
        """Return a picklable snapshot of the current state, for `restore`.

        The default, None, means that there are no snapshots. Callers then return to a state by replaying its episode.
        """
        return None

    def restore(self, snapshot: Any, seed: int | None = None) -> None:
        """Return to a state from `save`, which another instance may have taken.

        With a `seed`, random events are drawn afresh from here on. There is no observation until the next step.
        """
        raise NotImplementedError

    @abstractmethod
    def ram(self) -> np.ndarray:
        """Return the flat array that the `map` settings index, such as a console's memory or the player's position.

        The curriculum and the searches read it, and the policy does not. It may be empty.
        """

    @abstractmethod
    def screen(self) -> np.ndarray | None:
        """Return an RGB image for videos and recording, [height, width, 3], or None if there is none."""

    @abstractmethod
    def _reset(self, seed: int) -> Arrays:
        """Begin an episode that depends on `seed` alone, and return its first observation from `spaces.encode`."""

    def _reset_to(self, seed: int, initial_state: InitialState) -> Arrays:
        """Do as `_reset` does, with a demonstration's reset options or initial state. By default these are refused."""
        raise MenteeError(f"it has reset options or initial states, which {self.settings.id} does not take")

    @abstractmethod
    def _step(self, action: Any) -> Step:
        """Hold the action for `_frame_skip` frames, or until the episode ends.

        Return a single observation, since the caller stacks frames. The caller also resets after an episode's end.
        """

    @abstractmethod
    def close(self) -> None:
        """Release the engine, with any processes and files that it holds."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
