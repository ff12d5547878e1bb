"""An environment's observations and their translation to what networks read.

Whatever its nesting, an observation becomes named arrays: one uint8 array [height, width, channels] for each image,
and one float32 array, `VECTOR`, for all the rest. Beside them travel `MASK`, the actions that are allowed, and
`MEMORY`, a recurrent policy's state before it reads that observation.
"""

import math
from itertools import accumulate, pairwise
from typing import Any, Literal

import numpy as np

from mentee.core.actions import Actions, ContinuousActions
from mentee.core.errors import MenteeError
from mentee.core.settings import Section

VECTOR, MASK, MEMORY = "vector", "action_mask", "memory"
Arrays = dict[str, np.ndarray]
Kind = Literal["discrete", "continuous", "pixels"]

_CHANNELS_PER_RESIZE = 4  # the most that OpenCV takes
_SLACK = 0.25  # by which an image of floats may leave its range, as noise and interpolation make it


class Numbers(Section):
    path: tuple[str | int, ...] = ()
    shape: tuple[int, ...]
    tiny_ranges: tuple[tuple[int, float], ...] = ()  # the index and range of each number whose bounds are near 0

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    def __str__(self) -> str:
        return f"numbers of shape {self.shape}"

    def encode(self, value: Any) -> np.ndarray:
        return np.array(value, np.float32).reshape(self.width)

    def misfit(self, value: np.ndarray) -> str | None:
        # A flat copy has one plain meaning, and a transposed one has not.
        if sides(value.shape) not in (sides(self.shape), (self.width,)):
            return f"has shape {value.shape}, where its space has {self.shape}"
        return None if (np.abs(value) <= np.finfo(np.float32).max).all() else "holds NaN or infinity"


class Choice(Section):
    path: tuple[str | int, ...] = ()
    width: int
    start: int

    @property
    def shape(self) -> tuple[int]:
        return (self.width,)

    def __str__(self) -> str:
        return f"the integers from {self.start} to {self.start + self.width - 1}"

    def encode(self, value: Any) -> np.ndarray:
        one_hot = np.arange(self.start, self.start + self.width) == np.asarray(value).item()
        if not one_hot.any():
            raise ValueError(value)
        return one_hot.astype(np.float32)

    def misfit(self, value: np.ndarray) -> str | None:
        if value.size == 1 and float(value.item()) - self.start in range(self.width):
            return None
        return f"is {value!s:.40}, where its space has {self}"


class Image(Section):
    path: tuple[str | int, ...] = ()
    shape: tuple[int, int, int]
    channels_first: bool = False
    native_shape: tuple[int, ...] | None = None  # of the environment's own images, where `encode` is all it takes
    white: float | None = None  # for an environment whose images are floats

    @property
    def name(self) -> str:
        return label(self, "image")

    def __str__(self) -> str:
        return f"an image of shape {self.shape}"

    def misfit(self, value: np.ndarray, is_trusted: bool = False) -> str | None:
        """An environment that has shown its scale `is_trusted` to fade to black."""
        if self.native_shape and sides(value.shape) != sides(self.native_shape):
            return f"has shape {value.shape}, where its space has {self.native_shape}"
        white, slack = (self.white, _SLACK * self.white) if self.white else (255, 0)
        # Floats that all lie within the first level are on another scale, and would be black.
        too_dark = white > 1 and value.dtype.kind == "f" and 0 < value.max() <= 1 and not (self.white and is_trusted)
        if -slack <= value.min() and value.max() <= white + slack and not too_dark:
            return None
        space = f"floats from 0 to {self.white:g}" if self.white else "whole numbers from 0 to 255"
        return f"has {value.dtype} pixels from {value.min():g} to {value.max():g}, where its space has {space}"

    def encode(self, value: Any) -> np.ndarray:
        import cv2

        height, width, channels = self.shape
        image: np.ndarray = np.asarray(value)
        is_usual = image.dtype == np.uint8 and not self.white and self.native_shape in (None, image.shape)
        if not is_usual:
            if self.misfit(image, is_trusted=True):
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
    import cv2

    return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)


class Spaces(Section):
    vector_parts: tuple[Numbers | Choice, ...] = ()
    images: tuple[Image, ...] = ()
    actions: Actions
    stack: int = 1
    masked: bool = False
    unread: tuple[str, ...] = ()  # the parts that are text
    time_limit: int | None = None  # the environment's own, in steps, where it is known
    memory: int = 0  # the policy's, so 0 in an emulator's own spaces

    @property
    def discrete(self) -> bool:
        return not isinstance(self.actions, ContinuousActions)

    @property
    def kinds(self) -> list[Kind]:
        """The groups of defaults that apply, weakest first."""
        action_kind: Kind = "discrete" if self.discrete else "continuous"
        return [action_kind, "pixels"] if self.images else [action_kind]

    @property
    def vector_width(self) -> int:
        return sum(part.width for part in self.vector_parts)

    def vector_layout(self) -> list[tuple[Numbers | Choice, slice]]:
        """Each part, and where the vector holds it."""
        bounds = pairwise(accumulate((part.width for part in self.vector_parts), initial=0))
        return [(part, slice(*pair)) for part, pair in zip(self.vector_parts, bounds, strict=True)]

    def empty_observations(self, *leading: int) -> Arrays:
        arrays: Arrays = {image.name: np.zeros((*leading, *image.shape), np.uint8) for image in self.images}
        if self.vector_parts:
            arrays[VECTOR] = np.zeros((*leading, self.vector_width), np.float32)
        if self.masked:
            arrays[MASK] = np.ones((*leading, self.actions.width), bool)
        if self.memory:
            arrays[MEMORY] = np.zeros((*leading, self.memory), np.float32)
        return arrays

    def stack_observations(self, observations: list[Arrays]) -> Arrays:
        arrays = self.empty_observations(len(observations))
        for row, observation in enumerate(observations):
            for name, frame in observation.items():
                arrays[name][row] = frame
        return arrays

    def encode(self, observation: Any) -> Arrays:
        """A copy, since environments may reuse their buffers."""
        arrays = {image.name: image.encode(pick(observation, image.path)) for image in self.images}
        if parts := [part.encode(pick(observation, part.path)) for part in self.vector_parts]:
            arrays[VECTOR] = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return arrays

    def misfit(self, observation: Any) -> str | None:
        """What is wrong with it, if anything, as the end of a sentence."""
        for part in (*self.vector_parts, *self.images):
            try:
                value = np.asarray(pick(observation, part.path))
            except (LookupError, TypeError):
                return f"has no part {label(part)}"
            except ValueError:  # rows of different lengths
                value = np.array(None)
            if problem := part.misfit(value) if value.dtype.kind in "biuf" else "is not an array of numbers":
                return f"has a part {label(part)} which {problem}" if part.path else problem
        return None

    def difference(self, trained: "Spaces") -> str | None:
        """Why weights that were trained on other spaces would mean something else here, if they would."""
        for what, now, then in zip(("actions", "observations"), self._described(), trained._described(), strict=True):
            if now != then:
                return f"its {what} were {then:.300}, and are now {now:.300}"
        return None

    def _described(self) -> tuple[str, str]:
        parts = [f"{label(part)} {part}".lstrip() for part in (*self.vector_parts, *self.images)]
        return str(self.actions), ", ".join(parts) + (f", in stacks of {self.stack}" if self.stack > 1 else "")

    def encode_mask(self, mask: Any) -> np.ndarray:
        """One flat array, or an array for each part. A last observation often has none, which allows everything."""
        if mask is None:
            return np.ones(self.actions.width, bool)
        flat = np.concatenate([np.ravel(part) for part in mask]) if isinstance(mask, tuple | list) else np.ravel(mask)
        if len(flat) != self.actions.width:
            raise MenteeError(f"An action mask has {len(flat)} entries, for {self.actions.width} actions.")
        return flat != 0


def sides(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Without the axes of size 1."""
    return tuple(side for side in shape if side != 1)


def pick(observation: Any, path: tuple[str | int, ...]) -> Any:
    for key in path:
        observation = observation[key]
    return observation


def label(part: Numbers | Choice | Image, *prefix: str) -> str:
    """Its keys and indices within a nested observation, joined by slashes."""
    return "/".join([*prefix, *map(str, part.path)])
