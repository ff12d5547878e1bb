"""Helpers for on-policy algorithms: a batch of new rollouts as tensors, and its advantages."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mentee.core.batches import FOLLOWS, Inputs, gather_frames
from mentee.core.rollout import Rollout
from mentee.core.settings import Adjustable, AlgorithmSettings, Fraction
from mentee.core.system.devices import upload
from mentee.learner.algorithm import Algorithm
from mentee.learner.losses import vtrace


class AdvantageSettings(AlgorithmSettings):
    """The base of the settings of an algorithm that estimates advantages."""

    trace: Adjustable[Fraction] = 0.95
    """GAE λ, which trades the bias of advantages against their variance. 1 gives plain n-step returns."""


class Outcomes(NamedTuple):
    """What followed each step of a batch: the inputs of `losses.vtrace` that need no policy. All are [T, N].

    Attributes:
        rewards: The rewards, transformed as `algo.rewards` asks.
        discounts: 0 after a termination, otherwise γ.
        continues: Whether row t + 1 is the next step of the same episode.
        bootstraps: The value of the next state, where the episode is truncated or the rollout ends.
    """

    rewards: Tensor
    discounts: Tensor
    continues: Tensor
    bootstraps: Tensor

    def targets_and_advantages(self, values: Tensor, ratios: Tensor, trace: float) -> tuple[Tensor, Tensor]:
        """Compute value targets and advantages by V-trace, which is GAE where the ratios are 1.

        Args:
            values: The value of each step's state, [T × N].
            ratios: The current policy's probability of each action over the acting policy's, [T × N].
            trace: GAE λ.

        Returns:
            The value targets and the advantages, each [T × N].
        """
        shape = self.rewards.shape
        targets, advantages = vtrace(
            self.rewards, self.discounts, self.continues, values.view(shape), self.bootstraps, ratios.view(shape), trace
        )
        return targets.flatten(), advantages.flatten()


class FreshBatch:
    """One batch of new rollouts as tensors on the learner's device: an on-policy algorithm's rollout buffer.

    The T steps of N environments are flattened time-major, so step t of environment n has the index t × N + n. Each
    frame is stored once, and stacks are built only when states are asked for.

    Args:
        rollouts: What `Algorithm.learn` was given.
        algorithm: The algorithm whose device, normalisers, value function and `rng` to use.

    Attributes:
        rollout: The rollouts joined into one, as NumPy arrays of [T, N, ...].
        size: The number of steps, T × N.
        actions: The actions taken, [T × N, ...].
        log_probs: Their log-probabilities under the policy that acted, [T × N].
    """

    @torch.no_grad()
    def __init__(self, rollouts: list[Rollout], algorithm: Algorithm[Any]) -> None:
        rollout = Rollout.concatenate(rollouts)
        self.rollout = rollout
        self.size = rollout.steps
        self._algorithm = algorithm
        self._device = algorithm.device
        frames = {name: upload(table, self._device) for name, table in rollout.frames().items()}
        self._frames = algorithm.policy.normalise(frames)
        self._rows = self._flat(rollout.frame_rows())
        self.actions = self._flat(rollout.actions)
        self.log_probs = self._flat(rollout.log_probs)
        self._follows = None  # for a recurrent policy, whether each step continues from the row above
        if algorithm.spaces.memory:
            self._follows = self._flat(np.vstack([np.zeros_like(rollout.ended[:1]), ~rollout.ended[:-1]]))

    def states(self, steps: Tensor | slice = slice(None)) -> Inputs:
        """Return normalised states, for `Algorithm.evaluate`. A recurrent policy reads them as sequences.

        Args:
            steps: A minibatch from `shuffled`. By default, the whole batch.

        Returns:
            Each part of the observation by name, [steps, stack, ...].
        """
        if self._follows is None:
            return self.independent_states(steps)
        length = len(self.rollout.rewards)
        return self.independent_states(steps) | {FOLLOWS: self._follows[steps].view(length, -1)}

    def independent_states(self, steps: Tensor | slice) -> Inputs:
        """Return the normalised states at any indices, as independent steps rather than sequences.

        A recurrent policy reads each with the hidden state that the actor had there.
        """
        return self._stacks(self._rows[steps, :-1])

    @torch.no_grad()
    def outcomes(self) -> Outcomes:
        """Return each step's reward and discount, and bootstrap values from the current value function."""
        rollout = self.rollout
        algorithm = self._algorithm
        continues = ~rollout.ended
        continues[-1] = False
        # A terminal state needs no value, since its discount is 0. The whole last row is evaluated all the same, so
        # that this forward pass seldom changes size.
        needs_value = ~continues & ~rollout.terminated
        needs_value[-1] = True
        steps = upload(np.flatnonzero(needs_value), self._device)
        bootstraps = torch.zeros(self.size, device=self._device)
        bootstraps[steps] = algorithm.values(self._stacks(self._rows[steps, 1:]))
        discounts = np.float32(algorithm.settings.gamma) * ~rollout.terminated
        rewards = algorithm.reward_normaliser(upload(rollout.rewards, self._device))
        return Outcomes(
            rewards, upload(discounts, self._device), upload(continues, self._device), bootstraps.view(continues.shape)
        )

    @torch.no_grad()
    def estimates(self, trace: float) -> tuple[Tensor, Tensor, Tensor]:
        """Compute values, value targets and advantages by generalised advantage estimation (GAE).

        They are not corrected for `actors.lag`: the policy's loss must do that, with a probability ratio as PPO's has.

        Args:
            trace: GAE λ.

        Returns:
            The values, their targets and the advantages, each [T × N] and without gradients.
        """
        actor_values = self.rollout.values
        values = self._algorithm.values(self.states()) if actor_values is None else self._flat(actor_values)
        targets, advantages = self.outcomes().targets_and_advantages(values, torch.ones_like(values), trace)
        return values, targets, advantages

    def time_groups(self) -> tuple[Tensor, ...]:
        """Group the steps by time, for `losses.less_group_baseline`.

        Returns:
            Two tensors of group numbers, each [T × N]. In the first, a group's steps share both their row of the batch
                and their time within the episode. In the second, they share only the time within the episode.
        """
        episode_times = self.rollout.episode_steps()
        length = len(episode_times)
        times_and_rows = episode_times * length + np.arange(length)[:, None]
        return self._group_numbers(times_and_rows), self._group_numbers(episode_times)

    def shuffled(self, size: int) -> tuple[Tensor, ...]:
        """Split the batch into random minibatches for one epoch, each of about `size` steps.

        For a recurrent policy, each minibatch holds whole rollouts of some of the environments.

        Returns:
            Each minibatch's indices, for `states` and for any tensor of [T × N, ...]. Every step occurs once.
        """
        count = max(1, self.size // size)
        rng = self._algorithm.rng
        if self._follows is None:
            return upload(rng.permutation(self.size), self._device).tensor_split(count)
        columns = rng.permutation(np.arange(self.size).reshape(self.rollout.rewards.shape), axis=1)
        parts = upload(columns, self._device).tensor_split(min(count, columns.shape[1]), dim=1)
        return tuple(part.flatten() for part in parts)

    def _group_numbers(self, keys: np.ndarray) -> Tensor:
        _, numbers = np.unique(keys.ravel(), return_inverse=True)
        return upload(numbers, self._device)

    def _flat(self, array: np.ndarray) -> Tensor:
        return upload(array, self._device).flatten(0, 1)

    def _stacks(self, rows: Tensor) -> Inputs:
        return {name: gather_frames(table, rows) for name, table in self._frames.items()}
