"""A batch of fresh rollouts on the learner's device, as the policy-gradient family reads it."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mentee.core.batches import Inputs, gather_frames
from mentee.core.devices import upload
from mentee.core.rollout import Rollout
from mentee.core.settings import AlgorithmSettings, Fraction
from mentee.learner.algorithm import Algorithm
from mentee.learner.losses import vtrace


class AdvantageSettings(AlgorithmSettings):
    trace: Fraction = 0.95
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

    def states(self, steps: Tensor | slice = slice(None)) -> Inputs:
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
        rewards = algorithm.shape_rewards(upload(rollout.rewards, self._device))
        return Outcomes(
            rewards, upload(discounts, self._device), upload(continues, self._device), bootstraps.view(cut.shape)
        )

    @torch.no_grad()
    def estimates(self, trace: float) -> tuple[Tensor, Tensor, Tensor]:
        """Values, their targets and advantages, by GAE. A ratio in the policy's loss must correct for any lag."""
        acted = self.rollout.values
        values = self._algorithm.values(self.states()) if acted is None else self._flat(acted)
        return values, *self.outcomes().targets_and_advantages(values, torch.ones_like(values), trace)

    def shuffled(self, size: int) -> tuple[Tensor, ...]:
        """Every step once, in minibatches of about this size."""
        order = upload(self._algorithm.rng.permutation(self.size), self._device)
        return order.tensor_split(max(1, self.size // size))

    def _flat(self, array: np.ndarray) -> Tensor:
        return upload(array, self._device).flatten(0, 1)

    def _stacks(self, rows: Tensor) -> Inputs:
        return {name: gather_frames(table, rows) for name, table in self._frames.items()}
