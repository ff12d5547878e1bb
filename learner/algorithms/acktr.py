"""ACKTR (Wu et al.): actor-critic, optimised by K-FAC. With demonstrations it is the expert-augmented ACKTR."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from mentee.core.batches import Inputs
from mentee.core.rollout import Rollout
from mentee.core.settings import Adjustable, Count, Fraction, Positive
from mentee.core.system.devices import upload
from mentee.learner.algorithm import Context, Stats
from mentee.learner.algorithms.a2c import ActorCritic, ActorCriticSettings
from mentee.learner.kfac.optimiser import KFAC
from mentee.learner.on_policy import FreshBatch
from mentee.learner.optimisers import trainable


class ACKTRSettings(ActorCriticSettings):
    """The settings of ACKTR."""

    damping: Adjustable[Positive] = 0.01
    """K-FAC's Tikhonov damping, which is added to the eigenvalues of the Fisher matrix."""
    kl_clip: Adjustable[Positive] = 0.001
    """The size of the trust region: twice the KL divergence that one step may cause, before momentum."""
    momentum: Annotated[Fraction, Field(lt=1)] = 0.9
    """The momentum coefficient: the share of the last step that the next one keeps."""
    cold_updates: Count = 20
    """The cold start: updates by plain SGD, while K-FAC's factors are first estimated."""
    cold_rate: Positive | None = None
    """The learning rate of the cold start. `null` uses `algo.rate`."""
    refresh: Count = 10
    """Updates between eigendecompositions of the factors. Each runs in the background, and is used from the next on."""
    factor_decay: Fraction = 0.99
    """The decay of the Fisher's moving average: the share of the estimate that each update keeps."""
    factor_samples: Count | None = None
    """How many of the batch's states each update estimates the Fisher from. `null` uses all."""
    max_kl: Positive | None = None
    """A limit on the measured mean KL divergence of a step. A step that exceeds it is scaled back."""


class ACKTR(ActorCritic[ACKTRSettings]):
    """Actor-critic with a Kronecker-factored trust region: A2C's loss, optimised by K-FAC."""

    Settings = ACKTRSettings
    defaults = {
        None: {
            "env.count": 16,
            "algo.steps": 32,
            "algo.rate": 0.25,
            "algo.cold_updates": 10,
            "algo.cold_rate": 0.01,
            "algo.rewards": "normalised",
            # In a run of a few hundred updates, the curvature changes faster than the paper's settings can track.
            "algo.refresh": 2,
            "algo.factor_decay": 0.9,
            "algo.momentum": 0.5,
            "algo.damping": 0.02,
            "algo.kl_clip": 0.003,
            "algo.standardise": True,
        },
        "discrete": {"algo.entropy_weight": 0.005},
        "continuous": {"algo.entropy_weight": 0.0, "algo.time_baseline": True, "algo.max_kl": 0.003},
        "pixels": {
            "env.count": 32,
            "algo.steps": 20,
            "algo.entropy_weight": 0.01,
            "algo.refresh": 50,
            "algo.factor_samples": 64,
            "algo.factor_decay": 0.99,
            "algo.momentum": 0.9,
            "algo.damping": 0.01,
            "algo.kl_clip": 0.001,
            "algo.standardise": False,
        },
    }
    # The cold start ends within `expert.hold`, so that the critic gets natural-gradient steps before the policy moves.
    with_demos = {
        None: {"expert.weight": 0.1, "algo.cold_updates": 2},
        "continuous": {"algo.steps": 64, "algo.kl_clip": 0.002},
        "pixels": {"algo.steps": 20, "algo.kl_clip": 0.001, "algo.cold_updates": 10},
    }
    if_sparse = {"algo.standardise": False}
    optimiser: KFAC

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._graphed_natural_update = self.graphed(self._natural_update)

    def make_optimiser(self) -> KFAC:
        settings = self.settings
        return KFAC(
            self.networks,
            settings.rate,
            settings.damping,
            settings.kl_clip,
            settings.cold_updates,
            settings.cold_rate or settings.rate,
            settings.refresh,
            settings.factor_decay,
            settings.momentum,
        )

    def adjust(self, section: str, name: str, value: float) -> None:
        super().adjust(section, name, value)
        self.optimiser.damping = self.settings.damping
        self.optimiser.kl_clip = self.settings.kl_clip

    def learn(self, rollouts: list[Rollout], steps: int) -> Stats:
        batch = FreshBatch(rollouts, self)
        sampled = upload(self.rng.permutation(batch.size)[: self.settings.factor_samples], self.device)
        value_noise = upload(self.rng.standard_normal(len(sampled), np.float32), self.device)
        self.optimiser.prepare()
        self.updates += 1
        update = self._natural_update if self.optimiser.cold else self._graphed_natural_update
        return update(batch.independent_states(sampled), self.noise(len(sampled)), value_noise, self.arguments(batch))

    def close(self) -> None:
        self.optimiser.close()

    def sampled_log_likelihood(self, states: Inputs, action_noise: Tensor, value_noise: Tensor) -> Tensor:
        """Return the summed log-likelihood of actions and values that are sampled from the model itself.

        The covariance of its gradients is the Fisher.
        """
        distribution, values = self.evaluate(states)
        actions = distribution.sample(action_noise)[0].detach()
        log_probs = distribution.log_prob(actions)
        sampled_values = (values + value_noise).detach()
        return (log_probs - (values - sampled_values).square()).sum()

    def _natural_update(self, states: Inputs, action_noise: Tensor, value_noise: Tensor, arguments: Any) -> Stats:
        self.optimiser.observe(lambda: self.sampled_log_likelihood(states, action_noise, value_noise), len(value_noise))
        with self._within_max_kl(states) if self.settings.max_kl else nullcontext():
            return self.update(*arguments)

    @contextmanager
    def _within_max_kl(self, states: Inputs) -> Iterator[None]:
        """Scale back the step that is taken inside this block, if it moves the policy by more than `algo.max_kl`.

        The narrower a Gaussian policy grows, the more K-FAC can underestimate a step's KL divergence.
        """
        weights = trainable(self.policy.parameters())
        with torch.no_grad():
            old_weights = [weight.clone() for weight in weights]
            old_distribution = self.policy(states)[0]
        yield
        with torch.no_grad():
            excess = old_distribution.kl(self.policy(states)[0]).mean() / self.settings.max_kl
            # The divergence grows with the square of the step's length.
            share_undone = 1 - excess.clamp(min=1).rsqrt()
            for weight, old_weight in zip(weights, old_weights, strict=True):
                weight.lerp_(old_weight, share_undone)
