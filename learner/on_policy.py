"""A batch of fresh rollouts on the learner's device, as the policy-gradient family reads it."""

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
    trace: Adjustable[Fraction] = 0.95
    """λ of generalised advantage estimation. 1 gives plain n-step returns."""


class Outcomes(NamedTuple):
    """What followed each step, [T, N]. `losses.vtrace` defines the fields."""

    rewards: Tensor
    discounts: Tensor
    continues: Tensor
    bootstraps: Tensor

    def targets_and_advantages(self, values: Tensor, ratios: Tensor, trace: float) -> tuple[Tensor, Tensor]:
        """Flat in, flat out."""
        shape = self.rewards.shape
        targets, advantages = vtrace(*self[:3], values.view(shape), self.bootstraps, ratios.view(shape), trace)
        return targets.flatten(), advantages.flatten()


class FreshBatch:
    """Steps are numbered row by row. Frames stay single until a step's stack is asked for."""

    @torch.no_grad()
    def __init__(self, rollouts: list[Rollout], algorithm: Algorithm[Any]) -> None:
        self.rollout = rollout = Rollout.side_by_side(rollouts)
        self.size = rollout.steps
        self._algorithm, self._device = algorithm, algorithm.device
        frames = {name: upload(table, self._device) for name, table in rollout.frames().items()}
        self._frames = algorithm.policy.normalise(frames)
        self._rows = self._flat(rollout.frame_rows())
        self.actions, self.log_probs = self._flat(rollout.actions), self._flat(rollout.log_probs)
        self._follows = None
        if algorithm.spaces.memory:
            self._follows = self._flat(np.vstack([np.zeros_like(rollout.ended[:1]), ~rollout.ended[:-1]]))

    def states(self, steps: Tensor | slice = slice(None)) -> Inputs:
        """Of the whole batch, or of a minibatch from `shuffled`."""
        if self._follows is None:
            return self.lone_states(steps)
        return self.lone_states(steps) | {FOLLOWS: self._follows[steps].view(len(self.rollout.rewards), -1)}

    def lone_states(self, steps: Tensor | slice) -> Inputs:
        """Of any steps. Each is read with the memory that the actor had."""
        return self._stacks(self._rows[steps, :-1])

    @torch.no_grad()
    def outcomes(self) -> Outcomes:
        rollout, algorithm = self.rollout, self._algorithm
        continues = ~rollout.ended
        continues[-1] = False
        # Terminal successors are discounted to nothing; the last row's stay, so that this pass seldom changes size.
        cut = ~continues & ~rollout.terminated
        cut[-1] = True
        cut_steps = upload(np.flatnonzero(cut), self._device)
        bootstraps = torch.zeros(self.size, device=self._device)
        bootstraps[cut_steps] = algorithm.values(self._stacks(self._rows[cut_steps, 1:]))
        discounts = np.float32(algorithm.settings.gamma) * ~rollout.terminated
        rewards = algorithm.reward_normaliser(upload(rollout.rewards, self._device))
        return Outcomes(
            rewards, upload(discounts, self._device), upload(continues, self._device), bootstraps.view(cut.shape)
        )

    @torch.no_grad()
    def estimates(self, trace: float) -> tuple[Tensor, Tensor, Tensor]:
        """Values, their targets and advantages, by GAE. A ratio in the policy's loss must correct for any lag."""
        acted = self.rollout.values
        values = self._algorithm.values(self.states()) if acted is None else self._flat(acted)
        return values, *self.outcomes().targets_and_advantages(values, torch.ones_like(values), trace)

    def alike_in_time(self) -> tuple[Tensor, ...]:
        """Two groupings of the steps: by their place in both batch and episode, and by that in the episode alone."""
        ages = self.rollout.episode_steps()
        keys = ages * len(ages) + np.arange(len(ages))[:, None], ages
        return tuple(upload(np.unique(key.ravel(), return_inverse=True)[1], self._device) for key in keys)

    def shuffled(self, size: int) -> tuple[Tensor, ...]:
        """Every step once, in minibatches of about this size. With memory, each holds whole columns."""
        count, rng = max(1, self.size // size), self._algorithm.rng
        if self._follows is None:
            return upload(rng.permutation(self.size), self._device).tensor_split(count)
        columns = rng.permutation(np.arange(self.size).reshape(self.rollout.rewards.shape), axis=1)
        parts = upload(columns, self._device).tensor_split(min(count, columns.shape[1]), dim=1)
        return tuple(part.flatten() for part in parts)

    def _flat(self, array: np.ndarray) -> Tensor:
        return upload(array, self._device).flatten(0, 1)

    def _stacks(self, rows: Tensor) -> Inputs:
        return {name: gather_frames(table, rows) for name, table in self._frames.items()}
