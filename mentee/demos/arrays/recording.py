"""`Recording`: demonstrations that hold their observations, and their conversion to and from rollouts."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from mentee.core.actions import ContinuousActions
from mentee.core.errors import MenteeError, notify
from mentee.core.rollout import Rollout, learnt_returns
from mentee.core.settings import AlgorithmSettings, EnvSettings
from mentee.core.spaces import MASK, VECTOR, Arrays, Choice, Image, Numbers, Spaces, label, squeezed_shape
from mentee.demos.arrays.episodes import EpisodeTable
from mentee.demos.arrays.tables import Table

# One episode of T steps: T `actions`, `terminations`, `truncations` and, if known, `rewards`; and T + 1 `observations`,
# or as many of each `observations/key`. All are on the environment's own scale.
EpisodeArrays = Arrays

ATARI_SCREEN = (210, 160)
# Distances out of bounds, on the policy's scale. Up to the first, an action was only rounded. If most of its values
# are beyond the second, it is on another scale altogether.
_ROUNDING = 1e-3
_FAR = 0.5


class Declaration(NamedTuple):
    """What another library's file says of the environment that it was recorded in."""

    spec: dict[str, Any]  # Gymnasium's, as JSON. It is empty if there is none
    observations: Any  # Gymnasium's space, if it is known
    actions: Any  # Gymnasium's space, or Mentee's words for it


class Piece(NamedTuple):
    """Consecutive steps of demonstrations, few enough to be stored as one chunk."""

    rollout: Rollout
    episodes: int  # that end in it
    success: bool | None = None  # of that one episode, if the environment says


class Recording(NamedTuple):
    """The content of a file that stores observations and actions. It is what the reader of such a format returns.

    The least that a reader needs is `Recording(None, [{"observations": ..., "actions": ..., "dones": ...}])`.

    Attributes:
        env: The environment's settings, which are known only if Mentee itself played the episodes.
        tables: One `Table` for the whole file, or one for each episode. They may be read lazily, and are iterated
            only once. `tables.py` lists the names that their arrays may have.
        has_initial_states: Whether the file says how each episode begins. If so, `demos convert` asks for an
            environment in which to play it. For training to play it, the reader must return an `ActionLog`.
        declaration: What the file says of its environment, which is checked against the run's.
    """

    env: EnvSettings | None
    tables: Iterable[Table]
    has_initial_states: bool = False
    declaration: Declaration | None = None

    def episode_tables(self, spaces: Spaces | None) -> Iterator[EpisodeTable]:
        """Yield each table, with its episodes found."""
        for table in self.tables:
            episode_table = EpisodeTable(table, spaces, exact=self.env is not None)
            if not episode_table.observation_names:
                raise MenteeError("it has no array named observations")
            yield episode_table

    def episodes(self, spaces: Spaces | None) -> Iterator[EpisodeArrays]:
        """Yield the arrays of each episode, for writing in another format."""
        for table in self.episode_tables(spaces):
            for span in table.spans():
                actions = table.actions(span)
                if spaces and spaces.discrete:
                    actions = np.array(spaces.actions.to_env(spaces.actions.from_env(actions)))
                episode, _ = table.observations(span)
                episode["actions"] = actions
                if table.rewards is not None:
                    episode["rewards"] = table.rewards[span].astype(np.float64)
                episode["terminations"] = table.terminated[span]
                episode["truncations"] = table.ended[span] & ~table.terminated[span]
                yield episode

    def pieces(self, settings: EnvSettings, spaces: Spaces, algo: AlgorithmSettings, max_steps: int) -> Iterator[Piece]:
        """Yield the steps as rollouts to train on, of up to `max_steps` each."""
        if self.env and (problem := self.env.misfit(settings)):
            raise MenteeError(problem)
        bounds = _BoundsCheck(spaces.actions) if isinstance(spaces.actions, ContinuousActions) else None
        for table in self.episode_tables(spaces):
            # Absent rewards are NaN, so that whatever needs them can tell.
            rewards = np.full(len(table), np.nan) if table.rewards is None else table.rewards
            returns = learnt_returns(rewards, table.ended, algo)
            for span in table.spans(max_steps):
                actions = table.actions(span)
                terminated = table.terminated[span, None]
                if bounds:
                    bounds.add(actions)
                observations, finals = table.observations(span, spaces.stack)
                rollout = Rollout(
                    observations={name: array[:, None] for name, array in _encode(observations, spaces).items()},
                    final_observations=_encode(finals, spaces),
                    actions=spaces.actions.from_env(actions)[:, None],
                    log_probs=np.zeros(terminated.shape, np.float32),
                    rewards=rewards[span, None].astype(np.float32),
                    terminated=terminated,
                    truncated=table.ended[span, None] & ~terminated,
                    slots=np.zeros(1, np.int64),
                    elapsed=np.array([table.elapsed(span.start)]),
                    versions=np.zeros(1, np.int64),
                    returns=returns[span, None],
                )
                yield Piece(rollout, int(table.scored[span].sum()))
        if bounds:
            bounds.conclude()


class _BoundsCheck:
    """Counts a file's actions that are out of bounds, to report their clipping or to refuse the file."""

    def __init__(self, space: ContinuousActions) -> None:
        self._space = space
        self._steps = 0
        self._clipped = 0
        self._far = np.zeros(space.width)  # for each component of the action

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


def episodes_of(rollout: Rollout, actions: np.ndarray, spaces: Spaces) -> Iterator[EpisodeArrays]:
    """Turn the rollout of one played episode into arrays. It gives several episodes if a lost life ends one.

    `actions` are the environment's own, which no scaling has rounded.
    """
    frames = {name: array[spaces.stack - 1 :, 0] for name, array in rollout.observations.items()}
    observations = {array_name(image): frames[image.name] for image in spaces.images}
    edges = np.cumsum([0, *(part.width for part in spaces.vector_parts)])
    for part, (left, right) in zip(spaces.vector_parts, pairwise(edges), strict=True):
        columns = frames[VECTOR][:, left:right]
        numbers = columns.argmax(1) + part.start if isinstance(part, Choice) else columns.reshape(-1, *part.shape)
        observations[array_name(part)] = numbers
    stops = np.flatnonzero(rollout.ended) + 1
    for start, stop in pairwise([0, *stops]):
        episode = {name: array[start : stop + 1] for name, array in observations.items()}
        episode["actions"] = actions[start:stop]
        episode["rewards"] = rollout.rewards[start:stop, 0]
        episode["terminations"] = rollout.terminated[start:stop, 0]
        episode["truncations"] = rollout.truncated[start:stop, 0]
        yield episode


def array_name(part: Numbers | Choice | Image) -> str:
    """Return the name in a table of one part of the observation."""
    return label(part, "observations")


def _encode(arrays: Arrays, spaces: Spaces) -> Arrays:
    """Turn the environment's observations into a rollout's frames."""
    frames = {image.name: _encode_images(_array_of(arrays, image), image, spaces.stack) for image in spaces.images}
    if spaces.vector_parts:
        frames[VECTOR] = np.hstack([_encode_numbers(_array_of(arrays, part), part) for part in spaces.vector_parts])
    masks = arrays.get(f"observations/{MASK}")
    if spaces.masked and masks is not None:
        frames[MASK] = np.array(list(map(spaces.encode_mask, masks)), bool).reshape(-1, spaces.actions.width)
    return frames


def _array_of(arrays: Arrays, part: Numbers | Choice | Image) -> np.ndarray:
    if (name := array_name(part)) not in arrays:
        raise MenteeError(f"it has no array named {name}")
    return arrays[name]


def _encode_images(array: np.ndarray, image: Image, stack: int) -> np.ndarray:
    """Turn images into single frames. They may be the environment's own, frames already, or stacks of frames."""
    height, width, channels = image.shape
    shape = array.shape[1:]
    if not len(array):
        return np.empty((0, *image.shape), np.uint8)
    if image.white and array.dtype.kind == "f" and _as_shape(array, image.native_shape) is not None:
        if array.min() < 0 or array.max() > image.white:
            raise MenteeError(f"its images are not from 0 to {image.white:g}")
    elif array.dtype != np.uint8 and (array.min() < 0 or array.max() > 255 or (array % 1).any()):
        raise MenteeError("its images are not whole numbers from 0 to 255")
    else:
        array = array.astype(np.uint8, copy=False)
        image = image.model_copy(update={"white": None})
    # Only Mentee's own emulators have no native shape.
    native_shapes = [image.native_shape] if image.native_shape else [ATARI_SCREEN, (*ATARI_SCREEN, 3)]
    for native in native_shapes:
        if (screens := _as_shape(array, native)) is not None:
            return np.stack(list(map(image.encode, screens)))
    if channels == 1 and shape == (stack, height, width):
        array = array[:, -1]
    elif channels == 1 and shape == (height, width, stack) and stack != 3:  # three could as well be colours
        array = array[..., -1]
    if (frames := _as_shape(array, image.shape)) is None:
        raise MenteeError(f"its observations have shape {shape}, but the environment's have {image.shape}")
    return frames


def _encode_numbers(array: np.ndarray, part: Numbers | Choice) -> np.ndarray:
    """Turn one part of the observations into columns of the vector. A discrete part may be one-hot already."""
    shape = part.shape if isinstance(part, Numbers) else ()
    numbers = _as_shape(array, shape)
    if numbers is None and isinstance(part, Choice) and array.shape[1:] == part.shape:
        is_one_hot = (array != 0).sum(1) == 1
        numbers = np.where(is_one_hot, array.argmax(1) + part.start, np.nan)
    if numbers is None:
        raise MenteeError(f"its observations have shape {array.shape[1:]}, but the environment's have {shape}")
    if isinstance(part, Numbers):
        return numbers.astype(np.float32).reshape(len(array), part.width)
    one_hot = numbers[:, None] == part.start + np.arange(part.width)
    if not one_hot.any(axis=1).all():
        raise MenteeError(f"its observations are not all {part}")
    return one_hot.astype(np.float32)


def _as_shape(array: np.ndarray, shape: tuple[int, ...] | None) -> np.ndarray | None:
    """Give the rows this shape, or return None if they differ by more than axes of size 1 and the channels' place."""
    if shape is None:
        return None
    rows = array.reshape(len(array), *squeezed_shape(array.shape[1:]))
    layouts = [rows, np.moveaxis(rows, 1, -1), np.moveaxis(rows, -1, 1)] if rows.ndim == 4 else [rows]
    for layout in layouts:
        if layout.shape[1:] == squeezed_shape(shape):
            return layout.reshape(len(array), *shape)
    return None
