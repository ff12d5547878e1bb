"""Trust-PCL (Nachum et al.): path consistency learning, with a trust region around a lagged copy of the policy."""

import copy

import torch
from torch import Tensor

from mentee.core.batches import ExpertBatch, Inputs, SequenceBatch
from mentee.core.rollout import Rollout
from mentee.core.settings import Adjustable, Fraction, Positive, Weight
from mentee.learner.algorithm import Context, Stats
from mentee.learner.algorithms.pcl import PathConsistency, PathSettings
from mentee.learner.losses import smallest_penalty
from mentee.learner.optimisers import polyak_update

# The penalty λ is tuned on the returns of the newest episodes, once there are enough of them.
_RECENT_EPISODES = 20
_MIN_EPISODES = 9


class TrustPCLSettings(PathSettings):
    """The settings of Trust-PCL."""

    max_kl: Adjustable[Positive] = 0.002
    """ε, the size of the trust region: the KL divergence from the lagged policy, per step, that λ is tuned to."""
    min_penalty: Adjustable[Positive] = 0.001
    """The minimum of λ, the relative entropy coefficient. Episodes of equal return would otherwise drive it to 0."""
    lag_rate: Adjustable[Fraction] = 0.01
    """Polyak τ: the share of the way that the lagged networks, and λ, move at each update."""
    recency: Adjustable[Weight] = 1e-4
    """How much replay favours new experience: a sequence is sampled with weight exp(-recency × its age in steps)."""


class TrustPCL(PathConsistency[TrustPCLSettings]):
    """PCL with a relative entropy penalty towards a lagged policy, and with a lagged critic as its target network."""

    Settings = TrustPCLSettings
    defaults = {
        None: {
            "expert.weight": 0,
            "expert.share": 0.25,
            "replay.capacity": 50_000,
            "algo.steps": 10,
            "algo.length": 10,
            "algo.batch": 64,
            "algo.updates_per_step": 0.1,
            "algo.rate": 5e-4,
            "algo.epsilon": 2e-4,
            "algo.max_norm": 40,
            "algo.clip": 1,
            "algo.temperature": 0,
            "algo.rewards": "normalised",
        },
        "pixels": {"algo.steps": 32, "algo.batch": 32, "algo.updates_per_step": 1 / 64, "algo.rate": 3e-4},
    }
    penalty: Tensor

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.lagged = torch.nn.ModuleList(copy.deepcopy(self.networks)).requires_grad_(False)
        self._target_pairs = list(self.lagged.parameters()), self.weights
        self.register_buffer("penalty", torch.ones((), device=self.device))

    def learn(self, rollouts: list[Rollout], steps: int) -> Stats:
        settings = self.settings
        updates_before = self.updates
        stats = super().learn(rollouts, steps)
        returns, lengths = self.replay.latest_episodes(_RECENT_EPISODES)
        if len(returns) >= _MIN_EPISODES:
            scaled = returns * float(self.reward_normaliser.scale)
            wanted = smallest_penalty(scaled, settings.max_kl * lengths.mean(), settings.min_penalty)
            # Move as far as one Polyak step for each of this batch's updates would.
            rate = 1 - (1 - settings.lag_rate) ** (self.updates - updates_before)
            self.penalty += (wanted - self.penalty) * rate
        return stats | {"kl_weight": self.penalty}

    def sync_targets(self) -> None:
        polyak_update(*self._target_pairs, rate=1)

    def draw(self, count: int) -> list[SequenceBatch]:
        return [self.replay.windows(count, self.settings.length, self.settings.recency)]

    def update_on(self, sequences: SequenceBatch, examples: ExpertBatch | None) -> Stats:
        stats = super().update_on(sequences, examples)
        polyak_update(*self._target_pairs, self.settings.lag_rate)
        return stats

    @torch.no_grad()
    def soft_terms(self, states: Inputs, actions: Tensor, log_probs: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        distribution, lagged_values = self.lagged[0](states)
        if self.critic:
            lagged_values = self.lagged[1](states)
        lagged_log_probs = distribution.log_prob(actions).view_as(values)[:-1]
        bonuses = self.penalty * (lagged_log_probs - log_probs) - self.temperature * log_probs
        return bonuses, lagged_values.view_as(values)
