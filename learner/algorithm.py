"""What every algorithm has: a policy, normalisation, the expert term, and state that a checkpoint keeps."""

import math
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from mentee.core.batches import Examples, Inputs, Replay, gather_frames
from mentee.core.devices import upload
from mentee.core.distributions import Gaussian, Squashed
from mentee.core.features import features_objection
from mentee.core.graphs import Result, graphed
from mentee.core.networks import ValueNetwork, hidden_dtype
from mentee.core.own_encoder import OwnEncoder
from mentee.core.policy import Blueprint, Policy
from mentee.core.rollout import Rollout
from mentee.core.settings import AlgorithmSettings, Config
from mentee.core.spaces import VECTOR, Arrays, Kind, Spaces
from mentee.learner.augmentation import shift_images
from mentee.learner.corrections import corrected, corrections_objection
from mentee.learner.governor import Governor
from mentee.learner.losses import action_errors, policy_gradient_loss
from mentee.learner.optimisers import Optimiser
from mentee.learner.release import ExpertRelease
from mentee.learner.rewards import RewardShaper

# Below this the expert term is not worth its cost.
_LEAST_PULL = 1e-4
_BATCH_NORM_SAMPLES = 256

Stats = dict[str, Tensor]
Defaults = dict[Kind | None, dict[str, Any]]
SettingsT = TypeVar("SettingsT", bound=AlgorithmSettings)


class Context(NamedTuple):
    config: Config
    spaces: Spaces
    device: torch.device
    rng: np.random.Generator  # all of an update's randomness, so that it is the same on any device
    expert: Replay | None = None
    replay: Replay | None = None
    teacher: float = math.nan  # the demonstrations' mean score, if they have rewards


class Algorithm(nn.Module, Generic[SettingsT]):
    """Whatever a subclass keeps in submodules and buffers is saved and restored."""

    Settings: ClassVar[type[AlgorithmSettings]]
    # Dotted settings for all spaces (None), and then for each kind of space.
    defaults: ClassVar[Defaults] = {}
    # The same, for a run with demonstrations and `expert.release`. These win.
    with_demos: ClassVar[Defaults] = {}
    # What replaces those where the demonstrations' rewards are sparse.
    if_sparse: ClassVar[dict[str, Any]] = {}
    # And those where they show a rule for `algo.goal`. Only an algorithm with hindsight has any.
    if_goal: ClassVar[dict[str, Any]] = {}
    off_policy: ClassVar[bool] = False
    evaluates_greedily: ClassVar[bool] = False
    has_values: ClassVar[bool] = True
    remembers: ClassVar[bool] = False  # whether it trains `network.memory` on sequences
    releases: ClassVar[bool] = True  # whether it has anything to learn from once it lets go of demonstrations

    def __init__(self, context: Context) -> None:
        super().__init__()
        self.context = context
        self.settings: SettingsT = context.config.algo  # type: ignore[assignment]
        self.expert_settings = context.config.expert
        self.spaces, self.device, self.rng = context.spaces, context.device, context.rng
        network = context.config.network
        self.hidden_dtype = hidden_dtype(self.spaces, network, self.device)
        self.policy = Policy(self.blueprint(context.config, self.spaces), self.hidden_dtype).to(self.device)
        separate = self.has_values and self.policy.value_head is None
        self.critic = ValueNetwork(self.spaces, network, self.hidden_dtype).to(self.device) if separate else None
        self.shape_rewards = RewardShaper(self.settings).to(self.device)
        band = context.config.expert.accuracy
        self.governor = Governor(*band).to(self.device) if band else None
        releasing = self.releases and context.expert and self.expert_settings.release
        self.release = ExpertRelease(context.teacher).to(self.device) if releasing else None
        self.holding = False  # while `expert.hold` keeps the policy as it was cloned
        self.updates = 0
        self.version = 0  # of the policy's weights: one for each batch learnt from

    @classmethod
    def blueprint(cls, config: Config, spaces: Spaces) -> Blueprint:
        # Only the policy runs in the actors, so only it has a memory that values could be read from.
        shared = config.network.shared or bool(spaces.memory)
        return Blueprint(spaces=spaces, network=config.network, value_head=cls.has_values and shared)

    @classmethod
    def objection(cls, config: Config, spaces: Spaces) -> str | None:
        """Why this algorithm cannot train under these settings, if it cannot."""
        if config.expert.demos and config.expert.advantage == "critic" and not cls.has_values:
            return "it has no state values for expert.advantage=critic; use simple or reward"
        if any(config.values_of("expert", "smoothing")) and not spaces.discrete:
            return "expert.smoothing needs discrete actions; set it to 0"
        if objection := features_objection(spaces, config.network) or corrections_objection(config, spaces):
            return objection
        if spaces.memory and not cls.remembers:
            return "it does not learn from sequences, which network.memory needs"
        return None

    def learn(self, rollouts: list[Rollout], steps: int) -> Stats:
        """Update from new experience, after which the run has taken `steps` steps."""
        raise NotImplementedError

    @property
    def networks(self) -> list[nn.Module]:
        return [self.policy] if self.critic is None else [self.policy, self.critic]

    @property
    def weights(self) -> list[Tensor]:
        return [weight for network in self.networks for weight in network.parameters()]

    @property
    def pull(self) -> float:
        """The share of the pull towards the demonstrations that is left."""
        return self.release.left if self.release else 1

    def graphed(self, update: Callable[..., Result]) -> Callable[..., Result]:
        """A CUDA graph would freeze each scheduled setting but the rate, and cannot hold just anyone's code."""
        config = self.context.config
        moving = config.schedule.curves().keys() - {("algo", "rate")}
        return graphed(update, self.device, fixed=not moving and not config.network.is_own)

    def evaluate(self, inputs: Inputs) -> tuple[Any, Tensor]:
        """The action distribution and the value of each normalised input."""
        distribution, values = self.policy(inputs)
        return distribution, values if self.critic is None else self.critic(inputs)

    def values(self, inputs: Inputs) -> Tensor:
        return self.policy(inputs)[1] if self.critic is None else self.critic(inputs)

    def observe_states(self, rollout: Rollout) -> None:
        for lens in self.policy.lenses:
            lens.absorb(rollout.observations[lens.name][rollout.stack - 1 : -1])
        if self.policy.moments is not None:
            vectors = rollout.observations[VECTOR][rollout.stack - 1 : -1]
            self.policy.moments.absorb(upload(vectors.reshape(rollout.steps, -1), self.device).double())
        if self._encoders_with_statistics:
            stacks = rollout.frame_rows()[..., :-1].reshape(rollout.steps, -1)
            rows = upload(stacks[:: -(-len(stacks) // _BATCH_NORM_SAMPLES)].copy(), self.device)
            tables = rollout.frames().items()
            self.update_batch_norms({name: gather_frames(upload(table, self.device), rows) for name, table in tables})

    def update_batch_norms(self, states: Inputs) -> None:
        for encoder in self._encoders_with_statistics:
            encoder.update_statistics(self.policy.normalise(states), may_begin=self.version == 0)

    @cached_property
    def _encoders_with_statistics(self) -> list[OwnEncoder]:
        return [module for module in self.modules() if isinstance(module, OwnEncoder) and module.fresh_norms]

    def observe_demonstrations(self, games: Iterable[Rollout]) -> None:
        features, vectors = self.policy.features, []
        for game in games:
            self.observe_states(game)
            self.shape_rewards.allow_for(game)
            if self.release and not math.isnan(self.context.teacher):
                # Or the scale of a sparse reward would leap when the agent first finds it.
                self.shape_rewards.observe(game)
            if features:
                vectors += [game.observations[VECTOR][game.stack - 1 : -1, 0], game.final_observations[VECTOR]]
        if features and vectors:
            features.fit(upload(np.concatenate(vectors), self.device))

    def adjust(self, section: str, name: str, value: float) -> None:
        """Give an `Adjustable` setting, other than the rate, a new value."""
        if section == "algo":
            self.settings = self.settings.model_copy(update={name: value})
        else:
            self.expert_settings = self.expert_settings.model_copy(update={name: value})

    def scale_rates(self, factor: float) -> None:
        for module in self.children():
            if isinstance(module, Optimiser):
                module.scale_rate(factor)

    def noise(self, *leading: int) -> Tensor:
        return upload(self.spaces.actions.noise(self.rng, *leading), self.device)

    def draw_examples(self) -> Examples | None:
        settings = self.expert_settings
        if not self.context.expert or not settings.weight or self.pull < _LEAST_PULL:
            return None
        return self.augmented(self.demonstrated(settings.batch))

    def demonstrated(self, count: int) -> Examples:
        expert, settings = self.context.expert, self.expert_settings
        assert expert
        if settings.points:
            lengths = expert.latest_episodes(100)[1]
            length = lengths.mean() if len(lengths) else math.inf
            return corrected(expert.windows(count, 1), settings.points, length, self.rng)
        return expert.examples(count, settings.length)

    def augmented(self, examples: Examples) -> Examples:
        if not self.expert_settings.augment:
            return examples
        examples = examples._replace(states=shift_images(examples.states, self.spaces, self.rng))
        if not (features := self.policy.features):
            return examples
        shape = len(examples.actions), self.spaces.stack, len(features.noise)
        noise = upload(self.rng.standard_normal(shape, np.float32), self.device)
        return examples._replace(noise=noise * features.noise)

    def example_inputs(self, examples: Examples) -> Inputs:
        inputs = self.policy.normalise(examples.states)
        return inputs if examples.noise is None else inputs | {VECTOR: inputs[VECTOR] + examples.noise}

    def with_expert_term(self, loss: Tensor, examples: Examples | None, stats: Stats) -> Tensor:
        """Add the term that makes the expert's actions more likely. It never trains a value."""
        if examples is None:
            return loss
        settings = self.expert_settings
        term = self.expert_term(examples, settings.advantage, stats)
        if self.release:
            term = self.release.pull * term
        if self.governor is None:
            return loss + settings.weight * term
        # A line search asks for the same update's loss many times.
        if "expert_weight" not in stats:
            stats["expert_weight"] = settings.weight * self.governor(stats["expert_accuracy"])
        return loss + stats["expert_weight"] * term

    def expert_term(self, examples: Examples, advantage: str, stats: Stats) -> Tensor:
        smoothing, inputs = self.expert_settings.smoothing, self.example_inputs(examples)
        distribution, values = self.evaluate(inputs) if advantage == "critic" else self.policy(inputs)
        returns = examples.returns * self.shape_rewards.scale
        match advantage:
            case "simple":
                weights = torch.ones_like(returns)
            case "reward":
                weights = returns
            case "critic":
                weights = (returns - values).clamp(min=0)
        if self.expert_settings.release and isinstance(distribution, Gaussian | Squashed):
            # The likelihood would also narrow the distribution, and so end the policy's exploration.
            log_probs = -0.5 * (
                action_errors(distribution.mean, examples.actions) / self.expert_settings.noise
            ).square().sum(-1)
        else:
            log_probs = distribution.log_prob(examples.actions)
        if smoothing:
            log_probs = log_probs.lerp(distribution.mean_log_prob(), smoothing)
        term = policy_gradient_loss(log_probs, weights)
        stats["expert_loss"] = term.detach()
        stats["expert_accuracy"] = distribution.agrees(examples.actions).float().mean()
        return term

    def adopt(self, state: Arrays) -> None:
        """Take another run's networks and statistics, as far as they have a place here. Optimisers start afresh."""
        for name, module in self.named_children():
            unused = module is self.shape_rewards and self.settings.rewards != "normalised"
            own = (
                {}
                if unused or isinstance(module, Optimiser | Governor | ExpertRelease)
                else module.state_dict(prefix=f"{name}.")
            )
            for key, tensor in own.items():
                if key in state and state[key].shape == tensor.shape:
                    tensor.copy_(torch.tensor(state[key]))
        self.settle()

    def settle(self) -> None:
        """Cloning or another run has changed the networks. Whatever trails them should start from here."""

    def close(self) -> None:
        """End any thread that it has started."""

    def get_extra_state(self) -> Tensor:
        return torch.tensor([self.updates, self.version])

    def set_extra_state(self, state: Tensor) -> None:
        self.updates, self.version = state.tolist()
