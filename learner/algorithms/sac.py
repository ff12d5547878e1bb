"""Soft actor-critic (Haarnoja et al.), its discrete form (Christodoulou), and RLPD's ensembles (Ball et al.)."""

import copy
import math
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

from mentee.core.actions import ContinuousActions, MultiActions
from mentee.core.batches import ExpertBatch, Inputs, SequenceBatch
from mentee.core.nn.encoders import ValueNetwork
from mentee.core.nn.policy import PolicySpec
from mentee.core.rollout import Rollout
from mentee.core.settings import Adjustable, Config, Count, Fraction, Positive
from mentee.core.spaces import MASK, Spaces
from mentee.core.system.devices import upload
from mentee.learner.algorithm import Context, Stats
from mentee.learner.critics import Critics
from mentee.learner.losses import retrace
from mentee.learner.off_policy import OffPolicy, OffPolicySettings
from mentee.learner.optimisers import Adam, minimise, polyak_update

# The default target entropy of discrete actions, as a share of the uniform policy's.
_ENTROPY_SHARE = 0.3


class SACSettings(OffPolicySettings):
    """The settings of SAC."""

    variant: Literal["automatic", "fixed", "original"] = "automatic"
    """`automatic` tunes the temperature and `fixed` does not. `original` is `fixed` with a state-value network."""
    temperature: Adjustable[Positive] = 0.2
    """α, the entropy coefficient. With the `automatic` variant it is only the initial value, and takes no schedule."""
    target_entropy: float | None = None
    """The entropy that `automatic` tunes α to. `null` is -1 per action dimension, or 0.3 × log(allowed actions)."""
    entropy_in_target: bool = True
    """Entropy backups: whether the critics' targets include the entropy bonus. Sparse tasks often do better without."""
    target_rate: Adjustable[Fraction] = 0.005
    """Polyak τ: the share of the way that the target networks move at each update."""
    horizon: Count = 1
    """The n of n-step returns. Retrace corrects for the older policy that took those steps."""
    critics: Count = 2
    """The number of Q-networks in the ensemble."""
    target_critics: Count = 2
    """How many random critics the target takes its minimum over. If not all, the policy maximises the mean of all."""
    layer_norm: bool = False
    """Use layer normalisation in the critics, which limits their extrapolation to actions that no data covers."""
    policy_every: Count = 1
    """The policy delay: critic updates for each update of the policy and the temperature."""


class Choices(NamedTuple):
    """The actions over which an expectation under the policy runs: all discrete ones, or one continuous sample.

    Attributes:
        actions: The continuous sample, [B, width], or None for discrete actions.
        log_probs: The log-probability of each choice, [B, choices].
        probs: The probability of each discrete action, [B, choices], or None for continuous ones.
    """

    actions: Tensor | None
    log_probs: Tensor
    probs: Tensor | None

    def expect(self, terms: Tensor) -> Tensor:
        """Return the expectation, [B], of one term for each choice, [B, choices]."""
        return terms.squeeze(-1) if self.probs is None else (self.probs * terms).sum(-1)


class SAC(OffPolicy[SACSettings]):
    """Soft actor-critic, for bounded continuous actions or `Discrete` ones."""

    Settings = SACSettings
    defaults = {
        None: {"expert.weight": 0, "network.activation": "relu", "algo.batch": 128, "algo.horizon": 3},
        "continuous": {
            "env.count": 4,
            "network.hidden": [128, 128],
            "algo.steps": 8,
            "algo.rate": 1e-3,
            "algo.updates_per_step": 0.5,
            "algo.warm_up": 500,
            "algo.target_rate": 0.01,
        },
        "small": {
            "network.hidden": [64, 64],
            "algo.rate": 5e-3,
            "algo.updates_per_step": 0.25,
            "algo.target_rate": 0.05,
        },
        "discrete": {
            "algo.steps": 16,
            "algo.rate": 2e-3,
            "algo.updates_per_step": 0.125,
            "algo.horizon": 8,
            "algo.target_rate": 0.02,
        },
        "pixels": {
            "network.hidden": [512],
            "algo.steps": 32,
            "algo.rate": 3e-4,
            "algo.batch": 64,
            "algo.updates_per_step": 0.25,
            "algo.horizon": 3,
            "algo.warm_up": 5000,
            "algo.temperature": 0.02,
            "algo.rewards": "normalised",
        },
    }
    with_demos = {None: {"algo.layer_norm": True, "algo.temperature": 0.02, "expert.weight": 1}}
    has_values = False

    @classmethod
    def policy_spec(cls, config: Config, spaces: Spaces) -> PolicySpec:
        return PolicySpec(spaces=spaces, network=config.network, head="standard" if spaces.discrete else "squashed")

    @classmethod
    def objection(cls, config: Config, spaces: Spaces) -> str | None:
        assert isinstance(config.algo, SACSettings)
        if isinstance(spaces.actions, ContinuousActions) and not spaces.actions.bounded:
            return "it needs actions with finite bounds"
        if isinstance(spaces.actions, MultiActions):
            return "its critics value each action, so it takes no MultiDiscrete or MultiBinary ones"
        if config.algo.variant == "automatic" and ("algo", "temperature") in config.schedule.curves():
            return "it tunes the temperature that is scheduled; set algo.variant=fixed"
        if config.algo.target_critics > config.algo.critics:
            return "algo.target_critics is more than algo.critics"
        return super().objection(config, spaces)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        settings = self.settings
        spaces = self.spaces
        network = self.network_settings
        dtype = self.hidden_dtype
        self.critics = Critics(spaces, network, settings.critics, settings.layer_norm, dtype).to(self.device)
        self.value = ValueNetwork(spaces, network, dtype).to(self.device) if settings.variant == "original" else None
        # The original variant bootstraps from a target value network, and the others from target critics.
        online = self.value or self.critics
        self.target = copy.deepcopy(online).requires_grad_(False)
        self.log_temperature = nn.Parameter(torch.tensor(math.log(settings.temperature), device=self.device))
        critic_weights = list(self.critics.parameters())
        if self.value:
            critic_weights.extend(self.value.parameters())
        self.critic_optimiser = Adam(critic_weights, settings.rate)
        policy_weights = list(self.policy.parameters())
        if settings.variant == "automatic":
            policy_weights.append(self.log_temperature)
        self.policy_optimiser = Adam(policy_weights, settings.rate)
        self._target_pairs = list(self.target.parameters()), list(online.parameters())
        self._graphed_update = self.graphed(self.update_on)

    def learn(self, rollouts: list[Rollout], steps: int) -> Stats:
        if self.settings.variant != "automatic":  # a schedule or a resume may have changed it
            self.log_temperature.data.fill_(math.log(self.settings.temperature))
        return super().learn(rollouts, steps)

    def sync_targets(self) -> None:
        polyak_update(*self._target_pairs, rate=1)

    def update(self) -> Stats:
        settings = self.settings
        sequences = self.mixed_batch(settings.horizon, lambda count: [self.replay.windows(count, settings.horizon)])
        noise = self.noise(settings.horizon + 1, settings.batch)
        members = None
        if settings.target_critics < settings.critics:
            members = upload(self.rng.permutation(settings.critics)[: settings.target_critics], self.device)
        policy_is_due = self.updates % settings.policy_every == 0 and not self.holding
        examples = self.draw_examples() if policy_is_due else None
        return self._graphed_update(sequences, noise, members, policy_is_due, examples)

    def update_on(
        self,
        sequences: SequenceBatch,
        noise: Tensor,
        members: Tensor | None,
        policy_is_due: bool,
        examples: ExpertBatch | None,
    ) -> Stats:
        """Update the critics on a batch, and then the policy if that is due."""
        stats = self.update_critics(sequences, noise[1:], members)
        if policy_is_due:
            stats |= self.update_policy(sequences.states_at(0), noise[0], examples)
        return stats

    def update_critics(self, sequences: SequenceBatch, noise: Tensor, members: Tensor | None) -> Stats:
        """Take one gradient step on the critics, and move the target network. `members` picks the target's critics."""
        actions = sequences.actions[0]
        states = self.policy.normalise(sequences.states_at(0))
        targets = self._targets(sequences, noise.flatten(0, 1), members)
        if self.spaces.discrete:
            predictions = self.critics(states).take_along_dim(actions.view(1, -1, 1), dim=-1)
        else:
            predictions = self.critics(states, actions)
        loss = (predictions.squeeze(-1) - targets).square().mean() * (0.5 * len(predictions))
        if self.value:
            with torch.no_grad():
                choices = self._choices(self.policy(states)[0], noise[0])
                value_targets = self._soft_values(choices, self.critics(states, choices.actions, members).amin(0))
            loss = loss + 0.5 * (self.value(states) - value_targets).square().mean()
        minimise(loss, self.critic_optimiser)
        polyak_update(*self._target_pairs, self.settings.target_rate)
        return {"value_loss": loss.detach()}

    def update_policy(self, observations: Inputs, noise: Tensor, examples: ExpertBatch | None) -> Stats:
        """Take one gradient step on the policy and, in the `automatic` variant, on the temperature."""
        settings = self.settings
        states = self.policy.normalise(observations)
        choices = self._choices(self.policy(states)[0], noise)
        values = self.critics(states, choices.actions)
        values = values.mean(0) if settings.target_critics < settings.critics else values.min(0).values
        temperature = self.log_temperature.exp()
        loss = choices.expect(temperature.detach() * choices.log_probs - values).mean()
        entropy = -choices.expect(choices.log_probs).mean().detach()
        stats = {"policy_loss": loss.detach(), "entropy": entropy, "temperature": temperature.detach()}
        if settings.variant == "automatic":
            loss = loss + temperature * (entropy - self._target_entropy(states))
        minimise(self.with_expert_term(loss, examples, stats), self.policy_optimiser)
        return stats

    def _target_entropy(self, states: Inputs) -> Tensor | float:
        width = self.spaces.actions.width
        if self.settings.target_entropy is not None:
            return self.settings.target_entropy
        if MASK in states:
            return _ENTROPY_SHARE * states[MASK][:, -1].sum(-1).clamp(min=1).log().mean()
        return _ENTROPY_SHARE * math.log(width) if self.spaces.discrete else -width

    @torch.no_grad()
    def _targets(self, sequences: SequenceBatch, noise: Tensor, members: Tensor | None) -> Tensor:
        """Compute the Retrace target of each sequence's first action, with one flat pass over all next states."""
        length, batch_size = sequences.valid.shape
        next_observations = {name: frames[1:].flatten(0, 1) for name, frames in sequences.states.items()}
        next_states = self.policy.normalise(next_observations)
        # No action was taken in a sequence's last state, so its first action pads the last row.
        next_actions = sequences.actions.roll(-1, 0).flatten(0, 1)
        unpadded = (length - 1) * batch_size

        distribution = self.policy(next_states)[0]
        critics = self.critics if self.value else self.target
        assert isinstance(critics, Critics)
        choices = self._choices(distribution, noise)
        features = critics.encoder(next_states)
        # Q of the current policy's choices, and of the actions that were in fact taken.
        if choices.actions is None:
            choice_q = critics.of_features(features, None, members).amin(0)
            taken_q = choice_q[:unpadded].gather(1, next_actions[:unpadded, None])
        else:
            all_features = torch.cat([features, features[:unpadded]])
            all_actions = torch.cat([choices.actions, next_actions[:unpadded]])
            all_q = critics.of_features(all_features, all_actions, members).amin(0)
            choice_q, taken_q = all_q.split([len(features), unpadded])

        values = self.target(next_states) if self.value else self._soft_values(choices, choice_q)
        log_probs = distribution.log_prob(next_actions)[:unpadded]
        return retrace(
            sequences,
            rewards=self.reward_normaliser(sequences.rewards),
            values=values.view(length, batch_size),
            action_values=taken_q.view(-1, batch_size),
            log_probs=log_probs.view(-1, batch_size),
            gamma=self.settings.gamma,
        )

    def _choices(self, distribution: Any, noise: Tensor) -> Choices:
        if self.spaces.discrete:
            return Choices(None, distribution.log_probs, distribution.log_probs.exp())
        actions, log_probs = distribution.sample(noise)
        return Choices(actions, log_probs.unsqueeze(-1), None)

    def _soft_values(self, choices: Choices, values: Tensor) -> Tensor:
        if self.settings.entropy_in_target:
            values = values - self.log_temperature.exp() * choices.log_probs
        return choices.expect(values)
