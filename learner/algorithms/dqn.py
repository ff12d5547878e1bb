"""DQN (Mnih et al.) with double Q-learning (van Hasselt et al.), n-step returns and prioritised replay.

With demonstrations it is DQfD (Hester et al.): a share of each batch comes from them, and the expert term is a margin
loss, which keeps the value of the expert's action above the others.
"""

import copy

import numpy as np
import torch
from torch import Tensor, nn

from mentee.core.actions import DiscreteActions
from mentee.core.batches import ExpertBatch, Inputs, SequenceBatch, join_sequences
from mentee.core.nn.policy import Policy, PolicySpec
from mentee.core.rollout import Rollout
from mentee.core.settings import Adjustable, Config, Count, Fraction, Positive, Weight
from mentee.core.spaces import MASK, Spaces
from mentee.core.system.devices import upload
from mentee.learner.algorithm import Context, Stats
from mentee.learner.losses import n_step_returns
from mentee.learner.off_policy import OffPolicy, OffPolicySettings
from mentee.learner.optimisers import Adam, minimise, polyak_update
from mentee.learner.priorities import PrioritisedSampler


class DQNSettings(OffPolicySettings):
    """The settings of DQN."""

    horizon: Count = 8
    """Steps of reward before the target bootstraps: the n of n-step returns."""
    target_rate: Adjustable[Fraction] = 0.02
    """τ of Polyak averaging: the share of the way that the target network moves at each update."""
    first_epsilon: Fraction = 1
    """The probability of a random action at the start."""
    epsilon: Adjustable[Fraction] = 0.02
    """The probability of a random action after `epsilon_steps`."""
    epsilon_steps: Count = 10_000
    """Steps over which that probability falls linearly."""
    priority: Fraction = 0.5
    """α of prioritised replay: a step is drawn in proportion to its TD error to this power. 0 is uniform."""
    correction: Adjustable[Fraction] = 0.5
    """β of prioritised replay: the exponent of the importance weights."""
    margin: Adjustable[Weight] = 0.8
    """DQfD: by how much the value of the expert's action should exceed the others."""
    max_norm: Positive = 10
    """The limit on the gradient's norm."""


class DQN(OffPolicy[DQNSettings]):
    """Deep Q-learning, for `Discrete` actions. The policy network gives action values, and actors are ε-greedy."""

    Settings = DQNSettings
    defaults = {
        None: {
            "network.hidden": [128, 128],
            "network.activation": "relu",
            "algo.steps": 16,
            "algo.batch": 128,
            "algo.rate": 5e-4,
            "algo.updates_per_step": 0.125,
            "algo.rewards": "normalised",
        },
        "pixels": {
            "network.hidden": [512],
            "algo.steps": 32,
            "algo.batch": 64,
            "algo.rate": 2.5e-4,
            "algo.horizon": 3,
            "algo.warm_up": 5000,
            "algo.epsilon_steps": 100_000,
        },
    }
    # The cloned policy is worth following from the first step. Its network is also the value, which must keep learning.
    with_demos = {
        None: {"algo.first_epsilon": 0.05, "algo.warm_up": 0, "expert.share": 0.25, "expert.hold": 0},
        "discrete": {"expert.smoothing": 0, "eval.greedy": True},
    }
    has_values = False

    @classmethod
    def policy_spec(cls, config: Config, spaces: Spaces) -> PolicySpec:
        return PolicySpec(spaces=spaces, network=config.network, head="action_values")

    @classmethod
    def objection(cls, config: Config, spaces: Spaces) -> str | None:
        if not isinstance(spaces.actions, DiscreteActions):
            return "it has a value for each action, so it needs Discrete ones"
        if config.expert.demos and config.expert.advantage != "simple":
            return "its margin loss weighs all expert actions alike; set expert.advantage=simple"
        if config.expert.demos and any(config.values_of("expert", "smoothing")):
            return "its margin loss has no probabilities to smooth; set expert.smoothing=0"
        return super().objection(config, spaces)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.target = copy.deepcopy(self.policy).requires_grad_(False)
        self.optimiser = Adam(self.weights, self.settings.rate, self.settings.max_norm)
        self._sampler = PrioritisedSampler(self.replay, self.settings.priority, self.rng)
        self._graphed_update = self.graphed(self.update_on)
        self._set_epsilon(steps=0)

    def sync_targets(self) -> None:
        polyak_update(self.target.parameters(), self.weights, rate=1)

    def learn(self, rollouts: list[Rollout], steps: int) -> Stats:
        self._set_epsilon(steps)
        return super().learn(rollouts, steps)

    def update(self) -> Stats:
        settings, expert_rows = self.settings, self.expert_rows
        steps, weights = self._sampler.sample(settings.batch - expert_rows, settings.correction)
        parts = [self.replay.windows_at(steps, settings.horizon)]
        if self.context.expert and expert_rows:
            parts.append(self.context.expert.windows(expert_rows, settings.horizon))
            weights = np.append(weights, np.ones(expert_rows, np.float32))
        errors, stats = self._graphed_update(join_sequences(parts), upload(weights, self.device), self.draw_examples())
        self._sampler.update(steps, errors[: len(steps)].cpu().numpy())
        return stats

    def update_on(self, batch: SequenceBatch, weights: Tensor, examples: ExpertBatch | None) -> tuple[Tensor, Stats]:
        """Take one gradient step. Returns each row's TD error, and the statistics."""
        targets = self._targets(batch)
        values = _values_of(batch.actions[0], self.policy, self.policy.normalise(batch.states_at(0)))
        loss = (weights * nn.functional.huber_loss(values, targets, reduction="none")).mean()
        stats = {"value_loss": loss.detach()}
        minimise(self.with_expert_term(loss, examples, stats), self.optimiser)
        polyak_update(self.target.parameters(), self.weights, self.settings.target_rate)
        return (targets - values).detach(), stats

    def expert_term(self, examples: ExpertBatch, advantage: str, stats: Stats) -> Tensor:
        """DQfD's large-margin loss: max over a of (Q(s, a) + margin, unless a is the expert's) − Q(s, expert's a)."""
        distribution = self.policy(self.example_inputs(examples))[0]
        values, taught = distribution.action_values, examples.actions[:, None]
        margins = torch.full_like(values, self.settings.margin).scatter(1, taught, 0)
        term = ((values + margins).amax(1, keepdim=True) - values.gather(1, taught)).mean()
        stats["expert_loss"] = term.detach()
        stats["expert_accuracy"] = distribution.agrees(examples.actions).float().mean()
        return term

    @torch.no_grad()
    def _targets(self, batch: SequenceBatch) -> Tensor:
        """The n-step return, and then the target network's value of the action that the online network prefers."""
        last_states = self.policy.normalise(batch.states_at(-1))
        best = self.policy(last_states)[0].action_values.argmax(1)
        returns, discounts = n_step_returns(batch, self.reward_normaliser(batch.rewards), self.settings.gamma)
        return returns + discounts * _values_of(best, self.target, last_states)

    def _set_epsilon(self, steps: int) -> None:
        settings = self.settings
        epsilon = np.interp(steps, [0, settings.epsilon_steps], [settings.first_epsilon, settings.epsilon])
        self.policy.epsilon.fill_(float(epsilon))


def _values_of(actions: Tensor, network: Policy, states: Inputs) -> Tensor:
    """Q(s, a) for each state and its action."""
    # Without the mask: in a state that allows no action, whatever was played would be worth `RULED_OUT`.
    unmasked = {name: tensor for name, tensor in states.items() if name != MASK}
    return network(unmasked)[0].action_values.gather(1, actions[:, None]).squeeze(1)
