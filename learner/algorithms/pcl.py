"""Path consistency learning and its unified form (Nachum et al.)."""

from typing import Literal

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

# The weight of a whole episode's entropy against its return. With less, the policy converges too early on short tasks.
_EPISODE_TEMPERATURE = 0.1
_MIN_TEMPERATURE = 0.002


class PathSettings(OffPolicySettings):
    """The settings that PCL and Trust-PCL share."""

    temperature: Adjustable[Weight | None] = None
    """α, the entropy coefficient. `null` uses 0.1 divided by the recent episodes' mean length, and at least 0.002."""
    window: Count = 10
    """d, the rollout length: the steps over which path consistency is enforced."""
    length: Count = 20
    """The most steps in a replayed sequence. PCL replays an episode whole if it is no longer than this."""
    value_ratio: Positive = 1
    """c, the critic weight: the value's learning rate divided by the policy's."""
    clip: Adjustable[Positive] = 1e9
    """The limit on the size of a window's consistency error, as in a Huber loss."""
    max_norm: Positive = 10
    """Gradient clipping: the limit on each network's gradient norm."""
    epsilon: Positive = 1e-8
    """Adam's ε, the constant added to its denominator."""


class PCLSettings(PathSettings):
    """The settings of PCL."""

    variant: Literal["separate", "unified"] = "separate"
    """Whether policy and value have `separate` networks, or both follow from one `unified` Q = V + α log π."""
    greed: Adjustable[Weight] = 0.5
    """How much replay favours good episodes: each is sampled with weight exp(greed × its return)."""


class PathConsistency[SettingsT: PathSettings](OffPolicy[SettingsT]):
    """The base class of PCL and Trust-PCL, which share an update and differ in `draw` and `soft_terms`."""

    with_demos = {None: {"expert.weight": 0.1}}
    remembers = True
    temperature: Tensor

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        settings = self.settings
        self.policy_optimiser = Adam(self.policy.parameters(), settings.rate, settings.max_norm, settings.epsilon)
        self._optimisers = [self.policy_optimiser]
        if self.critic:
            # Adam is invariant to the scale of a separate critic's loss, so the ratio goes into the learning rate.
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
        _, lengths = self.replay.latest_episodes(100)
        if not len(lengths):
            return _MIN_TEMPERATURE
        return max(_MIN_TEMPERATURE, _EPISODE_TEMPERATURE / float(lengths.mean()))

    def draw(self, count: int) -> list[SequenceBatch]:
        """Sample `count` sequences from the replay buffer, in one or more parts. A subclass must write this."""
        raise NotImplementedError

    def soft_terms(self, states: Inputs, actions: Tensor, log_probs: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Return the bonus on each step's reward, [L, B], and the values that windows bootstrap from, [L + 1, B]."""
        return -self.temperature * log_probs, values

    def update(self) -> Stats:
        return self._graphed_update(self.mixed_batch(self.settings.length, self.draw), self.draw_examples())

    def update_on(self, sequences: SequenceBatch, examples: ExpertBatch | None) -> Stats:
        """Take one gradient step on a batch of sequences."""
        settings = self.settings
        gamma = settings.gamma
        window = settings.window
        valid = sequences.valid
        batch_size = valid.shape[1]
        states = {name: frames.flatten(0, 1) for name, frames in self.policy.normalise(sequences.states).items()}
        if self.spaces.memory:
            states[FOLLOWS] = torch.cat([torch.zeros_like(valid[:1]), valid]).bool()
        actions = _padded(sequences.actions)
        distribution, values = self.evaluate(states)
        log_probs = distribution.log_prob(actions).view(-1, batch_size)[:-1]
        values = values.view(-1, batch_size)
        bonuses, bootstraps = self.soft_terms(states, actions, log_probs.detach(), values)
        loss, inconsistency = path_consistency_loss(
            value_gaps=window_bootstraps(bootstraps, valid, sequences.terminated, gamma, window) - values[:-1],
            soft_returns=window_sums((self.reward_normaliser(sequences.rewards) + bonuses) * valid, gamma, window),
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
    """Path consistency learning: fits policy and value to the soft Bellman equation over windows of replayed steps."""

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
    # Until the values fit, their errors also move the cloned policy. So the critic gets a higher learning rate.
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
        """Sample half of the sequences from the newest experience, and half by their episodes' returns."""
        settings = self.settings
        newest_count = count // 2
        recency = 1 / (self.context.env_count * settings.length)
        newest = self.replay.windows(newest_count, settings.length, recency)
        return [newest, self.replay.episodes(count - newest_count, settings.length, settings.greed)]


def _padded(actions: Tensor) -> Tensor:
    """Flatten the actions, with one for each state. A sequence's last state has none, so it gets padding."""
    return torch.cat([actions, actions[:1]]).flatten(0, 1)
