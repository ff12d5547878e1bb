"""Observation spaces, and the conversion of an environment's observations to the arrays that networks read.

However it is nested, an observation becomes named arrays: one uint8 array `[height, width, channels]` for each image,
and one float32 array, `VECTOR`, for all the rest. Two more arrays may go with them: `MASK`, the actions that are
allowed, and `MEMORY`, a recurrent policy's state before it reads that observation.
"""

import math
from itertools import accumulate, pairwise
from typing import Any, Literal

import numpy as np

from mentee.core.actions import Actions, ContinuousActions
from mentee.core.errors import MenteeError
from mentee.core.settings import Section

VECTOR = "vector"
"""The key of the float32 array that holds all of an observation but its images."""
MASK = "action_mask"
"""The key of the boolean array that says which actions are allowed."""
MEMORY = "memory"
"""The key of a recurrent policy's state before it reads the observation."""

Arrays = dict[str, np.ndarray]
"""NumPy arrays by name, such as encoded observations or a network's weights."""
Kind = Literal["discrete", "continuous", "pixels", "small", "long"]
"""A kind of environment that can have its own defaults.

Every environment has discrete or continuous actions. It may also be one of these:

- `pixels`: it has images.
- `small`: it has continuous actions, and up to 8 observed numbers.
- `long`: it has discrete actions and a time limit of 1,000 steps or more, and the run has no images or demonstrations.
"""

_SMALL_WIDTH = 8
_CHANNELS_PER_RESIZE = 4  # the most that OpenCV takes
_PIXEL_TOLERANCE = 0.25  # the share by which float pixels may leave their range, as noise and interpolation make them


class Numbers(Section):
    """A numeric part of an observation, such as a `Box` that is not an image. It is flattened into the vector.

    Attributes:
        path: The keys and indices that lead to this part within a nested observation.
        shape: Its shape in the environment.
        tiny_ranges: The index and range of each number whose bounds are near 0.
    """

    path: tuple[str | int, ...] = ()
    shape: tuple[int, ...]
    tiny_ranges: tuple[tuple[int, float], ...] = ()

    @property
    def width(self) -> int:
        """The number of entries that this part has in the vector."""
        return math.prod(self.shape)

    def __str__(self) -> str:
        return f"numbers of shape {self.shape}"

    def encode(self, value: Any) -> np.ndarray:
        """Return the value as a flat float32 array."""
        return np.array(value, np.float32).reshape(self.width)

    def misfit(self, value: np.ndarray) -> str | None:
        """Describe how the value fails to fit this part, or return None if it fits."""
        # A flattened value is unambiguous, and so is accepted. A transposed one is not.
        if squeezed_shape(value.shape) not in (squeezed_shape(self.shape), (self.width,)):
            return f"has shape {value.shape}, where its space has {self.shape}"
        return None if (np.abs(value) <= np.finfo(np.float32).max).all() else "holds NaN or infinity"


class Choice(Section):
    """A `Discrete` part of an observation. It is one-hot encoded in the vector.

    Attributes:
        path: The keys and indices that lead to this part within a nested observation.
        width: The number of possible values.
        start: The lowest value.
    """

    path: tuple[str | int, ...] = ()
    width: int
    start: int

    @property
    def shape(self) -> tuple[int]:
        """The shape of the one-hot encoding."""
        return (self.width,)

    def __str__(self) -> str:
        return f"the integers from {self.start} to {self.start + self.width - 1}"

    def encode(self, value: Any) -> np.ndarray:
        """Return the value as a one-hot float32 array. Raise `ValueError` if it is out of range."""
        one_hot = np.arange(self.start, self.start + self.width) == np.asarray(value).item()
        if not one_hot.any():
            raise ValueError(value)
        return one_hot.astype(np.float32)

    def misfit(self, value: np.ndarray) -> str | None:
        """Describe how the value fails to fit this part, or return None if it fits."""
        if value.size == 1 and float(value.item()) - self.start in range(self.width):
            return None
        return f"is {value!s:.40}, where its space has {self}"


class Image(Section):
    """An image within an observation. It is resized, and stored as uint8 with the channels last.

    Attributes:
        path: The keys and indices that lead to this part within a nested observation.
        shape: The height, width and channels after encoding.
        channels_first: Whether the environment puts the channels first.
        native_shape: The shape of the environment's own images, if `encode` is all the preprocessing that they need.
        white: The value of a white pixel, if the environment's images are floats.
    """

    path: tuple[str | int, ...] = ()
    shape: tuple[int, int, int]
    channels_first: bool = False
    native_shape: tuple[int, ...] | None = None
    white: float | None = None

    @property
    def name(self) -> str:
        """The key of this image among the named arrays."""
        return label(self, "image")

    def __str__(self) -> str:
        return f"an image of shape {self.shape}"

    def misfit(self, value: np.ndarray, allow_dark: bool = False) -> str | None:
        """Describe how the value fails to fit this image, or return None if it fits.

        `allow_dark` accepts nearly black floats, since an environment whose scale has been checked may fade to black.
        """
        if self.native_shape and squeezed_shape(value.shape) != squeezed_shape(self.native_shape):
            return f"has shape {value.shape}, where its space has {self.native_shape}"
        white = self.white or 255
        tolerance = _PIXEL_TOLERANCE * self.white if self.white else 0
        # Floats that all lie within the first grey level are on another scale, and would come out black.
        too_dark = white > 1 and value.dtype.kind == "f" and 0 < value.max() <= 1
        if self.white and allow_dark:
            too_dark = False
        if -tolerance <= value.min() and value.max() <= white + tolerance and not too_dark:
            return None
        space = f"floats from 0 to {self.white:g}" if self.white else "whole numbers from 0 to 255"
        return f"has {value.dtype} pixels from {value.min():g} to {value.max():g}, where its space has {space}"

    def encode(self, value: Any) -> np.ndarray:
        """Convert the environment's image to a uint8 array of `shape`. Raise `ValueError` if it does not fit."""
        import cv2

        height, width, channels = self.shape
        image: np.ndarray = np.asarray(value)
        is_usual = image.dtype == np.uint8 and not self.white and self.native_shape in (None, image.shape)
        if not is_usual:
            if self.misfit(image, allow_dark=True):
                raise ValueError(value)
            image = image.reshape(self.native_shape or image.shape)
        if self.white:
            image = np.rint(image * (255 / self.white)).clip(0, 255)
        image = image.astype(np.uint8, copy=False)
        if self.channels_first:
            image = image.reshape(-1, *image.shape[-2:]).transpose(1, 2, 0)
        elif image.ndim == 4:
            image = np.concatenate(image, axis=-1)
        if channels == 1 and image.shape[2:] == (3,):
            image = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
        if channels <= _CHANNELS_PER_RESIZE:
            return resize(image, height, width).reshape(self.shape)
        groups = np.split(image, range(_CHANNELS_PER_RESIZE, channels, _CHANNELS_PER_RESIZE), axis=-1)
        return np.dstack([resize(group, height, width) for group in groups])


def resize(image: np.ndarray, height: int, width: int) -> np.ndarray:
    """Resize an image by area interpolation."""
    import cv2

    return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)


class VectorTraits(Section):
    """How a user's vector environment behaves.

    Attributes:
        autoreset: Its autoreset mode.
        fixed_width: Its number of environments, if that cannot be chosen.
    """

    autoreset: Literal["next_step", "same_step", "disabled"]
    fixed_width: int | None = None


class Spaces(Section):
    """An environment's observation and action spaces, as the policy sees them.

    Attributes:
        vector_parts: The parts of an observation that are concatenated into the `VECTOR` array, in order.
        images: The parts that are images. Each becomes an array of its own.
        actions: The action space. Its `width` is the number of discrete actions, or of continuous dimensions.
        stack: The number of frames in a frame stack.
        masked: Whether observations come with an action mask.
        unread: The parts that are text, which the policy ignores.
        time_limit: The environment's own time limit in steps, if it is known.
        memory: The size of the policy's recurrent state. It is 0 without one, and in an emulator's own spaces.
        vector_env: How the environment behaves, if it is a vector environment. The spaces are then those of one row.
    """

    vector_parts: tuple[Numbers | Choice, ...] = ()
    images: tuple[Image, ...] = ()
    actions: Actions
    stack: int = 1
    masked: bool = False
    unread: tuple[str, ...] = ()
    time_limit: int | None = None
    memory: int = 0
    vector_env: VectorTraits | None = None

    @property
    def discrete(self) -> bool:
        """Whether the actions are discrete or multi-discrete, rather than continuous."""
        return not isinstance(self.actions, ContinuousActions)

    @property
    def kinds(self) -> list[Kind]:
        """The kinds of environment whose default settings apply here. Later ones override earlier ones."""
        action_kind: Kind = "discrete" if self.discrete else "continuous"
        if self.images:
            return [action_kind, "pixels"]
        is_small = not self.discrete and self.stack * self.vector_width <= _SMALL_WIDTH
        return [action_kind, "small"] if is_small else [action_kind]

    @property
    def fixed_width(self) -> int | None:
        """The number of environments that the user's vector environment always holds, if there is such a number."""
        return self.vector_env.fixed_width if self.vector_env else None

    @property
    def vector_width(self) -> int:
        """The length of the `VECTOR` array for one frame."""
        return sum(part.width for part in self.vector_parts)

    def vector_layout(self) -> list[tuple[Numbers | Choice, slice]]:
        """Return each vector part with the slice of the vector that holds it."""
        bounds = pairwise(accumulate((part.width for part in self.vector_parts), initial=0))
        return [(part, slice(*pair)) for part, pair in zip(self.vector_parts, bounds, strict=True)]

    def empty_observations(self, *leading: int) -> Arrays:
        """Return blank observations with these leading dimensions: zeros, and a mask that allows every action."""
        arrays: Arrays = {image.name: np.zeros((*leading, *image.shape), np.uint8) for image in self.images}
        if self.vector_parts:
            arrays[VECTOR] = np.zeros((*leading, self.vector_width), np.float32)
        if self.masked:
            arrays[MASK] = np.ones((*leading, self.actions.width), bool)
        if self.memory:
            arrays[MEMORY] = np.zeros((*leading, self.memory), np.float32)
        return arrays

    def stack_observations(self, observations: list[Arrays]) -> Arrays:
        """Stack encoded observations along a new first axis. An array that they lack is left blank."""
        arrays = self.empty_observations(len(observations))
        for row, observation in enumerate(observations):
            for name, frame in observation.items():
                arrays[name][row] = frame
        return arrays

    def encode(self, observation: Any) -> Arrays:
        """Convert one of the environment's observations to named arrays.

        The arrays are copies, since environments may reuse their buffers.
        """
        arrays = {image.name: image.encode(pick(observation, image.path)) for image in self.images}
        parts = [part.encode(pick(observation, part.path)) for part in self.vector_parts]
        if parts:
            arrays[VECTOR] = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return arrays

    def misfit(self, observation: Any) -> str | None:
        """Describe how an observation fails to fit, as the end of a sentence about it, or return None if it fits."""
        for part in (*self.vector_parts, *self.images):
            try:
                value = np.asarray(pick(observation, part.path))
            except LookupError, TypeError:
                return f"has no part {label(part)}"
            except ValueError:  # rows of different lengths
                value = np.array(None)
            is_numeric = value.dtype.kind in "biuf"
            problem = part.misfit(value) if is_numeric else "is not an array of numbers"
            if problem:
                return f"has a part {label(part)} which {problem}" if part.path else problem
        return None

    def difference(self, trained: Spaces) -> str | None:
        """Describe how these spaces differ from those that some weights were `trained` on, or return None."""
        for what, now, then in zip(("actions", "observations"), self._describe(), trained._describe(), strict=True):
            if now != then:
                return f"its {what} were {then:.300}, and are now {now:.300}"
        return None

    def _describe(self) -> tuple[str, str]:
        parts = [f"{label(part)} {part}".lstrip() for part in (*self.vector_parts, *self.images)]
        observations = ", ".join(parts)
        if self.stack > 1:
            observations += f", in stacks of {self.stack}"
        return str(self.actions), observations

    def encode_mask(self, mask: Any) -> np.ndarray:
        """Convert the environment's action mask to one flat boolean array.

        The mask is one array, or an array for each part of the action. None allows every action, since an episode's
        last observation often has no mask.
        """
        if mask is None:
            return np.ones(self.actions.width, bool)
        flat = np.concatenate([np.ravel(part) for part in mask]) if isinstance(mask, tuple | list) else np.ravel(mask)
        if len(flat) != self.actions.width:
            raise MenteeError(f"An action mask has {len(flat)} entries, for {self.actions.width} actions.")
        return flat != 0


def squeezed_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return the shape without its axes of size 1."""
    return tuple(side for side in shape if side != 1)


def pick(observation: Any, path: tuple[str | int, ...]) -> Any:
    """Return the part of a nested observation that these keys and indices lead to."""
    for key in path:
        observation = observation[key]
    return observation


def label(part: Numbers | Choice | Image, *prefix: str) -> str:
    """Return a part's name: any prefix, and its keys and indices within a nested observation, joined by slashes."""
    return "/".join([*prefix, *map(str, part.path)])
