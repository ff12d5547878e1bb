"""TD3 (Fujimoto et al.) with layer-normalised critics, which imitates demonstrations and its own good episodes."""

import copy
import os
from typing import NamedTuple

import torch
from torch import Tensor

from mentee.core.actions import ContinuousActions
from mentee.core.batches import Examples, Inputs, Paths, map_tensors
from mentee.core.settings import Adjustable, Config, Count, Fraction, Positive, Weight
from mentee.core.spaces import Spaces
from mentee.learner.algorithm import Context, Stats
from mentee.learner.augmentation import shift_images
from mentee.learner.critics import Critics
from mentee.learner.losses import action_errors, window_sums
from mentee.learner.off_policy import OffPolicy, OffPolicySettings
from mentee.learner.optimisers import Adam, follow, minimise

X = lambda k, d: float(os.environ.get(k, d))


class TD3Settings(OffPolicySettings):
    noise: Adjustable[Positive] = 0.15
    """The deviation of the exploration noise, as a share of half of each action's range."""
    noise_steps: Count = 4
    """Steps for which one draw of that noise is held."""
    horizon: Count = 4
    """Steps of reward before the critics bootstrap."""
    target_rate: Adjustable[Fraction] = 0.02
    """The share of the way that the target critics move at each update."""
    policy_every: Count = 2
    """Critic updates for each update of the policy."""
    imitation: Adjustable[Weight] = 10
    """The weight of the squared error to the actions of demonstrations and good episodes, beside their value."""

    @property
    def steps_per_draw(self) -> int:
        return self.noise_steps


class Transitions(NamedTuple):
    """B steps, each with the discounted rewards up to its successor, and the discount on that state's value."""

    states: Inputs
    actions: Tensor
    returns: Tensor
    discounts: Tensor
    successors: Inputs


class TD3(OffPolicy[TD3Settings]):
    Settings = TD3Settings
    defaults = {
        None: {
            "env.count": 4,
            "network.hidden": [128, 128],
            "network.activation": "relu",
            "algo.steps": 16,
            "algo.gamma": 0.98,
            "algo.rate": 5e-4,
            "algo.batch": 128,
            "algo.updates_per_step": 0.25,
            "algo.warm_up": 256,
            "algo.rewards": "normalised",
            "expert.share": 0.25,
            "expert.batch": 128,
        },
        "pixels": {"network.centre": True, "algo.batch": 64, "expert.batch": 64, "replay.capacity": 200_000},
    }
    has_values = False

    @classmethod
    def objection(cls, config: Config, spaces: Spaces) -> str | None:
        if not isinstance(spaces.actions, ContinuousActions) or not spaces.actions.bounded:
            return "it needs continuous actions with finite bounds"
        return super().objection(config, spaces)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.critics = Critics(self.spaces, context.config.network, 2, True, self.hidden_dtype).to(self.device)
        self.target = copy.deepcopy(self.critics).requires_grad_(False)
        self.policy.log_std.requires_grad_(False)
        self.critic_optimiser = Adam(self.critics.parameters(), self.settings.rate * X("CR", 1))
        self.policy_optimiser = Adam(self.policy.parameters(), self.settings.rate)
        self._following = list(self.target.parameters()), list(self.critics.parameters())
        self._graphed_critic_update = self.graphed(self.update_critics)
        self._graphed_policy_update = self.graphed(self.update_policy)
        self.settle()

    def adjust(self, section: str, name: str, value: float) -> None:
        super().adjust(section, name, value)
        self.policy.set_deviation(self.settings.noise)

    def settle(self) -> None:
        self.policy.set_deviation(self.settings.noise)
        follow(*self._following, rate=1)

    def update(self) -> Stats:
        settings = self.settings
        batch = self._transitions(self.mixed_batch(settings.horizon, self._draw))
        stats = self._graphed_critic_update(batch)
        if self.updates % settings.policy_every or self.holding:
            return stats
        return stats | self._graphed_policy_update(batch.states, self._good_examples())

    def update_critics(self, batch: Transitions) -> Stats:
        with torch.no_grad():
            successors = self.policy.normalise(batch.successors)
            next_values = self.target(successors, self._actions(successors).clamp(-1, 1))
            next_values = (next_values.mean(0) if X("MEAN", 0) else next_values.amin(0)).squeeze(-1)
            targets = batch.returns + batch.discounts * next_values
        predictions = self.critics(self.policy.normalise(batch.states), batch.actions).squeeze(-1)
        loss = (predictions - targets).square().mean()
        minimise(loss, self.critic_optimiser)
        follow(*self._following, self.settings.target_rate)
        return {"value_loss": loss.detach()}

    def update_policy(self, observations: Inputs, examples: Examples) -> Stats:
        states = self.policy.normalise(observations)
        actions = self._actions(states)
        bounded = actions.clamp(-1, 1)
        # The gradient passes the bounds, or an action beyond one could never come back. The penalty keeps it near.
        values = self.critics(states, actions + (bounded - actions).detach()).mean(0)
        value_term = -values.mean() / (values.std() if X("STD", 0) else values.abs().mean()).detach().clamp(min=1e-3)
        errors = action_errors(self._actions(self.example_inputs(examples)), examples.actions.clamp(-1, 1))
        imitation = errors.square().mean()
        loss = value_term + self.settings.imitation * imitation + (actions - bounded.detach()).square().mean() * X("PEN", 0.1)
        minimise(loss, self.policy_optimiser)
        return {"policy_loss": value_term.detach(), "expert_loss": imitation.detach()}

    def _actions(self, states: Inputs) -> Tensor:
        return self.policy(states)[0].mean

    def _draw(self, count: int) -> list[Paths]:
        good = int(count * X("GS", 0.25)) if self.replay.good_steps(self.context.teacher) else 0
        parts = [self.replay.windows(count - good, self.settings.horizon)]
        return parts + [self.replay.good_windows(good, self.settings.horizon)] if good else parts

    def _good_examples(self) -> Examples:
        expert, count = self.context.expert, self.expert_settings.batch
        own = self.replay.good_steps(self.context.teacher)
        share = max(self.pull, X("DS", 0), expert.steps / (expert.steps + own) * X("DIL", 0)) if expert else 0
        from_expert = round(count * share) if own or not expert else count
        parts = [expert.examples(from_expert)] if from_expert else []
        if from_expert < count:
            parts.append(self.replay.good_examples(count - from_expert) if own else self.replay.examples(count))
        return self.augmented(map_tensors(lambda *tensors: torch.cat(tensors), *parts))

    def _transitions(self, paths: Paths) -> Transitions:
        gamma = self.settings.gamma
        states, successors = (shift_images(paths.states_at(end), self.spaces, self.rng) for end in (0, -1))
        returns = window_sums(self.shape_rewards(paths.rewards), gamma, len(paths.rewards))[0]
        discounts = gamma ** paths.valid.sum(0) * (1 - paths.terminated[0])
        return Transitions(states, paths.actions[0].clamp(-1, 1), returns, discounts, successors)
