"""Converts Gymnasium's observation and action spaces to Mentee's `Spaces`."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from mentee.core.actions import Actions, ContinuousActions, DiscreteActions, MultiActions
from mentee.core.errors import MenteeError
from mentee.core.settings import EnvSettings
from mentee.core.spaces import Choice, Image, Numbers, Spaces

Path = tuple[str | int, ...]

# The default convolutions need 36 pixels a side; anything smaller is read as a vector.
SMALLEST_IMAGE = 36
_LARGEST_UNRESIZED = 128
_RESIZED = (84, 84)
_TINY = 0.01
_MAX_WIDTH = 2**20  # of the vector, and of the policy's outputs


def read_spaces(observations: Space[Any], actions: Space[Any], settings: EnvSettings) -> Spaces:
    """Convert an environment's two spaces, and refuse any that a policy cannot be built for."""
    parts = list(_observation_parts(observations, (), settings))
    spaces = Spaces(
        vector_parts=tuple(part for part in parts if isinstance(part, Numbers | Choice)),
        images=tuple(part for part in parts if isinstance(part, Image)),
        unread=tuple(part for part in parts if isinstance(part, str)),
        actions=read_actions(actions),
        stack=settings.frame_stack or 1,
    )
    if not spaces.images and not spaces.vector_width:
        raise MenteeError(f"The observation space {observations} holds no numbers. Wrap it into a Box.")
    for what, width in (("observations", spaces.vector_width), ("actions", spaces.actions.width)):
        if width > _MAX_WIDTH:
            raise MenteeError(f"The {what} of {settings.id} take {width:,} numbers, over the limit of {_MAX_WIDTH:,}.")
    return spaces


def _observation_parts(
    space: Space[Any], path: Path, settings: EnvSettings
) -> Iterator[Numbers | Choice | Image | str]:
    """Yield the leaves of a nested observation space. Text, which policies do not read, is yielded as its path."""
    match space:
        case Dict() | Tuple():
            members = space.items() if isinstance(space, Dict) else enumerate(space)
            for key, member in members:
                yield from _observation_parts(member, (*path, key), settings)
        case Discrete():
            yield Choice(path=path, width=int(space.n), start=int(space.start))
        case Box() | MultiBinary() | MultiDiscrete():
            if math.prod(space.shape):
                image = _image(space, path, settings)
                yield image or Numbers(path=path, shape=space.shape, tiny_ranges=_tiny_ranges(space))
        case _ if space.dtype is not None and space.dtype.kind == "U":
            yield "/".join(map(str, path))
        case _:
            raise MenteeError(f"{type(space).__name__} observations are not supported. Wrap them into a Box.")


def _image(space: Space[Any], path: Path, settings: EnvSettings) -> Image | None:
    """Return the space as an image, or None if it should be read as a vector."""
    shape = space.shape or ()
    white = _white_level(space) if settings.convert_images and len(shape) > 2 else None
    holds_pixels = space.dtype == np.uint8 or white is not None
    most_dimensions = 4 if settings.convert_images else 3
    if not holds_pixels or not 2 <= len(shape) <= most_dimensions:
        return None
    channels_first = len(shape) > 2 and shape[-3] < min(shape[-2:])
    height, width = shape[-2:] if channels_first or len(shape) == 2 else shape[-3:-1]
    if min(height, width) < SMALLEST_IMAGE and settings.size is None:
        return None
    default_size = _RESIZED if max(height, width) > _LARGEST_UNRESIZED else (height, width)
    size = settings.size or default_size
    channels = math.prod(shape) // (height * width)
    return Image(path=path, shape=(*size, channels), channels_first=channels_first, native_shape=shape, white=white)


def _tiny_ranges(space: Space[Any]) -> tuple[tuple[int, float], ...]:
    """Return the flat index and the range of each entry whose bounds both lie within `_TINY` of 0."""
    if not isinstance(space, Box):
        return ()
    low, high = space.low.ravel().astype(float), space.high.ravel().astype(float)
    indices = np.flatnonzero((low > -_TINY) & (low < high) & (high < _TINY))
    return tuple(zip(indices.tolist(), (high[indices] - low[indices]).tolist(), strict=True))


def _white_level(space: Space[Any]) -> float | None:
    """Return the value of a white pixel, if the space holds floats from 0 to 1 or from 0 to 255."""
    if isinstance(space, Box) and space.dtype.kind == "f" and not space.low.any():
        return next((white for white in (1, 255) if (space.high == white).all()), None)
    return None


def read_actions(space: Space[Any]) -> Actions:
    """Convert an action space. A `Box` of integers becomes one discrete choice for each entry."""
    match space:
        case Discrete():
            return DiscreteActions(count=int(space.n), start=int(space.start))
        case MultiDiscrete():
            return _multi_actions(space, space.nvec, space.start)
        case MultiBinary():
            return _multi_actions(space, np.full(space.shape, 2), np.zeros(space.shape, int))
        case Box() if space.dtype.kind == "f" and space.low.size:
            # Environments write "no bound" as the largest float as often as they write infinity.
            low, high = (
                np.where(np.abs(bound) > 1e30, np.copysign(np.inf, bound), bound).ravel().tolist()
                for bound in (space.low.astype(float), space.high.astype(float))
            )
            return ContinuousActions(shape=space.shape, low=low, high=high, dtype=str(space.dtype))
        case Box() if space.low.size:
            return _multi_actions(space, space.high.astype(float) - space.low + 1, space.low)
    raise MenteeError(
        f"The action space {space} is not supported. Wrap it into a Discrete, MultiDiscrete, MultiBinary or Box."
    )


def _multi_actions(space: Space[Any], counts: np.ndarray, starts: np.ndarray) -> MultiActions:
    pairs = zip(counts.ravel().tolist(), starts.ravel().tolist(), strict=True)
    parts = tuple(DiscreteActions(count=int(count), start=int(start)) for count, start in pairs)
    return MultiActions(parts=parts, shape=space.shape, dtype=str(space.dtype))
