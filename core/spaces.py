"""An environment's observations and actions, and their translation to what networks read and write.

Whatever its nesting, an observation becomes named arrays: one uint8 array [height, width, channels] for each image,
and one float32 array, `VECTOR`, for all the rest.
"""

import math
from functools import cached_property
from typing import Any, Literal

import numpy as np

from mentee.core.errors import MenteeError
from mentee.core.settings import Section

VECTOR = "vector"
Arrays = dict[str, np.ndarray]
Kind = Literal["discrete", "continuous", "pixels"]


class Numbers(Section):
    path: tuple[str | int, ...] = ()
    shape: tuple[int, ...]

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    def encode(self, value: Any) -> np.ndarray:
        return np.array(value, np.float32).reshape(-1)


class Choice(Section):
    path: tuple[str | int, ...] = ()
    width: int
    start: int

    def encode(self, value: Any) -> np.ndarray:
        return (np.arange(self.width) == value - self.start).astype(np.float32)


class Image(Section):
    path: tuple[str | int, ...] = ()
    shape: tuple[int, int, int]
    channels_first: bool = False
    native_shape: tuple[int, ...] | None = None  # of the environment's own images, where `encode` is all it takes

    @property
    def name(self) -> str:
        return "/".join(["image", *map(str, self.path)])

    def encode(self, value: Any) -> np.ndarray:
        import cv2

        height, width, channels = self.shape
        image: np.ndarray = np.asarray(value, np.uint8)
        if self.channels_first:
            image = image.transpose(1, 2, 0)
        if channels == 1 and image.shape[2:] == (3,):
            image = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
        return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA).reshape(self.shape)


class DiscreteActions(Section):
    """The policy picks an index from 0; the environment's actions may start elsewhere."""

    count: int
    start: int = 0

    @property
    def width(self) -> int:
        return self.count

    def empty(self, *leading: int) -> np.ndarray:
        return np.zeros(leading, np.int64)

    def noise(self, rng: np.random.Generator, *leading: int) -> np.ndarray:
        return rng.gumbel(size=(*leading, self.count)).astype(np.float32)

    def to_env(self, actions: np.ndarray) -> Any:
        return (actions + self.start).tolist()

    def from_env(self, actions: np.ndarray) -> np.ndarray:
        if actions.size != len(actions):
            raise MenteeError(f"its actions have shape {actions.shape[1:]}, but the environment takes one integer")
        indices = actions.reshape(-1).astype(np.float64) - self.start
        misfits = indices[~np.isin(indices, np.arange(self.count))]
        if len(misfits):
            raise MenteeError(
                f"it has action {misfits[0] + self.start:g}, "
                f"but the environment's are the integers from {self.start} to {self.start + self.count - 1}"
            )
        return indices.astype(np.int64)


class ContinuousActions(Section):
    """The policy acts in [-1, 1] wherever the environment has bounds, and on the environment's scale elsewhere."""

    model_config = Section.model_config | {"allow_inf_nan": True, "ser_json_inf_nan": "strings"}

    shape: tuple[int, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]
    dtype: Literal["float16", "float32", "float64"] = "float32"

    @property
    def width(self) -> int:
        return len(self.low)

    @property
    def bounded(self) -> bool:
        return all(map(math.isfinite, self.low + self.high))

    @cached_property
    def _centre_and_radius(self) -> tuple[tuple[float, ...], ...]:
        bounds = zip(self.low, self.high, strict=True)
        ranges = [((low + high) / 2, (high - low) / 2) if 0 < high - low < math.inf else (0, 1) for low, high in bounds]
        return tuple(zip(*ranges, strict=True))

    def empty(self, *leading: int) -> np.ndarray:
        return np.zeros((*leading, self.width), np.float32)

    def noise(self, rng: np.random.Generator, *leading: int) -> np.ndarray:
        return rng.standard_normal((*leading, self.width), np.float32)

    def to_env(self, actions: np.ndarray) -> Any:
        centre, radius = self._centre_and_radius
        return (actions * radius + centre).clip(self.low, self.high).astype(self.dtype).reshape(-1, *self.shape)

    def from_env(self, actions: np.ndarray) -> np.ndarray:
        if actions.size != len(actions) * self.width:
            raise MenteeError(f"its actions have shape {actions.shape[1:]}, but the environment's have {self.shape}")
        centre, radius = self._centre_and_radius
        flat = actions.reshape(-1, self.width).astype(np.float64)
        if not (np.abs(flat - flat.clip(self.low, self.high)) <= 1e-3 * np.array(radius)).all():
            raise MenteeError(f"it has actions outside the environment's bounds, {self.low} to {self.high}")
        return ((flat - centre) / radius).astype(np.float32)


class Spaces(Section):
    vector_parts: tuple[Numbers | Choice, ...] = ()
    images: tuple[Image, ...] = ()
    actions: DiscreteActions | ContinuousActions
    stack: int = 1

    @property
    def discrete(self) -> bool:
        return isinstance(self.actions, DiscreteActions)

    @property
    def kinds(self) -> list[Kind]:
        """The groups of defaults that apply, weakest first."""
        action_kind: Kind = "discrete" if self.discrete else "continuous"
        return [action_kind, "pixels"] if self.images else [action_kind]

    @property
    def vector_width(self) -> int:
        return sum(part.width for part in self.vector_parts)

    def empty_observations(self, *leading: int) -> Arrays:
        arrays: Arrays = {image.name: np.zeros((*leading, *image.shape), np.uint8) for image in self.images}
        if self.vector_parts:
            arrays[VECTOR] = np.zeros((*leading, self.vector_width), np.float32)
        return arrays

    def stack_observations(self, observations: list[Arrays]) -> Arrays:
        arrays = self.empty_observations(len(observations))
        for name, array in arrays.items():
            for row, observation in enumerate(observations):
                array[row] = observation[name]
        return arrays

    def encode(self, observation: Any) -> Arrays:
        """A copy, since environments may reuse their buffers."""
        arrays = {image.name: image.encode(_pick(observation, image.path)) for image in self.images}
        if parts := [part.encode(_pick(observation, part.path)) for part in self.vector_parts]:
            arrays[VECTOR] = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return arrays


def _pick(observation: Any, path: tuple[str | int, ...]) -> Any:
    for key in path:
        observation = observation[key]
    return observation
