"""Demonstrations that hold their observations, whichever kind of file they are in."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mentee.core.action_log import LoggedGame, differences
from mentee.core.errors import MenteeError
from mentee.core.rollout import Rollout
from mentee.core.settings import EnvSettings
from mentee.core.spaces import MASK, VECTOR, Arrays, Choice, Image, Numbers, Spaces, label

# T `actions`, `terminations`, `truncations` and, if known, `rewards`; and T + 1 `observations`, or as many of each
# `observations/key`. All are on the environment's own scale.
Episode = Arrays


class Recording(NamedTuple):
    env: EnvSettings | None  # known only where Mentee wrote the file
    episodes: Iterable[Episode]  # read as they are asked for, and only once
    games: Sequence[LoggedGame] = ()  # the same episodes, if the file says how each begins, so that it can be replayed

    def rollouts(self, settings: EnvSettings, spaces: Spaces) -> Iterator[Rollout]:
        if self.env and (misfits := differences(self.env, settings)):
            raise MenteeError(f"it was recorded under other settings: {'; '.join(misfits)}")
        for episode in self.episodes:
            actions = spaces.actions.from_env(episode["actions"])
            frames = {image.name: _images(_part(episode, image), image, spaces.stack) for image in spaces.images}
            if spaces.vector_parts:
                frames[VECTOR] = np.hstack([_numbers(_part(episode, part), part) for part in spaces.vector_parts])
            if spaces.masked and (masks := episode.get(f"observations/{MASK}")) is not None:
                frames[MASK] = np.stack([spaces.encode_mask(mask) for mask in masks])
            # Absent rewards are NaN, so that whatever needs them can tell.
            rewards = episode.get("rewards", np.full(len(actions), np.nan))
            yield Rollout.of_game(frames, spaces.stack, actions, rewards, episode["terminations"])


def episodes_of(game: Rollout, actions: np.ndarray, spaces: Spaces) -> Iterator[Episode]:
    """Several, if a lost life is an ending. `actions` are the environment's own, which no scaling has rounded."""
    frames = {name: array[spaces.stack - 1 :, 0] for name, array in game.observations.items()}
    seen = {name_of(image): frames[image.name] for image in spaces.images}
    edges = np.cumsum([0, *(part.width for part in spaces.vector_parts)])
    for part, (left, right) in zip(spaces.vector_parts, pairwise(edges), strict=True):
        columns = frames[VECTOR][:, left:right]
        numbers = columns.argmax(1) + part.start if isinstance(part, Choice) else columns.reshape(-1, *part.shape)
        seen[name_of(part)] = numbers
    outcomes = {"rewards": game.rewards, "terminations": game.terminated, "truncations": game.truncated}
    for start, stop in pairwise([0, *np.flatnonzero(game.ended) + 1]):
        episode = {name: array[start : stop + 1] for name, array in seen.items()}
        yield (
            episode
            | {"actions": actions[start:stop]}
            | {name: array[start:stop, 0] for name, array in outcomes.items()}
        )


def name_of(part: Numbers | Choice | Image) -> str:
    return label(part, "observations")


def checked(name: str, array: np.ndarray) -> np.ndarray:
    if array.ndim == 0 or array.dtype.kind not in "biuf":
        raise MenteeError(f"its {name} are not an array of numbers")
    if array.dtype.kind == "f" and not (np.abs(array) <= np.finfo(np.float32).max).all():
        raise MenteeError(f"its {name} hold NaN or infinity")
    return array


def _part(episode: Episode, part: Numbers | Choice | Image) -> np.ndarray:
    if (name := name_of(part)) not in episode:
        raise MenteeError(f"it has no array named {name}")
    return episode[name]


def _images(array: np.ndarray, image: Image, stack: int) -> np.ndarray:
    (height, width, channels), shape = image.shape, array.shape[1:]
    if image.white and array.dtype.kind == "f" and shape == image.native_shape:
        if array.min() < 0 or array.max() > image.white:
            raise MenteeError(f"its images are not from 0 to {image.white:g}")
    elif array.dtype != np.uint8 and (array.min() < 0 or array.max() > 255 or (array % 1).any()):
        raise MenteeError("its images are not whole numbers from 0 to 255")
    if shape == image.native_shape:
        return np.stack([image.encode(frame) for frame in array])
    if channels == 1 and shape in ((stack, height, width), (1, height, width)):
        array = array[:, -1]
    elif channels == 1 and shape == (height, width, stack) and stack != 3:  # three could as well be colours
        array = array[..., -1]
    elif shape != image.shape and (*shape, 1) != image.shape:
        raise MenteeError(f"its observations have shape {shape}, but the environment's have {image.shape}")
    return array.astype(np.uint8, copy=False).reshape(-1, *image.shape)


def _numbers(array: np.ndarray, part: Numbers | Choice) -> np.ndarray:
    shape = part.shape if isinstance(part, Numbers) else ()
    if [size for size in array.shape[1:] if size != 1] != [size for size in shape if size != 1]:
        raise MenteeError(f"its observations have shape {array.shape[1:]}, but the environment's have {shape}")
    numbers = array.astype(np.float32).reshape(len(array), -1)
    if isinstance(part, Numbers):
        return numbers
    one_hot = numbers == part.start + np.arange(part.width)
    if not one_hot.any(axis=1).all():
        raise MenteeError(f"its observations are not all integers from {part.start} to {part.start + part.width - 1}")
    return one_hot.astype(np.float32)
