"""The batches of tensors that losses read, and the interface for sampling them from a replay buffer."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

Inputs = dict[str, Tensor]
"""A batch of observations as tensors, by the names that `Spaces` gives them. Each is `[..., stack, *frame shape]`."""

FOLLOWS = "follows"
"""The key of an extra input that tells a recurrent policy that its batch is B sequences of T steps, time-major.

The input is a boolean `[T, B]`, true where a step comes right after the one before it. Any other step starts from the
recurrent state that is stored with it.
"""


class ExpertBatch(NamedTuple):
    """A batch of B states with the actions to imitate in them.

    Attributes:
        states: The frame stacks, each `[B, stack, ...]`, not yet normalised.
        actions: `[B, ...]`, the expert's actions.
        returns: `[B]`, the discounted return that followed each action.
        noise: Any augmentation noise, to add to the vectors after they are normalised.
    """

    states: Inputs
    actions: Tensor
    returns: Tensor
    noise: Tensor | None = None


class SequenceBatch(NamedTuple):
    """A time-major batch of B sequences, each of up to L consecutive steps of one episode.

    With L = 1 it is a batch of ordinary transitions. A sequence that is shorter than L repeats its last state.

    Attributes:
        states: The frame stacks, each `[L + 1, B, stack, ...]`, not yet normalised.
        actions: `[L, B, ...]`.
        rewards: `[L, B]`, 0 past a sequence's end.
        valid: `[L, B]`, 1 for real steps and 0 for padding.
        terminated: `[1, B]`, 1 where the last state is terminal, and so should not be bootstrapped from.
        log_probs: `[L, B]`, the actions' log-probabilities under the policy that acted. They are 0 for demonstrations.
    """

    states: Inputs
    actions: Tensor
    rewards: Tensor
    valid: Tensor
    terminated: Tensor
    log_probs: Tensor

    def states_at(self, position: int) -> Inputs:
        """Return the B states at one position in the sequences: 0 for the first, and -1 for the last."""
        return {name: frames[position] for name, frames in self.states.items()}


class GoodEpisodes(NamedTuple):
    """The agent's own good episodes, for self-imitation, and two measures of how it is doing.

    Attributes:
        steps: The numbers of the episodes' steps, for `Replay.examples_at` and `Replay.windows_at`. They are valid
            until more experience is added.
        failure_rate: The share of recent episodes that failed, as `Replay.good_episodes` defines it.
        setback: How far the recent mean return is below its recent peak, as a share of the range from the worst return
            to the best.
    """

    steps: np.ndarray
    failure_rate: float = 1
    setback: float = 0


class Replay(Protocol):
    """A replay buffer as an algorithm sees it. It holds either the agent's experience or the demonstrations.

    Batches are on the learner's device.
    """

    @property
    def steps(self) -> int:
        """The number of steps that can be sampled."""

    @property
    def capacity(self) -> int:
        """The most steps that the buffer can hold."""

    @property
    def step_numbers(self) -> range:
        """The numbers of the steps that can be sampled. Steps are numbered in the order of their arrival."""

    def examples(self, count: int, length: int = 1) -> ExpertBatch:
        """Sample `count` steps uniformly, for imitation. For a recurrent policy they come in sequences of `length`."""

    def windows(self, count: int, length: int, recency: float = 0) -> SequenceBatch:
        """Sample `count` sequences of up to `length` steps, such as n-step transitions.

        A sequence's first step is drawn with weight exp(-recency × the steps stored after it): uniformly by default.
        """

    def episodes(self, count: int, length: int, greed: float = 0, recency: float = 0) -> SequenceBatch:
        """Sample `count` whole episodes. One that is longer than `length` gives a random segment.

        A tenth are drawn uniformly, and the rest with weight exp(greed × return - recency × episodes stored after it).
        """

    def good_episodes(self, steps: int, teacher: float, quantile: float) -> GoodEpisodes:
        """Select the newest episodes that did not fail, and whose return is high among recent ones.

        An episode fails unless its return gets a tenth of the way from the worst return to the best.

        Args:
            steps: About how many steps to select in all.
            teacher: The demonstrations' mean score, or NaN. It counts as the best return if it is higher.
            quantile: The quantile of recent returns that an episode must reach.
        """

    def examples_at(self, steps: np.ndarray) -> ExpertBatch:
        """Return the steps with these numbers, for imitation."""

    def windows_at(self, first_steps: np.ndarray, length: int) -> SequenceBatch:
        """Return the sequences of up to `length` steps that start at these step numbers."""

    def latest_episodes(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the returns and the lengths of up to `count` of the newest finished episodes."""


def map_tensors[Nested](function: Callable[..., Any], tree: Nested, *others: Any) -> Nested:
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


def list_tensors(tree: Any) -> list[Tensor]:
    """Return the tensors in nested tuples and dictionaries, in the order in which `map_tensors` visits them."""
    tensors: list[Tensor] = []
    map_tensors(tensors.append, tree)
    return tensors


def join_sequences(parts: list[SequenceBatch]) -> SequenceBatch:
    """Concatenate batches of sequences of the same length along the batch axis."""
    return parts[0] if len(parts) == 1 else map_tensors(lambda *tensors: torch.cat(tensors, dim=1), *parts)


def gather_frames(table: Tensor, rows: Tensor) -> Tensor:
    """Return `table[rows]`. This is several times faster than indexing on a CPU, since it copies whole frames."""
    return table.index_select(0, rows.reshape(-1)).view(*rows.shape, *table.shape[1:])
