"""Reads Gymnasium's spaces as Mentee's."""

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
_TINY = 0.01
_WIDEST = 2**20  # of the vector, and of the policy's outputs


def read_spaces(observations: Space[Any], actions: Space[Any], settings: EnvSettings) -> Spaces:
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
        if width > _WIDEST:
            raise MenteeError(f"The {what} of {settings.id} take {width:,} numbers, over the limit of {_WIDEST:,}.")
    return spaces


def _observation_parts(
    space: Space[Any], path: Path, settings: EnvSettings
) -> Iterator[Numbers | Choice | Image | str]:
    match space:
        case Dict() | Tuple():
            for key, member in space.items() if isinstance(space, Dict) else enumerate(space):
                yield from _observation_parts(member, (*path, key), settings)
        case Discrete():
            yield Choice(path=path, width=int(space.n), start=int(space.start))
        case Box() | MultiBinary() | MultiDiscrete():
            if math.prod(space.shape):
                yield _image(space, path, settings) or Numbers(path=path, shape=space.shape, tiny_ranges=_tiny(space))
        case _ if space.dtype is not None and space.dtype.kind == "U":
            yield "/".join(map(str, path))
        case _:
            raise MenteeError(f"{type(space).__name__} observations are not supported. Wrap them into a Box.")


def _image(space: Space[Any], path: Path, settings: EnvSettings) -> Image | None:
    shape = space.shape or ()
    white = _white(space) if settings.convert_images and len(shape) > 2 else None
    if (space.dtype != np.uint8 and not white) or len(shape) not in (2, 3, 4 if settings.convert_images else 3):
        return None
    channels_first = len(shape) > 2 and shape[-3] < min(shape[-2:])
    height, width = shape[-2:] if channels_first or len(shape) == 2 else shape[-3:-1]
    if min(height, width) < SMALLEST_IMAGE and settings.size is None:
        return None
    size = settings.size or ((84, 84) if max(height, width) > _LARGEST_UNRESIZED else (height, width))
    channels = math.prod(shape) // (height * width)
    return Image(path=path, shape=(*size, channels), channels_first=channels_first, native_shape=shape, white=white)


def _tiny(space: Space[Any]) -> tuple[tuple[int, float], ...]:
    if not isinstance(space, Box):
        return ()
    low, high = space.low.ravel().astype(float), space.high.ravel().astype(float)
    places = np.flatnonzero((low > -_TINY) & (low < high) & (high < _TINY))
    return tuple(zip(places.tolist(), (high[places] - low[places]).tolist(), strict=True))


def _white(space: Space[Any]) -> float | None:
    if isinstance(space, Box) and space.dtype.kind == "f" and not space.low.any():
        return next((white for white in (1, 255) if (space.high == white).all()), None)
    return None


def read_actions(space: Space[Any]) -> Actions:
    match space:
        case Discrete():
            return DiscreteActions(count=int(space.n), start=int(space.start))
        case MultiDiscrete():
            return _multi(space, space.nvec, space.start)
        case MultiBinary():
            return _multi(space, np.full(space.shape, 2), np.zeros(space.shape, int))
        case Box() if space.dtype.kind == "f" and space.low.size:
            # Environments write "no bound" as the largest float as often as they write infinity.
            low, high = (
                np.where(np.abs(bound) > 1e30, np.copysign(np.inf, bound), bound).ravel().tolist()
                for bound in (space.low.astype(float), space.high.astype(float))
            )
            return ContinuousActions(shape=space.shape, low=low, high=high, dtype=str(space.dtype))
        case Box() if space.low.size:
            return _multi(space, space.high.astype(float) - space.low + 1, space.low)
    raise MenteeError(
        f"The action space {space} is not supported. Wrap it into a Discrete, MultiDiscrete, MultiBinary or Box."
    )


def _multi(space: Space[Any], counts: np.ndarray, starts: np.ndarray) -> MultiActions:
    pairs = zip(counts.ravel().tolist(), starts.ravel().tolist(), strict=True)
    parts = tuple(DiscreteActions(count=int(count), start=int(start)) for count, start in pairs)
    return MultiActions(parts=parts, shape=space.shape, dtype=str(space.dtype))
