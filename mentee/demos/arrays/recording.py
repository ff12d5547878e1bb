"""Demonstrations that hold their observations, whichever kind of file they are in."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from mentee.core.actions import ContinuousActions
from mentee.core.errors import MenteeError, notify
from mentee.core.rollout import Rollout, learnt_returns
from mentee.core.settings import AlgorithmSettings, EnvSettings
from mentee.core.spaces import MASK, VECTOR, Arrays, Choice, Image, Numbers, Spaces, label, sides
from mentee.demos.arrays.episodes import EpisodeTable
from mentee.demos.arrays.tables import Table

# T `actions`, `terminations`, `truncations` and, if known, `rewards`; and T + 1 `observations`, or as many of each
# `observations/key`. All are on the environment's own scale.
EpisodeArrays = Arrays

ATARI_SCREEN = (210, 160)
# On the policy's scale. An action is on another scale altogether if most of its values are this far out of bounds.
_ROUNDING, _FAR = 1e-3, 0.5


class Declaration(NamedTuple):
    """What another library's file says of the environment that it was recorded in."""

    spec: dict[str, Any]  # Gymnasium's, as JSON. It is empty if there is none
    observations: Any  # Gymnasium's space, if it is known
    actions: Any  # Gymnasium's space, or Mentee's words for it


class Piece(NamedTuple):
    """A stretch of demonstrations."""

    rollout: Rollout
    episodes: int  # that end in it
    success: bool | None = None  # of that one episode, if the environment says


class Recording(NamedTuple):
    env: EnvSettings | None  # known only where Mentee played the episodes
    tables: Iterable[Table]  # read as they are asked for, and only once
    has_initial_states: bool = False  # if so, it is played again like an action log wherever an environment is given
    declaration: Declaration | None = None

    def structures(self, spaces: Spaces | None) -> Iterator[EpisodeTable]:
        for table in self.tables:
            if not (structure := EpisodeTable(table, spaces, exact=self.env is not None)).names:
                raise MenteeError("it has no array named observations")
            yield structure

    def episodes(self, spaces: Spaces | None) -> Iterator[EpisodeArrays]:
        for steps in self.structures(spaces):
            for span in steps.spans():
                actions, terminated = steps.actions(span), steps.terminated[span]
                if spaces and spaces.discrete:
                    actions = np.array(spaces.actions.to_env(spaces.actions.from_env(actions)))
                outcomes = {"terminations": terminated, "truncations": steps.ended[span] & ~terminated}
                rewards = {} if steps.rewards is None else {"rewards": steps.rewards[span].astype(np.float64)}
                yield steps.observations(span)[0] | {"actions": actions} | rewards | outcomes

    def pieces(self, settings: EnvSettings, spaces: Spaces, algo: AlgorithmSettings, most: int) -> Iterator[Piece]:
        """Of up to `most` steps each."""
        if self.env and (problem := self.env.misfit(settings)):
            raise MenteeError(problem)
        bounds = _BoundsCheck(spaces.actions) if isinstance(spaces.actions, ContinuousActions) else None
        for steps in self.structures(spaces):
            # Absent rewards are NaN, so that whatever needs them can tell.
            rewards = np.full(len(steps), np.nan) if steps.rewards is None else steps.rewards
            returns = learnt_returns(rewards, steps.ended, algo)
            for span in steps.spans(most):
                actions, terminated = steps.actions(span), steps.terminated[span, None]
                if bounds:
                    bounds.add(actions)
                seen, finals = (_encoded(arrays, spaces) for arrays in steps.observations(span, spaces.stack))
                rollout = Rollout(
                    observations={name: array[:, None] for name, array in seen.items()},
                    final_observations=finals,
                    actions=spaces.actions.from_env(actions)[:, None],
                    log_probs=np.zeros(terminated.shape, np.float32),
                    rewards=rewards[span, None].astype(np.float32),
                    terminated=terminated,
                    truncated=steps.ended[span, None] & ~terminated,
                    slots=np.zeros(1, np.int64),
                    elapsed=np.array([steps.elapsed(span.start)]),
                    versions=np.zeros(1, np.int64),
                    returns=returns[span, None],
                )
                yield Piece(rollout, int(steps.scored[span].sum()))
        if bounds:
            bounds.conclude()


class _BoundsCheck:
    def __init__(self, space: ContinuousActions) -> None:
        self._space, self._steps, self._clipped, self._far = space, 0, 0, np.zeros(space.width)

    def add(self, actions: np.ndarray) -> None:
        excess = self._space.excess(actions)
        self._steps += len(excess)
        self._clipped += int((excess > _ROUNDING).any(1).sum())
        self._far += (excess > _FAR).sum(0)

    def conclude(self) -> None:
        if self._far.max() > self._steps / 2:
            raise MenteeError(
                f"most of its actions are far outside the environment's bounds, {self._space}; scale or clip them"
            )
        if self._clipped:
            notify(f"Clipped {self._clipped:,} of a file's {self._steps:,} actions to the bounds, {self._space}.")


def episodes_of(game: Rollout, actions: np.ndarray, spaces: Spaces) -> Iterator[EpisodeArrays]:
    """Several, if a lost life is an ending. `actions` are the environment's own, which no scaling has rounded."""
    frames = {name: array[spaces.stack - 1 :, 0] for name, array in game.observations.items()}
    seen = {array_name(image): frames[image.name] for image in spaces.images}
    edges = np.cumsum([0, *(part.width for part in spaces.vector_parts)])
    for part, (left, right) in zip(spaces.vector_parts, pairwise(edges), strict=True):
        columns = frames[VECTOR][:, left:right]
        numbers = columns.argmax(1) + part.start if isinstance(part, Choice) else columns.reshape(-1, *part.shape)
        seen[array_name(part)] = numbers
    outcomes = {"rewards": game.rewards, "terminations": game.terminated, "truncations": game.truncated}
    for start, stop in pairwise([0, *np.flatnonzero(game.ended) + 1]):
        episode = {name: array[start : stop + 1] for name, array in seen.items()}
        yield (
            episode
            | {"actions": actions[start:stop]}
            | {name: array[start:stop, 0] for name, array in outcomes.items()}
        )


def array_name(part: Numbers | Choice | Image) -> str:
    return label(part, "observations")


def _encoded(arrays: Arrays, spaces: Spaces) -> Arrays:
    frames = {image.name: _images(_part(arrays, image), image, spaces.stack) for image in spaces.images}
    if spaces.vector_parts:
        frames[VECTOR] = np.hstack([_numbers(_part(arrays, part), part) for part in spaces.vector_parts])
    if spaces.masked and (masks := arrays.get(f"observations/{MASK}")) is not None:
        frames[MASK] = np.array(list(map(spaces.encode_mask, masks)), bool).reshape(-1, spaces.actions.width)
    return frames


def _part(arrays: Arrays, part: Numbers | Choice | Image) -> np.ndarray:
    if (name := array_name(part)) not in arrays:
        raise MenteeError(f"it has no array named {name}")
    return arrays[name]


def _images(array: np.ndarray, image: Image, stack: int) -> np.ndarray:
    (height, width, channels), shape = image.shape, array.shape[1:]
    if not len(array):
        return np.empty((0, *image.shape), np.uint8)
    if image.white and array.dtype.kind == "f" and _as_shape(array, image.native_shape) is not None:
        if array.min() < 0 or array.max() > image.white:
            raise MenteeError(f"its images are not from 0 to {image.white:g}")
    elif array.dtype != np.uint8 and (array.min() < 0 or array.max() > 255 or (array % 1).any()):
        raise MenteeError("its images are not whole numbers from 0 to 255")
    else:
        array, image = array.astype(np.uint8, copy=False), image.model_copy(update={"white": None})
    # Only Mentee's own emulators have no native shape.
    for native in [image.native_shape] if image.native_shape else [ATARI_SCREEN, (*ATARI_SCREEN, 3)]:
        if (screens := _as_shape(array, native)) is not None:
            return np.stack(list(map(image.encode, screens)))
    if channels == 1 and shape == (stack, height, width):
        array = array[:, -1]
    elif channels == 1 and shape == (height, width, stack) and stack != 3:  # three could as well be colours
        array = array[..., -1]
    if (frames := _as_shape(array, image.shape)) is None:
        raise MenteeError(f"its observations have shape {shape}, but the environment's have {image.shape}")
    return frames


def _numbers(array: np.ndarray, part: Numbers | Choice) -> np.ndarray:
    shape = part.shape if isinstance(part, Numbers) else ()
    if (numbers := _as_shape(array, shape)) is None and isinstance(part, Choice) and array.shape[1:] == part.shape:
        numbers = np.where((array != 0).sum(1) == 1, array.argmax(1) + part.start, np.nan)
    if numbers is None:
        raise MenteeError(f"its observations have shape {array.shape[1:]}, but the environment's have {shape}")
    if isinstance(part, Numbers):
        return numbers.astype(np.float32).reshape(len(array), part.width)
    one_hot = numbers[:, None] == part.start + np.arange(part.width)
    if not one_hot.any(axis=1).all():
        raise MenteeError(f"its observations are not all {part}")
    return one_hot.astype(np.float32)


def _as_shape(array: np.ndarray, shape: tuple[int, ...] | None) -> np.ndarray | None:
    """With rows of this shape, if they differ from it only by axes of size 1, or by where the channels are."""
    if shape is None:
        return None
    rows = array.reshape(len(array), *sides(array.shape[1:]))
    layouts = [rows, np.moveaxis(rows, 1, -1), np.moveaxis(rows, -1, 1)] if rows.ndim == 4 else [rows]
    return next((rows.reshape(len(array), *shape) for rows in layouts if rows.shape[1:] == sides(shape)), None)
