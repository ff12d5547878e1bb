"""Advantage actor-critic (Mnih et al.): one gradient step on each batch, with V-trace for rollouts that lag."""

from typing import Any

import numpy as np
from torch import Tensor

from mentee.core.batches import ExpertBatch, Inputs
from mentee.core.rollout import Rollout
from mentee.core.settings import Adjustable, Positive, Weight
from mentee.core.system.devices import upload
from mentee.learner.algorithm import Algorithm, Context, Stats
from mentee.learner.losses import policy_gradient_loss, standardise, subtract_group_baseline, value_loss
from mentee.learner.on_policy import AdvantageSettings, FreshBatch, Outcomes
from mentee.learner.optimisers import Optimiser, RMSProp, minimise


class ActorCriticSettings(AdvantageSettings):
    """The settings that A2C, IMPALA and ACKTR share."""

    value_weight: Adjustable[Weight] = 0.5
    """The value loss coefficient: the weight of the value's squared error."""
    entropy_weight: Adjustable[Weight] = 0.01
    """The entropy coefficient: the weight of the entropy bonus."""
    standardise: bool = False
    """Normalise each batch's advantages to mean 0 and standard deviation 1."""
    time_baseline: bool = False
    """Subtract from advantages a baseline for the time within the episode, which observations may not show."""


class A2CSettings(ActorCriticSettings):
    """The settings of A2C and IMPALA."""

    max_norm: Positive = 0.5
    """Gradient clipping: the limit on the gradient's norm."""


class ActorCritic[SettingsT: ActorCriticSettings](Algorithm[SettingsT]):
    """The base class of A2C, IMPALA and ACKTR, which share a loss and differ in their optimisers."""

    remembers = True

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.optimiser = self.make_optimiser()
        self._graphed_update = self.graphed(self.update)

    def make_optimiser(self) -> Optimiser:
        """Build the optimiser of `weights`. A subclass must write this."""
        raise NotImplementedError

    def learn(self, rollouts: list[Rollout], steps: int) -> Stats:
        self.updates += 1
        return self._graphed_update(*self.arguments(FreshBatch(rollouts, self)))

    def arguments(self, batch: FreshBatch) -> tuple[Any, ...]:
        """Prepare the arguments of `update`. This work uses NumPy, so it must stay outside the CUDA graph."""
        lagging = np.broadcast_to(batch.rollout.versions != self.version, batch.rollout.rewards.shape)
        stale = upload(lagging.astype(np.float32).reshape(-1), self.device)
        groups = batch.time_groups() if self.settings.time_baseline else ()
        return batch.states(), batch.actions, batch.log_probs, stale, batch.outcomes(), groups, self.draw_examples()

    def update(
        self,
        states: Inputs,
        actions: Tensor,
        acting_log_probs: Tensor,
        stale: Tensor,
        outcomes: Outcomes,
        groups: tuple[Tensor, ...],
        examples: ExpertBatch | None,
    ) -> Stats:
        """Take one gradient step. `stale` is 1 for steps taken by older weights. `groups` is for time baselines."""
        settings = self.settings
        distribution, values = self.evaluate(states)
        log_probs = distribution.log_prob(actions)
        # Fresh steps get a ratio of exactly 1, not one that carries the actors' rounding.
        ratios = ((log_probs.detach() - acting_log_probs) * stale).exp()
        targets, advantages = outcomes.targets_and_advantages(values.detach(), ratios, settings.trace)
        for grouping in groups:
            advantages = subtract_group_baseline(advantages, grouping)
        if settings.standardise:
            advantages = standardise(advantages)
        policy_term = policy_gradient_loss(log_probs, advantages)
        value_term = value_loss(values, targets)
        entropy = distribution.entropy().mean()
        stats = {"policy_loss": policy_term.detach(), "value_loss": value_term.detach(), "entropy": entropy.detach()}
        loss = policy_term + settings.value_weight * value_term - settings.entropy_weight * entropy
        minimise(self.with_expert_term(loss, examples, stats), self.optimiser)
        return stats


class A2C(ActorCritic[A2CSettings]):
    """Advantage actor-critic, optimised by RMSProp."""

    Settings = A2CSettings
    defaults = {
        None: {"env.count": 16, "algo.steps": 5, "algo.trace": 1.0, "algo.rate": 7e-4, "algo.rewards": "normalised"},
        "discrete": {"algo.entropy_weight": 0.001},
        "continuous": {"algo.entropy_weight": 0.0, "algo.steps": 8, "algo.trace": 0.9},
        "pixels": {"algo.entropy_weight": 0.01},
    }

    def make_optimiser(self) -> Optimiser:
        return RMSProp(self.weights, self.settings.rate, self.settings.max_norm)
