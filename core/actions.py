"""Action spaces, and the conversion of actions between the policy's form and the environment's."""

import math
from functools import cache, cached_property
from typing import Any, Literal

import numpy as np
from pydantic import ValidationInfo, field_validator

from mentee.core.errors import MenteeError
from mentee.core.settings import Section


class DiscreteActions(Section):
    """A `Discrete` action space. The policy picks an index from 0, and the environment's actions begin at `start`."""

    count: int
    start: int = 0

    @property
    def width(self) -> int:
        return self.count

    def __str__(self) -> str:
        return f"the integers from {self.start} to {self.start + self.count - 1}"

    def empty(self, *leading: int) -> np.ndarray:
        """Return zeroed actions with these leading dimensions."""
        return np.zeros(leading, np.int64)

    def noise(self, rng: np.random.Generator, *leading: int) -> np.ndarray:
        """Draw the Gumbel noise from which actions are sampled."""
        return rng.gumbel(size=(*leading, self.count)).astype(np.float32)

    def columns(self, actions: np.ndarray) -> np.ndarray:
        """Return each action's index in an action mask, as [B, 1]."""
        return actions[:, None]

    def to_env(self, actions: np.ndarray) -> Any:
        """Convert a batch of the policy's actions to the environment's."""
        return (actions + self.start if self.start else actions).tolist()

    def from_env(self, actions: np.ndarray) -> np.ndarray:
        """Convert a batch of the environment's actions, as integers or one-hot rows, to the policy's."""
        may_be_one_hot = actions.size > len(actions) and actions.size == len(actions) * self.count
        if may_be_one_hot and _is_one_hot(actions.reshape(-1, self.count)):
            return actions.reshape(-1, self.count).argmax(1)
        if actions.size != len(actions):
            raise MenteeError(f"its actions have shape {actions.shape[1:]}, but the environment takes one integer")
        indices = actions.reshape(-1).astype(np.float64) - self.start
        invalid = indices[~np.isin(indices, np.arange(self.count))]
        if len(invalid):
            raise MenteeError(f"it has action {invalid[0] + self.start:g}, but the environment's are {self}")
        return indices.astype(np.int64)


class MultiActions(Section):
    """A multi-discrete action space: several discrete choices, or parts, at each step.

    Logits and masks hold one part's actions after another's. The methods mirror those of `DiscreteActions`.
    """

    parts: tuple[DiscreteActions, ...]
    shape: tuple[int, ...]
    dtype: str

    @property
    def counts(self) -> list[int]:
        return [part.count for part in self.parts]

    @property
    def starts(self) -> list[int]:
        return [part.start for part in self.parts]

    @property
    def width(self) -> int:
        return sum(self.counts)

    def __str__(self) -> str:
        return f"parts with {self.counts} choices, from {self.starts}"

    def empty(self, *leading: int) -> np.ndarray:
        return np.zeros((*leading, len(self.parts)), np.int64)

    def noise(self, rng: np.random.Generator, *leading: int) -> np.ndarray:
        return rng.gumbel(size=(*leading, len(self.parts), max(self.counts))).astype(np.float32)

    def columns(self, actions: np.ndarray) -> np.ndarray:
        """Return the index of each part's action in an action mask, as [B, parts]."""
        return actions + np.cumsum([0, *self.counts[:-1]])

    def to_env(self, actions: np.ndarray) -> Any:
        return (actions + self.starts).astype(self.dtype).reshape(-1, *self.shape)

    def from_env(self, actions: np.ndarray) -> np.ndarray:
        columns = _flat(actions, self.shape).T
        return np.column_stack([part.from_env(column) for part, column in zip(self.parts, columns, strict=True)])


class ContinuousActions(Section):
    """A `Box` action space.

    The policy acts in [-1, 1] in each dimension that has bounds, and on the environment's scale in the others.
    """

    model_config = Section.model_config | {"allow_inf_nan": True, "ser_json_inf_nan": "strings"}

    shape: tuple[int, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]
    dtype: Literal["float16", "float32", "float64"] = "float32"

    @field_validator("low", "high", mode="before")
    @classmethod
    def _null_is_no_bound(cls, bounds: Any, field: ValidationInfo) -> Any:
        """Read null as an infinite bound. JSON has no infinity, so a checkpoint holds null in its place."""
        infinity = -math.inf if field.field_name == "low" else math.inf
        return [infinity if bound is None else bound for bound in bounds]

    @property
    def width(self) -> int:
        return len(self.low)

    def __str__(self) -> str:
        low, high = (", ".join(f"{bound:g}" for bound in bounds) for bounds in (self.low, self.high))
        return f"from [{low}] to [{high}]"

    @property
    def bounded(self) -> bool:
        return all(map(math.isfinite, self.low + self.high))

    @cached_property
    def centre_and_radius(self) -> tuple[tuple[float, ...], ...]:
        """The offset and the scale, for each dimension, that map the policy's actions to the environment's."""
        bounds = zip(self.low, self.high, strict=True)
        ranges = [((low + high) / 2, (high - low) / 2) if 0 < high - low < math.inf else (0, 1) for low, high in bounds]
        return tuple(zip(*ranges, strict=True))

    def empty(self, *leading: int) -> np.ndarray:
        return np.zeros((*leading, self.width), np.float32)

    def noise(self, rng: np.random.Generator, *leading: int) -> np.ndarray:
        return rng.standard_normal((*leading, self.width), np.float32)

    def to_env(self, actions: np.ndarray) -> Any:
        """Rescale a batch of the policy's actions to the environment's, and clip them to its bounds."""
        centre, radius, low, high = _as_arrays(*self.centre_and_radius, self.low, self.high)
        clipped = np.minimum(np.maximum(actions * radius + centre, low), high)
        return clipped.astype(self.dtype).reshape(-1, *self.shape)

    def from_env(self, actions: np.ndarray) -> np.ndarray:
        """Rescale a batch of the environment's actions to the policy's.

        They are clipped first, as the env runners' are, since a controller often asks for more than the bounds allow.
        """
        centre, radius = self.centre_and_radius
        return ((_flat(actions, self.shape).clip(self.low, self.high) - centre) / radius).astype(np.float32)

    def excess(self, actions: np.ndarray) -> np.ndarray:
        """Return how far each of the environment's actions is out of bounds, on the policy's scale, as [B, width]."""
        flat = _flat(actions, self.shape)
        return np.abs(flat - flat.clip(self.low, self.high)) / self.centre_and_radius[1]


Actions = DiscreteActions | MultiActions | ContinuousActions


@cache
def _as_arrays(*rows: tuple[float, ...]) -> tuple[np.ndarray, ...]:
    """Convert tuples once, rather than at each step. A model cannot keep the arrays, which would break its `==`."""
    return tuple(np.array(row, np.float64) for row in rows)


def _is_one_hot(rows: np.ndarray) -> bool:
    return bool(np.isin(rows, (0, 1)).all() and (rows.sum(1) == 1).all())


def _flat(actions: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if actions.size != len(actions) * math.prod(shape):
        raise MenteeError(f"its actions have shape {actions.shape[1:]}, but the environment's have {shape}")
    return actions.reshape(len(actions), -1)
