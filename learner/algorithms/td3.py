"""TD3 (Fujimoto et al.) with layer-normalised critics, and a policy kept near demonstrations and its own good episodes.

The policy imitates those episodes, and moves a fixed distance, the stride, from their actions along the critics'
gradient. It keeps improving as its own newer episodes replace them. So a poor critic can do little harm, whatever the
scale of the rewards.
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
from mentee.learner.hindsight import FUTURE_STEPS, Goal, goal_columns, relabel
from mentee.learner.imitation.augmentation import shift_images
from mentee.learner.losses import action_errors, ascent_loss, n_step_returns
from mentee.learner.off_policy import OffPolicy, OffPolicySettings
from mentee.learner.optimisers import Adam, minimise, polyak_update, trainable

# The stride starts at this share of `algo.stride`, and grows to all of it over this many updates.
_INITIAL_STRIDE_SHARE = 0.25
_STRIDE_RAMP_UPDATES = 3000
# The stride is 0 once the mean return has fallen from its peak by this share of the range of returns.
_MAX_SETBACK = 0.2


class TD3Settings(OffPolicySettings):
    """The settings of TD3."""

    noise: Adjustable[Positive] = 0.07
    """σ, the typical size of the exploration noise, as a share of half of an action's range."""
    noise_spread: Weight = 1
    """How much the noise's size varies: the standard deviation of its logarithm. 0 gives plain Gaussian noise."""
    noise_steps: Count = 4
    """Steps for which each sample of the exploration noise is repeated."""
    horizon: Count = 4
    """The n of n-step returns: steps of reward before the critics bootstrap."""
    target_rate: Adjustable[Fraction] = 0.05
    """Polyak τ of the critics: the share of the way that the target critics move at each update."""
    averaging: Adjustable[Fraction] = 0.03
    """Polyak τ of the policy. Actors use a moving average of the trained policy, which is steadier."""
    policy_every: Count = 2
    """The policy delay: critic updates for each update of the policy."""
    stride: Adjustable[Weight] = 0.15
    """How far the critics may move the policy from the actions that it imitates, on the same scale as `noise`."""
    stuck_stride: Weight = 0.2
    """The value that `stride` rises to while most episodes still fail."""
    good_steps: Whole = 10_000
    """Self-imitation: the policy imitates this many steps of its own newest good episodes."""
    good_quantile: Fraction = 0.5
    """An episode counts as good if its score reaches this quantile of the last 40, and is well above the worst."""
    good_share: Adjustable[Fraction] = 0.25
    """The share of the agent's own transitions in each batch that comes from its good episodes."""
    goal: Goal | None = None
    """The goal reward for hindsight replay (HER): `radius`, `reward`, `otherwise` and `ends`. By default it is inferred
    from the demonstrations.
    """
    hindsight: Adjustable[Fraction] = 0.8
    """With a `goal`: the share of the agent's remaining transitions in each batch that HER relabels."""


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
    """A batch of B n-step transitions. The target is `returns` + `discounts` × the value of `next_states`."""

    states: Inputs
    actions: Tensor
    returns: Tensor
    discounts: Tensor
    next_states: Inputs


class TD3(OffPolicy[TD3Settings]):
    """TD3 with self-imitation, for bounded continuous actions.

    The optimiser trains `trained_policy`. `policy` is its Polyak average, which acts and serves as the target policy.
    """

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
        # With sparse rewards, a higher score only means an easier start state.
        "algo.good_quantile": 0,
    }
    # With hindsight every step is informative, so the critics get more updates and a longer stride.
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
        critics = Critics(self.spaces, self.network_settings, members=2, layer_norm=True, dtype=self.hidden_dtype)
        self.critics = critics.to(self.device)
        self.target = copy.deepcopy(self.critics).requires_grad_(False)
        self.policy.log_std.requires_grad_(False)
        self.trained_policy = copy.deepcopy(self.policy)
        self.critic_optimiser = Adam(self.critics.parameters(), self.settings.rate)
        self.policy_optimiser = Adam(self.trained_policy.parameters(), self.settings.rate)
        self._target_pairs = list(self.target.parameters()), list(self.critics.parameters())
        self._averaged_weights = trainable(self.policy.parameters())
        self._trained_weights = self.policy_optimiser.weights
        self._graphed_critic_update = self.graphed(self.update_critics)
        self._graphed_policy_update = self.graphed(self.update_policy)
        self._good = GoodEpisodes(np.empty(0, np.int64))
        self._goal_columns = goal_columns(self.spaces)
        self.sync_targets()

    def sync_targets(self) -> None:
        self.policy.set_deviation(self.settings.noise)
        polyak_update(*self._target_pairs, rate=1)
        # Pretraining changes `policy`, so here the copy goes from the average to the trained policy.
        polyak_update(self._trained_weights, self._averaged_weights, rate=1)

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
        if self.updates % settings.policy_every != 0 or self.holding:
            return stats
        stride = upload(np.array(self.stride, np.float32), self.device)
        return stats | self._graphed_policy_update(batch.states, self.good_examples(), stride)

    @property
    def stride(self) -> float:
        """How far the critics may now move the policy from the actions that it imitates.

        It is short while the critics are barely trained, and longer later while imitation keeps failing. It shrinks if
        the score falls, since the critics may have misled the policy, and imitation can then bring it back.
        """
        return self._usual_stride * max(0, 1 - self._good.setback / _MAX_SETBACK)

    @property
    def _usual_stride(self) -> float:
        settings = self.settings
        progress = self.updates / _STRIDE_RAMP_UPDATES
        if progress < 1:
            return settings.stride * (_INITIAL_STRIDE_SHARE + (1 - _INITIAL_STRIDE_SHARE) * progress)
        stuck = self._good.failure_rate**2 * min(progress - 1, 1)
        return settings.stride + stuck * max(0, settings.stuck_stride - settings.stride)

    def update_critics(self, batch: Transitions) -> Stats:
        """Take one gradient step on both critics, and move the target critics."""
        with torch.no_grad():
            next_states = self.policy.normalise(batch.next_states)
            next_actions = self.policy(next_states)[0].mean.clamp(-1, 1)
            next_values = self.target(next_states, next_actions).amin(0).squeeze(-1)
            targets = batch.returns + batch.discounts * next_values
        predictions = self.critics(self.policy.normalise(batch.states), batch.actions).squeeze(-1)
        loss = (predictions - targets).square().mean()
        minimise(loss, self.critic_optimiser)
        polyak_update(*self._target_pairs, self.settings.target_rate)
        return {"value_loss": loss.detach()}

    def update_policy(self, observations: Inputs, examples: ExpertBatch, stride: Tensor) -> Stats:
        """Take one gradient step that imitates `examples` and follows the critics, and update the averaged policy."""
        states = self.policy.normalise(observations)
        actions = self._actions(states)
        clipped = actions.detach().clamp(-1, 1).requires_grad_()
        (slopes,) = torch.autograd.grad(self.critics(states, clipped).sum(), clipped)
        ascent = ascent_loss(actions, slopes, stride)
        errors = action_errors(self._actions(self.example_inputs(examples)), examples.actions.clamp(-1, 1))
        imitation = errors.square().mean()
        minimise(ascent + imitation, self.policy_optimiser)
        polyak_update(self._averaged_weights, self._trained_weights, self.settings.averaging)
        return {"policy_loss": ascent.detach(), "expert_loss": imitation.detach()}

    def good_examples(self) -> ExpertBatch:
        """Sample the steps to imitate: the share `pull` from demonstrations, and the rest from good episodes.

        Until there is a good episode, all come from the demonstrations, or else from the whole replay buffer.
        """
        expert = self.context.expert
        count = self.expert_settings.batch
        if not len(self._good.steps):
            return self.augmented(self.sample_demonstrations(count) if expert else self.replay.examples(count))
        from_expert = round(count * self.pull) if expert else 0
        examples = self.replay.examples_at(self.rng.choice(self._good.steps, count - from_expert))
        if from_expert:
            examples = map_tensors(lambda *parts: torch.cat(parts), examples, self.sample_demonstrations(from_expert))
        return self.augmented(examples)

    def _actions(self, states: Inputs) -> Tensor:
        return self.trained_policy(states)[0].mean

    def _draw(self, count: int) -> list[SequenceBatch]:
        """Sample the agent's part of a batch: uniformly, from good episodes, and with hindsight goals."""
        settings = self.settings
        parts = []
        good_count = int(count * settings.good_share)
        if len(self._good.steps) and good_count:
            parts.append(self.replay.windows_at(self.rng.choice(self._good.steps, good_count), settings.horizon))
            count -= good_count
        hindsight_count = int(count * settings.hindsight)
        if settings.goal and self._goal_columns and hindsight_count:
            sequences = self.replay.windows(hindsight_count, max(FUTURE_STEPS, settings.horizon))
            parts.append(relabel(sequences, settings.horizon, settings.goal, self._goal_columns, self.rng))
            count -= hindsight_count
        return [self.replay.windows(count, settings.horizon), *parts]

    def _transitions(self, sequences: SequenceBatch) -> Transitions:
        states = shift_images(sequences.states_at(0), self.spaces, self.rng)
        next_states = shift_images(sequences.states_at(-1), self.spaces, self.rng)
        returns, discounts = n_step_returns(sequences, self.reward_normaliser(sequences.rewards), self.settings.gamma)
        return Transitions(states, sequences.actions[0].clamp(-1, 1), returns, discounts, next_states)
