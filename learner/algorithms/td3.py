"""TD3 (Fujimoto et al.) with layer-normalised critics, held near demonstrations and its own good episodes.

The policy imitates those episodes, and moves a fixed distance from their actions along the critics' gradient. As its
own newer episodes replace them, it moves on. So a poor critic can do little harm, whatever the scale of the rewards.
"""

import copy
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mentee.core.actions import Actions, ContinuousActions
from mentee.core.batches import ExpertBatch, GoodEpisodes, Inputs, SequenceBatch, map_tensors
from mentee.core.exploration import Exploration
from mentee.core.rollout import Rollout
from mentee.core.settings import Adjustable, Config, Count, Fraction, Positive, Weight, Whole
from mentee.core.spaces import Spaces
from mentee.core.system.devices import upload
from mentee.learner.algorithm import Context, Stats
from mentee.learner.critics import Critics
from mentee.learner.hindsight import FUTURE, Goal, goal_columns, relabel
from mentee.learner.imitation.augmentation import shift_images
from mentee.learner.losses import action_errors, ascent_loss, path_returns
from mentee.learner.off_policy import OffPolicy, OffPolicySettings
from mentee.learner.optimisers import Adam, minimise, polyak_update, trainable

# The stride grows from this share of its size, over so many updates.
_FIRST_STRIDE, _MATURE_UPDATES = 0.25, 3000
_GREATEST_SETBACK = 0.2


class TD3Settings(OffPolicySettings):
    noise: Adjustable[Positive] = 0.07
    """The usual size of the exploration noise, as a share of half of an action's range."""
    noise_spread: Weight = 1
    """The deviation of the logarithm of each draw's size. 0 gives Gaussian noise."""
    noise_steps: Count = 4
    """Steps for which one draw of that noise is held."""
    horizon: Count = 4
    """Steps of reward before the critics bootstrap."""
    target_rate: Adjustable[Fraction] = 0.05
    """The share of the way that the target critics move at each update."""
    averaging: Adjustable[Fraction] = 0.03
    """The same for the policy that acts, which follows the one that is trained and so is steadier."""
    policy_every: Count = 2
    """Critic updates for each update of the policy."""
    stride: Adjustable[Weight] = 0.15
    """How far the critics may move the policy from the actions that it imitates, on the same scale as `noise`."""
    stuck_stride: Weight = 0.2
    """What `stride` rises to while most episodes still fail."""
    good_steps: Whole = 10_000
    """The policy imitates this many steps of its newest good episodes."""
    good_quantile: Fraction = 0.5
    """A good episode reaches this quantile of the last 40 scores, and is well above the worst."""
    good_share: Adjustable[Fraction] = 0.25
    """The part of the agent's own rows in each batch that comes from those episodes."""
    goal: Goal | None = None
    """For hindsight: `radius`, `reward`, `otherwise` and `ends`. By default the rule that the demonstrations show."""
    hindsight: Adjustable[Fraction] = 0.8
    """Given a `goal`: the part of the agent's other rows in each batch that get a goal which they later reached."""


class HeldNoise(Exploration):
    """Gaussian noise whose size is itself random, and log-normal. Each draw is held for some steps."""

    def __init__(self, spread: float, steps: int) -> None:
        self._spread = spread
        self._steps = steps

    def noise(self, actions: Actions, rng: np.random.Generator, length: int) -> np.ndarray:
        # Small noise lets a precise task succeed, and only large noise finds what the policy is nowhere near.
        draws = super().noise(actions, rng, length)[:: self._steps]
        draws = draws * np.exp(self._spread * rng.standard_normal(draws.shape, np.float32))
        return draws.repeat(self._steps, axis=0)[:length]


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
            "algo.rate": 1e-3,
            "algo.batch": 128,
            "algo.updates_per_step": 0.125,
            "algo.warm_up": 256,
            "algo.rewards": "normalised",
            "expert.share": 0.25,
            "expert.batch": 128,
        },
        "pixels": {
            "network.centre": True,
            "network.convolutions": [(16, 4, 2), (16, 4, 2), (16, 3, 1)],
            "algo.batch": 64,
            "expert.batch": 64,
            "replay.capacity": 200_000,
        },
    }
    if_sparse = {
        "algo.gamma": 0.98,
        "algo.noise": 0.05,
        "algo.stride": 0.03,
        "algo.target_rate": 0.1,
        # The higher scores are then those of the easier starts.
        "algo.good_quantile": 0,
    }
    # Every step then has something to teach, so the critics get more updates and more trust.
    if_goal = if_sparse | {
        "algo.updates_per_step": 0.5,
        "algo.batch": 256,
        "algo.gamma": 0.95,
        "algo.horizon": 2,
        "algo.noise": 0.1,
        "algo.stride": 0.2,
        "algo.good_share": 0.1,
    }
    has_values = False

    @classmethod
    def exploration(cls, settings: TD3Settings) -> Exploration:
        return HeldNoise(settings.noise_spread, settings.noise_steps)

    @classmethod
    def objection(cls, config: Config, spaces: Spaces) -> str | None:
        if not isinstance(spaces.actions, ContinuousActions) or not spaces.actions.bounded:
            return "it needs continuous actions with finite bounds"
        if isinstance(config.algo, TD3Settings) and config.algo.goal and not goal_columns(spaces):
            return "algo.goal needs observations with an achieved_goal and a desired_goal of one shape, and no images"
        return super().objection(config, spaces)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.critics = Critics(self.spaces, self.network_settings, 2, True, self.hidden_dtype).to(self.device)
        self.target = copy.deepcopy(self.critics).requires_grad_(False)
        self.policy.log_std.requires_grad_(False)
        self.trained_policy = copy.deepcopy(self.policy)
        self.critic_optimiser = Adam(self.critics.parameters(), self.settings.rate)
        self.policy_optimiser = Adam(self.trained_policy.parameters(), self.settings.rate)
        self._target_pairs = list(self.target.parameters()), list(self.critics.parameters())
        self._averaging = trainable(self.policy.parameters()), self.policy_optimiser.weights
        self._graphed_critic_update = self.graphed(self.update_critics)
        self._graphed_policy_update = self.graphed(self.update_policy)
        self._good = GoodEpisodes(np.empty(0, np.int64))
        self._goal_columns = goal_columns(self.spaces)
        self.sync_targets()

    def sync_targets(self) -> None:
        self.policy.set_deviation(self.settings.noise)
        polyak_update(*self._target_pairs, rate=1)
        polyak_update(self._averaging[1], self._averaging[0], rate=1)

    def adjust(self, section: str, name: str, value: float) -> None:
        super().adjust(section, name, value)
        self.policy.set_deviation(self.settings.noise)

    def learn(self, rollouts: list[Rollout], steps: int) -> Stats:
        settings = self.settings
        self.policy.set_deviation(settings.noise)  # a resume may have changed it
        self._good = self.replay.good_episodes(settings.good_steps, self.context.teacher, settings.good_quantile)
        return super().learn(rollouts, steps)

    def update(self) -> Stats:
        settings = self.settings
        batch = self._transitions(self.mixed_batch(settings.horizon, self._draw))
        stats = self._graphed_critic_update(batch)
        if self.updates % settings.policy_every or self.holding:
            return stats
        stride = upload(np.array(self.stride, np.float32), self.device)
        return stats | self._graphed_policy_update(batch.states, self.good_examples(), stride)

    @property
    def stride(self) -> float:
        """Young critics are trusted less, and mature ones more while imitation keeps failing.

        If the score falls they may have misled it, so imitation is left to bring it back.
        """
        return self._usual_stride * max(0, 1 - self._good.setback / _GREATEST_SETBACK)

    @property
    def _usual_stride(self) -> float:
        settings, age = self.settings, self.updates / _MATURE_UPDATES
        if age < 1:
            return settings.stride * (_FIRST_STRIDE + (1 - _FIRST_STRIDE) * age)
        stuck = self._good.failure_rate**2 * min(age - 1, 1)
        return settings.stride + stuck * max(0, settings.stuck_stride - settings.stride)

    def update_critics(self, batch: Transitions) -> Stats:
        with torch.no_grad():
            successors = self.policy.normalise(batch.successors)
            next_actions = self.policy(successors)[0].mean.clamp(-1, 1)
            next_values = self.target(successors, next_actions).amin(0).squeeze(-1)
            targets = batch.returns + batch.discounts * next_values
        predictions = self.critics(self.policy.normalise(batch.states), batch.actions).squeeze(-1)
        loss = (predictions - targets).square().mean()
        minimise(loss, self.critic_optimiser)
        polyak_update(*self._target_pairs, self.settings.target_rate)
        return {"value_loss": loss.detach()}

    def update_policy(self, observations: Inputs, examples: ExpertBatch, stride: Tensor) -> Stats:
        states = self.policy.normalise(observations)
        actions = self._actions(states)
        played = actions.detach().clamp(-1, 1).requires_grad_()
        (slopes,) = torch.autograd.grad(self.critics(states, played).sum(), played)
        ascent = ascent_loss(actions, slopes, stride)
        errors = action_errors(self._actions(self.example_inputs(examples)), examples.actions.clamp(-1, 1))
        imitation = errors.square().mean()
        minimise(ascent + imitation, self.policy_optimiser)
        polyak_update(*self._averaging, self.settings.averaging)
        return {"policy_loss": ascent.detach(), "expert_loss": imitation.detach()}

    def good_examples(self) -> ExpertBatch:
        """The demonstrations' share is what is left of their pull, and the agent's good episodes fill the rest."""
        expert, count = self.context.expert, self.expert_settings.batch
        if not len(self._good.steps):
            return self.augmented(self.demonstrated(count) if expert else self.replay.examples(count))
        from_expert = round(count * self.pull) if expert else 0
        examples = self.replay.examples_at(self.rng.choice(self._good.steps, count - from_expert))
        if from_expert:
            examples = map_tensors(lambda *parts: torch.cat(parts), examples, self.demonstrated(from_expert))
        return self.augmented(examples)

    def _actions(self, states: Inputs) -> Tensor:
        return self.trained_policy(states)[0].mean

    def _draw(self, count: int) -> list[SequenceBatch]:
        settings, parts = self.settings, []
        if len(self._good.steps) and (good := int(count * settings.good_share)):
            parts.append(self.replay.windows_at(self.rng.choice(self._good.steps, good), settings.horizon))
            count -= good
        if settings.goal and self._goal_columns and (relabelled := int(count * settings.hindsight)):
            futures = self.replay.windows(relabelled, max(FUTURE, settings.horizon))
            parts.append(relabel(futures, settings.horizon, settings.goal, self._goal_columns, self.rng))
            count -= relabelled
        return [self.replay.windows(count, settings.horizon), *parts]

    def _transitions(self, paths: SequenceBatch) -> Transitions:
        states, successors = (shift_images(paths.states_at(end), self.spaces, self.rng) for end in (0, -1))
        returns, discounts = path_returns(paths, self.reward_normaliser(paths.rewards), self.settings.gamma)
        return Transitions(states, paths.actions[0].clamp(-1, 1), returns, discounts, successors)
