"""Batches of tensors as losses read them, and the interface that draws them from a replay."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor

Inputs = dict[str, Tensor]  # each [..., stack, *frame shape]
Nested = TypeVar("Nested")

# Among the inputs of a recurrent policy, [T, B]: the batch is B sequences, time-major, and this says whether each step
# comes right after the one before. Any other step starts from the memory that is stored with it.
FOLLOWS = "follows"


class ExpertBatch(NamedTuple):
    """B expert decisions, with the discounted return that followed each."""

    states: Inputs
    actions: Tensor
    returns: Tensor
    noise: Tensor | None = None  # to add to their normalised vectors


class SequenceBatch(NamedTuple):
    """B runs of up to L consecutive steps of one episode each. A shorter run repeats its last state."""

    states: Inputs  # [L + 1, B, ...]
    actions: Tensor  # [L, B, ...]
    rewards: Tensor  # [L, B], 0 past the end
    valid: Tensor  # [L, B], 1 for real steps
    terminated: Tensor  # [1, B], 1 where nothing follows the last state
    log_probs: Tensor  # [L, B], under the policy that acted. They are 0 for demonstrations

    def states_at(self, position: int) -> Inputs:
        return {name: frames[position] for name, frames in self.states.items()}


class GoodEpisodes(NamedTuple):
    steps: np.ndarray  # for `examples_at` and `windows_at`, until more experience is added
    failure_rate: float = 1  # of the recent episodes
    setback: float = 0  # of their mean return from its recent peak, as a share of the way from the worst to the best


class Replay(Protocol):
    @property
    def steps(self) -> int:
        """How many steps can be drawn."""

    @property
    def capacity(self) -> int:
        """The most steps that it holds."""

    @property
    def step_numbers(self) -> range:
        """The steps that can be drawn, numbered in the order of their arrival."""

    def examples(self, count: int, length: int = 1) -> ExpertBatch:
        """Uniform steps. For a policy with memory they come in sequences of this length."""

    def windows(self, count: int, length: int, recency: float = 0) -> SequenceBatch:
        """Paths whose first step is drawn with weight exp(-recency × the steps stored after it)."""

    def episodes(self, count: int, length: int, greed: float = 0, recency: float = 0) -> SequenceBatch:
        """Whole episodes, or a random stretch of one that is longer than `length`.

        A tenth are drawn uniformly, and the rest with weight exp(greed × return - recency × episodes stored after it).
        """

    def good_episodes(self, steps: int, teacher: float, quantile: float) -> GoodEpisodes:
        """The newest episodes, of about so many steps, that did not fail and that reach a quantile of recent returns.

        An episode fails unless it gets a tenth of the way from the worst return to the best, or to the `teacher`'s.
        """

    def examples_at(self, steps: np.ndarray) -> ExpertBatch: ...

    def windows_at(self, first_steps: np.ndarray, length: int) -> SequenceBatch: ...

    def latest_episodes(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The returns and lengths of up to `count` of the newest finished episodes."""


def map_tensors(function: Callable[..., Any], tree: Nested, *others: Any) -> Nested:
    """Apply `function` to each tensor in nested tuples and dictionaries, with its counterparts in `others`."""
    result: Any = tree
    if isinstance(tree, Tensor):
        result = function(tree, *others)
    elif isinstance(tree, dict):
        result = {key: map_tensors(function, value, *(other[key] for other in others)) for key, value in tree.items()}
    elif isinstance(tree, tuple):
        items = [map_tensors(function, *group) for group in zip(tree, *others, strict=True)]
        result = type(tree)(*items) if hasattr(tree, "_fields") else tuple(items)
    return result


def join_sequences(parts: list[SequenceBatch]) -> SequenceBatch:
    return parts[0] if len(parts) == 1 else map_tensors(lambda *tensors: torch.cat(tensors, dim=1), *parts)


def gather_frames(table: Tensor, rows: Tensor) -> Tensor:
    # Several times faster than table[rows] on a CPU, since it copies whole frames.
    return table.index_select(0, rows.reshape(-1)).view(*rows.shape, *table.shape[1:])
