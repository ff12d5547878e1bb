"""Path consistency learning and its unified form (Nachum et al.)."""

from typing import Literal, TypeVar

import torch
from torch import Tensor

from mentee.core.batches import FOLLOWS, ExpertBatch, Inputs, SequenceBatch
from mentee.core.nn.policy import PolicySpec
from mentee.core.rollout import Rollout
from mentee.core.settings import Adjustable, Config, Count, Positive, Weight
from mentee.core.spaces import Spaces
from mentee.learner.algorithm import Context, Stats
from mentee.learner.losses import path_consistency_loss, window_bootstraps, window_sums
from mentee.learner.off_policy import OffPolicy, OffPolicySettings
from mentee.learner.optimisers import Adam, minimise

# A whole episode's entropy weighs this much against its return. With less, a short game's policy settles too early.
_EPISODE_TEMPERATURE, _LEAST_TEMPERATURE = 0.1, 0.002


class PathSettings(OffPolicySettings):
    temperature: Adjustable[Weight | None] = None
    """α, the weight of entropy in the objective. `null` is 0.1 over the recent episodes' length, or 0.002 if more."""
    window: Count = 10
    """d, the steps over which consistency is asked."""
    length: Count = 20
    """Steps in a path. PCL replays episodes whole if they are no longer."""
    value_ratio: Positive = 1
    """c, the value's learning rate over the policy's."""
    clip: Adjustable[Positive] = 1e9
    """The limit on a window's inconsistency."""
    max_norm: Positive = 10
    """The limit on each network's gradient norm."""
    epsilon: Positive = 1e-8
    """Adam's denominator constant."""


class PCLSettings(PathSettings):
    variant: Literal["separate", "unified"] = "separate"
    """`unified` has one network, Q = V + α log π, from which both value and policy follow."""
    greed: Adjustable[Weight] = 0.5
    """An episode is replayed with weight exp(greed × its return)."""


SettingsT = TypeVar("SettingsT", bound=PathSettings)


class PathConsistency(OffPolicy[SettingsT]):
    """The update of PCL and Trust-PCL, which differ in their paths and in `soft_terms`."""

    with_demos = {None: {"expert.weight": 0.1}}
    remembers = True
    temperature: Tensor

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        settings = self.settings
        self.policy_optimiser = Adam(self.policy.parameters(), settings.rate, settings.max_norm, settings.epsilon)
        self._optimisers = [self.policy_optimiser]
        if self.critic:
            # Adam undoes any weight on a loss that has a network to itself, so here the ratio goes into the rate.
            value_rate = settings.rate * settings.value_ratio
            self.value_optimiser = Adam(self.critic.parameters(), value_rate, settings.max_norm, settings.epsilon)
            self._optimisers.append(self.value_optimiser)
        self.register_buffer("temperature", torch.tensor(self._temperature(), device=self.device), persistent=False)
        self._graphed_update = self.graphed(self.update_on)

    def learn(self, rollouts: list[Rollout], steps: int) -> Stats:
        self.temperature.fill_(self._temperature())
        return super().learn(rollouts, steps)

    def _temperature(self) -> float:
        if self.settings.temperature is not None:
            return self.settings.temperature
        lengths = self.replay.latest_episodes(100)[1]
        return max(_LEAST_TEMPERATURE, _EPISODE_TEMPERATURE / float(lengths.mean()) if len(lengths) else 0)

    def draw(self, count: int) -> list[SequenceBatch]:
        raise NotImplementedError

    def soft_terms(self, states: Inputs, actions: Tensor, log_probs: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """What each step adds to its reward, [L, B], and the values that windows bootstrap from, [L + 1, B]."""
        return -self.temperature * log_probs, values

    def update(self) -> Stats:
        return self._graphed_update(self.mixed_batch(self.settings.length, self.draw), self.draw_examples())

    def update_on(self, paths: SequenceBatch, examples: ExpertBatch | None) -> Stats:
        settings, valid = self.settings, paths.valid
        gamma, window = settings.gamma, settings.window
        states = {name: frames.flatten(0, 1) for name, frames in self.policy.normalise(paths.states).items()}
        if self.spaces.memory:
            states[FOLLOWS] = torch.cat([torch.zeros_like(valid[:1]), valid]).bool()
        actions = _padded(paths.actions)
        distribution, values = self.evaluate(states)
        log_probs, values = (
            distribution.log_prob(actions).view(-1, valid.shape[1])[:-1],
            values.view(-1, valid.shape[1]),
        )
        bonuses, bootstraps = self.soft_terms(states, actions, log_probs.detach(), values)
        loss, inconsistency = path_consistency_loss(
            value_gaps=window_bootstraps(bootstraps, valid, paths.terminated, gamma, window) - values[:-1],
            soft_returns=window_sums((self.reward_normaliser(paths.rewards) + bonuses) * valid, gamma, window),
            log_prob_sums=window_sums(log_probs * valid, gamma, window),
            valid=valid,
            value_weight=1 if self.critic else settings.value_ratio,
            clip=settings.clip,
        )
        entropy = distribution.entropy().mean().detach()
        stats = {"value_loss": 0.5 * inconsistency.square().sum() / valid.sum(), "entropy": entropy}
        minimise(self.with_expert_term(loss, examples, stats), *self._optimisers)
        return stats


class PCL(PathConsistency[PCLSettings]):
    Settings = PCLSettings
    defaults = {
        None: {
            "expert.weight": 0,
            "expert.share": 0.25,
            "replay.capacity": 100_000,
            "algo.steps": 8,
            "algo.batch": 32,
            "algo.updates_per_step": 1 / 32,
            "algo.rate": 1e-3,
            "algo.rewards": "normalised",
        },
        "pixels": {"algo.steps": 32, "algo.batch": 16, "algo.updates_per_step": 1 / 64, "algo.rate": 3e-4},
    }
    # Until the values fit, all that they get wrong is blamed on the policy. So they learn faster.
    with_demos = {
        None: PathConsistency.with_demos[None]
        | {"algo.updates_per_step": 1 / 16, "algo.rate": 5e-4, "algo.value_ratio": 4},
        "pixels": {"algo.updates_per_step": 1 / 64, "algo.rate": 3e-4, "algo.value_ratio": 1},
    }

    @classmethod
    def policy_spec(cls, config: Config, spaces: Spaces) -> PolicySpec:
        assert isinstance(config.algo, PCLSettings)
        one_network = config.algo.variant == "unified" or bool(spaces.memory)
        return PolicySpec(spaces=spaces, network=config.network, value_head=one_network)

    @classmethod
    def objection(cls, config: Config, spaces: Spaces) -> str | None:
        assert isinstance(config.algo, PCLSettings)
        if config.algo.variant == "unified" and 0 in config.values_of("algo", "temperature"):
            return "the unified variant needs an algo.temperature above 0"
        return super().objection(config, spaces)

    def draw(self, count: int) -> list[SequenceBatch]:
        """Half are the newest experience, and half are replayed by their episodes' returns."""
        settings, fresh = self.settings, count // 2
        recency = 1 / (self.context.env_count * settings.length)
        newest = self.replay.windows(fresh, settings.length, recency)
        return [newest, self.replay.episodes(count - fresh, settings.length, settings.greed)]


def _padded(actions: Tensor) -> Tensor:
    """One action for each state, flat. A path's last state has none, so its first stands in and is later dropped."""
    return torch.cat([actions, actions[:1]]).flatten(0, 1)
