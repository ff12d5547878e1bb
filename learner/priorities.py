"""Prioritised experience replay (Schaul et al.), in its proportional form."""

import math
from itertools import pairwise

import numpy as np

from mentee.core.batches import Replay

# Added to each error, so that no step becomes impossible to draw.
_LEAST_ERROR = 1e-3
# Children of each node in the sum tree. A wide tree is shallow, and each level costs a few NumPy calls.
_BRANCHES = 32


class PrioritisedSampler:
    """Draws steps of a replay buffer with probability proportional to |TD error| ** `exponent`.

    A new step gets the highest priority so far. Priorities are not saved, so after a resume all steps count as new.
    """

    def __init__(self, replay: Replay, exponent: float, rng: np.random.Generator) -> None:
        self._replay = replay
        self._exponent = exponent
        self._rng = rng
        self._tree = SumTree(replay.capacity)  # step n is leaf n modulo the capacity
        self._known = range(0)
        self._highest = 1.0

    def sample(self, count: int, correction: float) -> tuple[np.ndarray, np.ndarray]:
        """Step numbers, and an importance weight for each, of which the largest is 1.

        With a `correction` (the paper's β) of 1, the weights undo all of the bias of drawing by priority.
        """
        self._catch_up()
        leaves = self._tree.find((np.arange(count) + self._rng.random(count)) / count)
        priorities = self._tree.leaves[leaves]
        weights = (priorities.min() / priorities) ** correction
        oldest = self._known.start
        return oldest + (leaves - oldest) % self._replay.capacity, weights.astype(np.float32)

    def update(self, steps: np.ndarray, errors: np.ndarray) -> None:
        """Give steps from the last `sample` the priorities of their new TD errors."""
        # Diverged weights are reported by the learner, and must not break the tree before that.
        priorities = (
            np.abs(np.nan_to_num(errors.astype(np.float64), posinf=0, neginf=0)) + _LEAST_ERROR
        ) ** self._exponent
        self._highest = max(self._highest, priorities.max())
        self._tree.set(steps % self._replay.capacity, priorities)

    def _catch_up(self) -> None:
        known, held, capacity = self._known, self._replay.step_numbers, self._replay.capacity
        if held != known:
            self._tree.set(np.arange(known.start, min(held.start, known.stop)) % capacity, 0.0)
            self._tree.set(np.arange(max(known.stop, held.start), held.stop) % capacity, self._highest)
            self._known = held


class SumTree:
    """Non-negative numbers, from which an index can be drawn in proportion to its number in logarithmic time."""

    def __init__(self, size: int) -> None:
        # From the leaves up. Each level is [nodes, children], and the last has one node.
        self._levels: list[np.ndarray] = []
        while not self._levels or size > 1:
            size = math.ceil(size / _BRANCHES)
            self._levels.append(np.zeros((size, _BRANCHES)))
        self.leaves = self._levels[0].reshape(-1)

    def set(self, indices: np.ndarray, values: np.ndarray | float) -> None:
        self.leaves[indices] = values
        for below, above in pairwise(self._levels):
            indices = np.unique(indices // _BRANCHES)
            above.reshape(-1)[indices] = below[indices].sum(axis=1)

    def find(self, quantiles: np.ndarray) -> np.ndarray:
        """The leaf at each of these shares of the total. No leaf of 0 is ever found."""
        rows = np.arange(len(quantiles))
        nodes = np.zeros(len(quantiles), np.int64)
        remaining = quantiles * self._levels[-1].sum()
        for level in reversed(self._levels):
            children = level[nodes]
            ends = children.cumsum(axis=1)
            # Rounding could otherwise carry a draw past the last child that has any weight.
            remaining = remaining.clip(0, np.nextafter(ends[:, -1], 0))
            chosen = (ends > remaining[:, None]).argmax(axis=1)
            remaining = remaining - (ends - children)[rows, chosen]
            nodes = nodes * _BRANCHES + chosen
        return nodes
