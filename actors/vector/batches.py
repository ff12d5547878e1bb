"""Checks and encodes the batched observations and action masks of a user's vector environment."""

import math
from typing import Any

import numpy as np

from mentee.actors.envs.gym.contract import BrokenContract, Info, Occasion, check_observation, missing_mask_error
from mentee.actors.envs.gym.vector import VectorRows, info_of_row, row_of
from mentee.core.spaces import MASK, VECTOR, Arrays, Choice, Numbers, Spaces, pick


class BatchEncoder:
    """Does for a batch what `CheckedEnv` and `GymEmulator` do for one observation, with no loop over plain vectors."""

    def __init__(self, env: VectorRows, spaces: Spaces, name: str, count: int) -> None:
        self._env = env
        self._spaces = spaces
        self._name = name
        self._count = count
        self._unchecked = {"reset", "step"}
        self._mask_is_observed = MASK in getattr(env.env.single_observation_space, "spaces", ())

    def encode(self, batch: Any, info: Info, occasion: Occasion, needs_mask: np.ndarray) -> Arrays:
        """Return new arrays with a row for each environment. Those in `needs_mask` must have a mask, if any is used."""
        arrays = None if occasion in self._unchecked else self._encode_quickly(batch)
        if arrays is None:
            self._unchecked.discard(occasion)
            try:
                observations = [row_of(batch, row) for row in range(self._count)]
            except LookupError, TypeError:
                raise BrokenContract(
                    f"{self._name}'s {occasion} returned observations without a row for each environment."
                ) from None
            arrays = self._stacked(observations, occasion)
        if self._spaces.masked:
            arrays[MASK] = self._masks(batch, info, needs_mask)
        return arrays

    def encode_endings(self, endings: list[tuple[Any, Info]]) -> Arrays:
        """Encode the last observations of episodes, each of which comes with its own info."""
        arrays = self._stacked([observation for observation, _ in endings], "last step")
        if self._spaces.masked:
            masks = [observation[MASK] if self._mask_is_observed else info.get(MASK) for observation, info in endings]
            arrays[MASK] = np.array([self._spaces.encode_mask(mask) for mask in masks])
        return arrays

    def _stacked(self, observations: list[Any], occasion: Occasion) -> Arrays:
        for observation in observations:
            check_observation(observation, self._spaces, self._name, occasion)
        return self._spaces.stack_observations(list(map(self._spaces.encode, observations)))

    def _encode_quickly(self, batch: Any) -> Arrays | None:
        """Encode a batch with only a cheap test. Return None if that fails, so that each row is checked in full."""
        count = self._count
        try:
            arrays = {
                image.name: np.array([image.encode(frame) for frame in pick(batch, image.path)[:count]])
                for image in self._spaces.images
            }
            parts = [self._columns(part, pick(batch, part.path)[:count]) for part in self._spaces.vector_parts]
        except LookupError, TypeError, ValueError:
            return None
        if parts:
            vectors = arrays[VECTOR] = parts[0] if len(parts) == 1 else np.hstack(parts)
            if not math.isfinite(np.vdot(vectors, vectors)):
                return None
        return arrays

    def _columns(self, part: Numbers | Choice, values: Any) -> np.ndarray:
        if isinstance(part, Numbers):
            return np.array(values, np.float32, order="C").reshape(self._count, part.width)
        one_hot = np.reshape(values, (self._count, 1)) == np.arange(part.start, part.start + part.width)
        if np.count_nonzero(one_hot) != self._count:
            raise ValueError(values)
        return one_hot.astype(np.float32)

    def _masks(self, batch: Any, info: Info, needed: np.ndarray) -> np.ndarray:
        rows = range(self._count)
        masks: Any
        if self._mask_is_observed:
            masks = batch[MASK] if isinstance(batch[MASK], np.ndarray) else [row_of(batch[MASK], row) for row in rows]
        elif MASK not in info and self._env.mask_method:
            masks = self._env.mask_method()
        elif MASK in info and np.all(info.get(f"_{MASK}", True)):
            masks = info[MASK]
        else:
            given = {key: info[key] for key in (MASK, f"_{MASK}") if key in info}
            masks = [info_of_row(given, row).get(MASK) for row in rows]
            if any(masks[row] is None for row in np.flatnonzero(needed)):
                raise missing_mask_error()
        if isinstance(masks, np.ndarray) and masks.shape[1:] == (self._spaces.actions.width,):
            return masks[: self._count] != 0
        return np.array([self._spaces.encode_mask(masks[row]) for row in rows])
