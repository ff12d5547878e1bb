"""What every algorithm has: a policy, normalisation, the expert term, and state that a checkpoint keeps."""

import math
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from mentee.core.batches import ExpertBatch, Inputs, Replay, gather_frames
from mentee.core.exploration import Exploration
from mentee.core.nn.distributions import Gaussian, Squashed
from mentee.core.nn.encoders import ValueNetwork, hidden_dtype
from mentee.core.nn.features import features_objection
from mentee.core.nn.policy import Policy, PolicySpec
from mentee.core.nn.user_encoder import UserEncoder
from mentee.core.rollout import Rollout
from mentee.core.settings import AlgorithmSettings, Config, ExpertSettings
from mentee.core.spaces import VECTOR, Arrays, Kind, Spaces
from mentee.core.system.devices import upload
from mentee.core.system.graphs import Output, graphed
from mentee.learner.imitation.adaptive_weight import AdaptiveExpertWeight
from mentee.learner.imitation.augmentation import shift_images
from mentee.learner.imitation.corrections import corrected, corrections_objection
from mentee.learner.imitation.release import ExpertRelease
from mentee.learner.losses import action_errors, policy_gradient_loss
from mentee.learner.optimisers import Optimiser
from mentee.learner.rewards import RewardNormaliser

# Below this the expert term is not worth its cost.
_LEAST_PULL = 1e-4
_BATCH_NORM_SAMPLES = 256

Stats = dict[str, Tensor]
Defaults = dict[Kind | None, dict[str, Any]]
SettingsT = TypeVar("SettingsT", bound=AlgorithmSettings)


class Context(NamedTuple):
    """What an algorithm is built from. A subclass passes it on to `Algorithm.__init__`.

    Attributes:
        settings: The `algo` settings, as an instance of the algorithm's own `Settings`.
        expert_settings: The `expert` settings.
        policy_spec: The policy to build, with the spaces and the `network` settings.
        env_count: The number of environments in each batch.
        scheduled: The settings that follow a schedule, each as its section and name.
        device: Where the networks live.
        rng: The source of all randomness in updates, so that they are the same on any device.
        expert: The buffer of demonstrations, if the run has any.
        replay: The replay buffer, if the algorithm is off-policy.
        teacher: The demonstrations' mean score, or NaN if they have no rewards.
    """

    settings: AlgorithmSettings
    expert_settings: ExpertSettings
    policy_spec: PolicySpec
    env_count: int
    scheduled: frozenset[tuple[str, str]]
    device: torch.device
    rng: np.random.Generator
    expert: Replay | None = None
    replay: Replay | None = None
    teacher: float = math.nan

    @classmethod
    def of(
        cls,
        config: Config,
        policy_spec: PolicySpec,
        device: torch.device,
        rng: np.random.Generator,
        expert: Replay | None = None,
        replay: Replay | None = None,
        teacher: float = math.nan,
    ) -> Self:
        """The context with the learner's part of a run's settings."""
        scheduled = frozenset(config.schedule.curves())
        return cls(
            config.algo, config.expert, policy_spec, config.env.count, scheduled, device, rng, expert, replay, teacher
        )


class Algorithm(nn.Module, Generic[SettingsT]):
    """The base class of every algorithm. It builds the policy and any critic, and provides the expert term.

    An on-policy subclass writes `learn`. An off-policy one derives from `OffPolicy` instead. Checkpoints hold whatever a
    subclass keeps in submodules and buffers, optimisers included.

    Attributes:
        settings: The `algo` settings. Read `Adjustable` ones at each update, since a schedule may change them.
        policy: The network that actors get a copy of.
        critic: A separate value network, unless `has_values` is false or the value is a head of the policy.
        reward_normaliser: Call it on raw rewards to get those that `algo.rewards` asks for.
        updates: The number of optimiser steps so far. A subclass counts them.
    """

    Settings: ClassVar[type[AlgorithmSettings]] = AlgorithmSettings
    """The class that declares this algorithm's settings."""
    defaults: ClassVar[Defaults] = {}
    """Default values by dotted name: for all spaces under `None`, and under "discrete", "continuous" and "pixels"."""
    with_demos: ClassVar[Defaults] = {}
    """Defaults that replace those in a run with demonstrations and `expert.release`."""
    if_sparse: ClassVar[dict[str, Any]] = {}
    """Defaults that replace those again if the demonstrations' rewards are sparse."""
    if_goal: ClassVar[dict[str, Any]] = {}
    """Defaults for demonstrations that show a rule for `algo.goal`. Only an algorithm with hindsight has any."""
    off_policy: ClassVar[bool] = False
    """Whether actors write to a replay buffer, rather than send their rollouts straight to the learner."""
    evaluates_greedily: ClassVar[bool] = False
    """The default of `eval.greedy`."""
    has_values: ClassVar[bool] = True
    """Whether it needs a state-value function."""
    remembers: ClassVar[bool] = False
    """Whether it learns from sequences, and so can train `network.memory`."""
    releases: ClassVar[bool] = True
    """Whether it learns from rewards, and so can let go of the demonstrations."""

    def __init__(self, context: Context) -> None:
        super().__init__()
        self.context = context
        self.settings: SettingsT = context.settings  # type: ignore[assignment]
        self.expert_settings = context.expert_settings
        self.spaces = context.policy_spec.spaces
        self.network_settings = network = context.policy_spec.network
        self.device = context.device
        self.rng = context.rng
        self.hidden_dtype = hidden_dtype(self.spaces, network, self.device)
        self.policy = Policy(context.policy_spec, self.hidden_dtype).to(self.device)
        separate = self.has_values and self.policy.value_head is None
        self.critic = ValueNetwork(self.spaces, network, self.hidden_dtype).to(self.device) if separate else None
        self.reward_normaliser = RewardNormaliser(self.settings).to(self.device)
        band = self.expert_settings.accuracy
        self.adaptive_weight = AdaptiveExpertWeight(*band).to(self.device) if band else None
        releasing = self.releases and context.expert and self.expert_settings.release
        self.release = ExpertRelease(context.teacher).to(self.device) if releasing else None
        self.holding = False  # while `expert.hold` keeps the policy as it was cloned
        self.updates = 0
        self.version = 0  # of the policy's weights: one for each batch learnt from

    @classmethod
    def policy_spec(cls, config: Config, spaces: Spaces) -> PolicySpec:
        """The policy network that this algorithm trains. Override it to choose another head."""
        # Only the policy runs in the actors, so only it has a memory that values could be read from.
        shared = config.network.shared or bool(spaces.memory)
        return PolicySpec(spaces=spaces, network=config.network, value_head=cls.has_values and shared)

    @classmethod
    def exploration(cls, settings: SettingsT) -> Exploration:
        """The noise with which actors explore. By default they sample the policy's own distribution."""
        return Exploration()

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

    def graphed(self, update: Callable[..., Output]) -> Callable[..., Output]:
        """A CUDA graph would freeze each scheduled setting but the rate, and cannot hold just anyone's code."""
        moving = self.context.scheduled - {("algo", "rate")}
        return graphed(update, self.device, fixed=not moving and not self.network_settings.has_user_encoder)

    def evaluate(self, inputs: Inputs) -> tuple[Any, Tensor]:
        """The action distribution and the value of each normalised input."""
        distribution, values = self.policy(inputs)
        return distribution, values if self.critic is None else self.critic(inputs)

    def values(self, inputs: Inputs) -> Tensor:
        return self.policy(inputs)[1] if self.critic is None else self.critic(inputs)

    def observe_states(self, rollout: Rollout) -> None:
        for normaliser in self.policy.image_normalisers:
            normaliser.update(rollout.observations[normaliser.name][rollout.stack - 1 : -1])
        if self.policy.moments is not None:
            vectors = rollout.observations[VECTOR][rollout.stack - 1 : -1]
            self.policy.moments.update(upload(vectors.reshape(rollout.steps, -1), self.device).double())
        if self._encoders_with_statistics:
            stacks = rollout.frame_rows()[..., :-1].reshape(rollout.steps, -1)
            rows = upload(stacks[:: -(-len(stacks) // _BATCH_NORM_SAMPLES)].copy(), self.device)
            tables = rollout.frames().items()
            self.update_batch_norms({name: gather_frames(upload(table, self.device), rows) for name, table in tables})

    def update_batch_norms(self, states: Inputs) -> None:
        for encoder in self._encoders_with_statistics:
            encoder.update_statistics(self.policy.normalise(states), may_begin=self.version == 0)

    @cached_property
    def _encoders_with_statistics(self) -> list[UserEncoder]:
        return [module for module in self.modules() if isinstance(module, UserEncoder) and module.fresh_norms]

    def observe_demonstrations(self, games: Iterable[Rollout]) -> None:
        features, vectors = self.policy.features, []
        for game in games:
            self.observe_states(game)
            self.reward_normaliser.allow_for(game)
            if self.release and not math.isnan(self.context.teacher):
                # Or the scale of a sparse reward would leap when the agent first finds it.
                self.reward_normaliser.observe(game)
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

    def draw_examples(self) -> ExpertBatch | None:
        settings = self.expert_settings
        if not self.context.expert or not settings.weight or self.pull < _LEAST_PULL:
            return None
        return self.augmented(self.demonstrated(settings.batch))

    def demonstrated(self, count: int) -> ExpertBatch:
        expert, settings = self.context.expert, self.expert_settings
        assert expert
        if settings.points:
            lengths = expert.latest_episodes(100)[1]
            length = lengths.mean() if len(lengths) else math.inf
            return corrected(expert.windows(count, 1), settings.points, length, self.rng)
        return expert.examples(count, settings.length)

    def augmented(self, examples: ExpertBatch) -> ExpertBatch:
        if not self.expert_settings.augment:
            return examples
        examples = examples._replace(states=shift_images(examples.states, self.spaces, self.rng))
        if not (features := self.policy.features):
            return examples
        shape = len(examples.actions), self.spaces.stack, len(features.noise)
        noise = upload(self.rng.standard_normal(shape, np.float32), self.device)
        return examples._replace(noise=noise * features.noise)

    def example_inputs(self, examples: ExpertBatch) -> Inputs:
        inputs = self.policy.normalise(examples.states)
        return inputs if examples.noise is None else inputs | {VECTOR: inputs[VECTOR] + examples.noise}

    def with_expert_term(self, loss: Tensor, examples: ExpertBatch | None, stats: Stats) -> Tensor:
        """Add the term that makes the expert's actions more likely. It never trains a value."""
        if examples is None:
            return loss
        settings = self.expert_settings
        term = self.expert_term(examples, settings.advantage, stats)
        if self.release:
            term = self.release.pull * term
        if self.adaptive_weight is None:
            return loss + settings.weight * term
        # A line search asks for the same update's loss many times.
        if "expert_weight" not in stats:
            stats["expert_weight"] = settings.weight * self.adaptive_weight(stats["expert_accuracy"])
        return loss + stats["expert_weight"] * term

    def expert_term(self, examples: ExpertBatch, advantage: str, stats: Stats) -> Tensor:
        smoothing, inputs = self.expert_settings.smoothing, self.example_inputs(examples)
        distribution, values = self.evaluate(inputs) if advantage == "critic" else self.policy(inputs)
        returns = examples.returns * self.reward_normaliser.scale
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

    def load_pretrained(self, state: Arrays) -> None:
        """Take another run's networks and statistics, as far as they have a place here. Optimisers start afresh."""
        for name, module in self.named_children():
            unused = module is self.reward_normaliser and self.settings.rewards != "normalised"
            own = (
                {}
                if unused or isinstance(module, Optimiser | AdaptiveExpertWeight | ExpertRelease)
                else module.state_dict(prefix=f"{name}.")
            )
            for key, tensor in own.items():
                if key in state and state[key].shape == tensor.shape:
                    tensor.copy_(torch.tensor(state[key]))
        self.sync_targets()

    def sync_targets(self) -> None:
        """Cloning or another run has changed the networks. Whatever trails them should start from here."""

    def close(self) -> None:
        """End any thread that it has started."""

    def get_extra_state(self) -> Tensor:
        return torch.tensor([self.updates, self.version])

    def set_extra_state(self, state: Tensor) -> None:
        self.updates, self.version = state.tolist()
