"""Proximal policy optimisation (Schulman et al.), with a clipped ratio or an adaptive KL penalty."""

from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from mentee.core.batches import ExpertBatch, Inputs, map_tensors
from mentee.core.rollout import Rollout
from mentee.core.settings import Adjustable, Count, Positive, Weight
from mentee.learner.algorithm import Algorithm, Context, Stats
from mentee.learner.losses import adapt_kl_weight, clipped_surrogate_loss, standardise, value_loss
from mentee.learner.on_policy import AdvantageSettings, FreshBatch
from mentee.learner.optimisers import Adam, minimise


class PPOSettings(AdvantageSettings):
    """The settings of PPO."""

    variant: Literal["clip", "kl"] = "clip"
    """What keeps the policy near the one that acted: the clipped surrogate objective, or an adaptive KL penalty."""
    epochs: Count = 4
    """Epochs: passes over each batch."""
    minibatch: Count = 256
    """The minibatch size: steps in each gradient update."""
    clip: Adjustable[Positive] = 0.2
    """The clip range ε: how far the probability ratio may move from 1."""
    target_kl: Adjustable[Positive] = 0.01
    """The KL divergence for each batch that the `kl` variant adapts its penalty to reach. It stops no epoch early."""
    value_clip: Positive | None = None
    """The value function's clip range: how far a value may move in one batch. `null` does not clip."""
    value_weight: Adjustable[Weight] = 0.5
    """The value loss coefficient: the weight of the value's squared error."""
    entropy_weight: Adjustable[Weight] = 0.0
    """The entropy coefficient: the weight of the entropy bonus."""
    standardise: bool = True
    """Normalise each minibatch's advantages to mean 0 and standard deviation 1."""
    max_norm: Positive = 0.5
    """Gradient clipping: the limit on the gradient's norm."""


class Recorded(NamedTuple):
    """The quantities of each step that are computed once, and stay fixed through a batch's epochs."""

    actions: Tensor
    log_probs: Tensor
    values: Tensor
    targets: Tensor
    advantages: Tensor
    distribution: Any  # for the KL variant


class PPO(Algorithm[PPOSettings]):
    """Proximal policy optimisation: several epochs of minibatch updates on each batch, with GAE."""

    Settings = PPOSettings
    defaults = {
        None: {"algo.rewards": "normalised"},
        "discrete": {"env.count": 16, "algo.steps": 32, "algo.rate": 2e-3, "algo.epochs": 4},
        # With the usual discount, a reward at the end of a long episode is too faint to learn from.
        "long": {
            "algo.gamma": 0.999,
            "algo.trace": 0.98,
            "algo.steps": 128,
            "algo.epochs": 8,
            "algo.minibatch": 512,
            "algo.entropy_weight": 0.005,
        },
        "continuous": {"env.count": 16, "algo.steps": 128, "algo.rate": 1e-3, "algo.epochs": 10},
        "pixels": {
            "env.count": 8,
            "network.centre": True,
            "algo.steps": 64,
            "algo.rate": 5e-4,
            "algo.trace": 0.9,
            "algo.epochs": 2,
            "algo.minibatch": 128,
            "algo.entropy_weight": 0.01,
        },
    }
    with_demos = {
        None: {"expert.weight": 0.1},
        "discrete": {"algo.rate": 1e-3, "expert.ramp": 20_000},
        "pixels": {"algo.rate": 5e-4},
    }
    # Most batches of the usual size would hold no reward, and their standardised noise would undo the cloning.
    if_sparse = {"algo.steps": 128, "algo.rate": 1e-3, "algo.standardise": False, "expert.hold": 6000, "expert.ramp": 0}
    remembers = True
    kl_weight: Tensor

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.optimiser = Adam(self.weights, self.settings.rate, self.settings.max_norm, epsilon=1e-5)
        self.register_buffer("kl_weight", torch.ones((), device=self.device))
        self._graphed_update = self.graphed(self.update)

    def learn(self, rollouts: list[Rollout], steps: int) -> Stats:
        settings = self.settings
        batch = FreshBatch(rollouts, self)
        old_distribution = self._distribution(batch) if settings.variant == "kl" else None
        values, targets, advantages = batch.estimates(settings.trace)
        recorded = Recorded(batch.actions, batch.log_probs, values, targets, advantages, old_distribution)
        for _ in range(settings.epochs):
            for indices in batch.shuffled(settings.minibatch):
                stats = self._graphed_update(batch.states(indices), _select(recorded, indices), self.draw_examples())
                self.updates += 1
        if old_distribution is None:
            return stats
        kl = old_distribution.kl(self._distribution(batch)).mean()
        # Bound the coefficient, or a policy that has stopped moving would halve it to 0, which doubling cannot undo.
        self.kl_weight.copy_(adapt_kl_weight(self.kl_weight, kl, settings.target_kl).clamp(2**-10, 2**10))
        return stats | {"kl": kl, "kl_weight": self.kl_weight}

    def update(self, states: Inputs, recorded: Recorded, examples: ExpertBatch | None) -> Stats:
        """Take one gradient step on a minibatch."""
        settings = self.settings
        distribution, values = self.evaluate(states)
        ratios = (distribution.log_prob(recorded.actions) - recorded.log_probs).exp()
        advantages = standardise(recorded.advantages) if settings.standardise else recorded.advantages
        if recorded.distribution is None:
            policy_term = clipped_surrogate_loss(ratios, advantages, settings.clip)
        else:
            policy_term = (self.kl_weight * recorded.distribution.kl(distribution) - ratios * advantages).mean()
        value_term = value_loss(values, recorded.targets, recorded.values, settings.value_clip)
        entropy = distribution.entropy().mean()
        stats = {"policy_loss": policy_term.detach(), "value_loss": value_term.detach(), "entropy": entropy.detach()}
        loss = policy_term.add(value_term, alpha=settings.value_weight)
        if settings.entropy_weight:
            loss = loss.sub(entropy, alpha=settings.entropy_weight)
        minimise(self.with_expert_term(loss, examples, stats), self.optimiser)
        return stats

    @torch.no_grad()
    def _distribution(self, batch: FreshBatch) -> Any:
        return self.policy(batch.states())[0]


def _select(recorded: Recorded, steps: Tensor) -> Recorded:
    return map_tensors(lambda column: column.index_select(0, steps), recorded)
