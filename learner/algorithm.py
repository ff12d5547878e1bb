"""The base class of all algorithms: a policy, normalisers, the expert term, and the state that a checkpoint keeps."""

import math
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from mentee.core.batches import ExpertBatch, Inputs, Replay, gather_frames
from mentee.core.exploration import Exploration
from mentee.core.graphs.compiled import CompiledGraph, Timing
from mentee.core.graphs.cuda import CudaGraph
from mentee.core.graphs.graphed import graphed
from mentee.core.nn.distributions import Gaussian, Squashed
from mentee.core.nn.encoders import ValueNetwork, hidden_dtype, is_large
from mentee.core.nn.features import features_objection
from mentee.core.nn.policy import Policy, PolicySpec
from mentee.core.nn.user_encoder import UserEncoder
from mentee.core.rollout import Rollout
from mentee.core.settings import AlgorithmSettings, Config, ExpertSettings
from mentee.core.spaces import VECTOR, Arrays, Kind, Spaces
from mentee.core.system.devices import upload
from mentee.learner.imitation.adaptive_weight import AdaptiveExpertWeight
from mentee.learner.imitation.augmentation import shift_images
from mentee.learner.imitation.corrections import corrected, corrections_objection
from mentee.learner.imitation.release import ExpertRelease
from mentee.learner.losses import action_errors, policy_gradient_loss
from mentee.learner.optimisers import Optimiser
from mentee.learner.rewards import RewardNormaliser

# When `pull` is below this, the expert term is not worth computing.
_MIN_PULL = 1e-4
# The most states of a rollout that go into batch normalisation's statistics.
_BATCH_NORM_SAMPLES = 256
# Compiling takes about as long as this many eager updates of a small network, and of a large one.
_UPDATES_IN_A_COMPILATION = 20_000
_LARGE_UPDATES_IN_A_COMPILATION = 6000

Stats = dict[str, Tensor]
"""An update's metrics by name, each a detached scalar tensor."""
Defaults = dict[Kind | None, dict[str, Any]]
"""Default settings by dotted name, for each kind of space. Those under `None` hold for all spaces."""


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
        compile: `learner.compile`.
        step_limit: `stop.steps`.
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
    compile: bool | None = None
    step_limit: int | None = None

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
        """Build the context from a run's whole `config`. The other arguments become the attributes of those names."""
        scheduled = frozenset(config.schedule.curves())
        settings = config.algo, config.expert, policy_spec, config.env.count, scheduled
        return cls(*settings, device, rng, expert, replay, teacher, config.learner.compile, config.stop.steps)


class Algorithm[SettingsT: AlgorithmSettings](nn.Module):
    """The base class of every algorithm. It builds the policy and any critic, and provides the expert term.

    An on-policy subclass writes `learn`. An off-policy one derives from `OffPolicy` instead. Checkpoints hold whatever
    a subclass keeps in submodules and buffers, optimisers included.

    The expert term is the imitation loss on demonstrations. To support it, pass the loss through `with_expert_term`.

    Attributes:
        context: What the algorithm was built from.
        settings: The `algo` settings. Read `Adjustable` ones at each update, since a schedule may change them.
        expert_settings: The `expert` settings, which a schedule may change too.
        network_settings: The `network` settings.
        spaces: The environment's observations and actions.
        device: Where the networks live. Move any network that you add to it.
        rng: The NumPy generator to draw all random numbers from, so that a seed fixes the run on any device.
        hidden_dtype: The precision in which hidden layers compute.
        policy: The network that actors get a copy of.
        critic: A separate value network. It is None if `has_values` is false or the value is a head of the policy.
        reward_normaliser: Call it on raw rewards to get those that `algo.rewards` asks for.
        adaptive_weight: Adapts the expert weight, if `expert.accuracy` is set.
        release: Lowers `pull` as the agent's score nears the demonstrations'. It is set with `expert.release`.
        holding: Whether `expert.hold` still keeps the policy as it was cloned. The learner undoes any change to the
            policy meanwhile, so a subclass may skip its policy updates.
        updates: The number of optimiser steps so far. An on-policy subclass counts them itself.
        version: The version of the policy's weights. The learner adds 1 after each call of `learn`.
    """

    Settings: ClassVar[type[AlgorithmSettings]] = AlgorithmSettings
    """The class that declares this algorithm's settings."""
    defaults: ClassVar[Defaults] = {}
    """Default values by dotted name: for all spaces under `None`, and for each `Kind` of them under its name."""
    with_demos: ClassVar[Defaults] = {}
    """Defaults that override `defaults` in a run with demonstrations and `expert.release`, in the same form."""
    if_sparse: ClassVar[dict[str, Any]] = {}
    """Defaults by dotted name that override `with_demos` if the demonstrations' rewards are sparse."""
    if_goal: ClassVar[dict[str, Any]] = {}
    """Defaults by dotted name for demonstrations that reveal `algo.goal`. Only algorithms with hindsight have any."""
    off_policy: ClassVar[bool] = False
    """Whether actors write to a replay buffer, rather than send their rollouts straight to the learner."""
    evaluates_greedily: ClassVar[bool] = False
    """The default of `eval.greedy`."""
    has_values: ClassVar[bool] = True
    """Whether the algorithm needs a state-value function, which is then built for it."""
    remembers: ClassVar[bool] = False
    """Whether the algorithm learns from sequences, and so can train a recurrent policy (`network.memory`)."""
    releases: ClassVar[bool] = True
    """Whether the algorithm learns from rewards, so that `expert.release` can fade the expert term out."""

    def __init__(self, context: Context) -> None:
        super().__init__()
        self.context = context
        self.settings: SettingsT = context.settings  # type: ignore[assignment]
        self.expert_settings = context.expert_settings
        self.spaces = context.policy_spec.spaces
        self.network_settings = context.policy_spec.network
        self.device = context.device
        self.rng = context.rng
        self.hidden_dtype = hidden_dtype(self.spaces, self.network_settings, self.device)
        self.policy = Policy(context.policy_spec, self.hidden_dtype).to(self.device)
        self.critic: ValueNetwork | None = None
        if self.has_values and self.policy.value_head is None:
            self.critic = ValueNetwork(self.spaces, self.network_settings, self.hidden_dtype).to(self.device)
        self.reward_normaliser = RewardNormaliser(self.settings).to(self.device)
        band = self.expert_settings.accuracy
        self.adaptive_weight = AdaptiveExpertWeight(*band).to(self.device) if band else None
        self.release: ExpertRelease | None = None
        if self.releases and context.expert and self.expert_settings.release:
            self.release = ExpertRelease(context.teacher).to(self.device)
        self.holding = False
        self.updates = 0
        self.version = 0

    @classmethod
    def policy_spec(cls, config: Config, spaces: Spaces) -> PolicySpec:
        """Describe the policy network that this algorithm trains. Override it to choose another head."""
        # Actors run only the policy, so a separate critic would have no recurrent state to read.
        shared = config.network.shared or bool(spaces.memory)
        return PolicySpec(spaces=spaces, network=config.network, value_head=cls.has_values and shared)

    @classmethod
    def exploration(cls, settings: SettingsT) -> Exploration:
        """Return the noise with which actors explore. By default they sample the policy's own distribution."""
        return Exploration()

    @classmethod
    def objection(cls, config: Config, spaces: Spaces) -> str | None:
        """Return the reason why this algorithm cannot train with these settings and spaces, or None if it can.

        The reason is shown in an error before the run starts, so it should name a remedy. An override should end with
        `return super().objection(config, spaces)`.
        """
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
        """Update the networks from one batch of new experience. An on-policy subclass must write this.

        Args:
            rollouts: Together, `algo.steps` steps of `env.count` environments. `FreshBatch` turns them into tensors.
            steps: The environment steps that the run has taken, these included.

        Returns:
            The metrics to report, or an empty dictionary if no update was due.
        """
        raise NotImplementedError

    @property
    def networks(self) -> list[nn.Module]:
        """The policy, followed by the critic if there is a separate one."""
        return [self.policy] if self.critic is None else [self.policy, self.critic]

    @property
    def weights(self) -> list[Tensor]:
        """The parameters of all `networks`, to give to an optimiser."""
        return [weight for network in self.networks for weight in network.parameters()]

    @property
    def pull(self) -> float:
        """The factor on the expert term. Under `expert.release` it falls from 1 to 0 as the agent catches up."""
        return self.release.left if self.release else 1

    def graphed[Output](self, update: Callable[..., Output]) -> Callable[..., Output]:
        """Wrap an update function so that it runs as one graph, which saves PyTorch's overhead on each operator.

        On a GPU that is a CUDA graph. On a CPU the function is compiled, as `learner.compile` describes. It is returned
        as it is with a user's encoder, whose code may not be capturable, and if any setting but `algo.rate` follows a
        schedule, since a graph would freeze its value.

        Args:
            update: A function that takes everything that varies as tensors, changes state only in place, and never
                reads a tensor's value in Python. Each new set of argument shapes is captured separately.

        Returns:
            A function with the same arguments. Each call may overwrite the tensors that the last one returned.
        """
        if self.context.scheduled - {("algo", "rate")} or self.network_settings.has_user_encoder:
            return update
        if self.device.type == "cuda":
            return graphed(update, CudaGraph)
        # Convolutions spend their time in arithmetic, which compiling does not shorten.
        if self.context.compile is False or self.spaces.images:
            return update
        return graphed(update, partial(CompiledGraph, timing=self._compilation_timing()))

    def _compilation_timing(self) -> Timing:
        if self.context.compile:
            return Timing()
        large = is_large(self.spaces, self.network_settings)
        cost = _LARGE_UPDATES_IN_A_COMPILATION if large else _UPDATES_IN_A_COMPILATION
        share_per_batch = self.context.env_count * self.settings.steps / (self.context.step_limit or math.inf)
        # A learner on several threads has no core to spare, and would give up a thread only if the code is not cached.
        begin = cost // 2 if torch.get_num_threads() == 1 else cost
        return Timing(begin, cost, fewest=3 * cost, budget_spent=lambda: self.version * share_per_batch)

    def evaluate(self, inputs: Inputs) -> tuple[Any, Tensor]:
        """Run the policy and the value function on a batch of states.

        Args:
            inputs: B normalised states, as from `FreshBatch.states` or `policy.normalise`.

        Returns:
            The action distribution, with methods such as `log_prob(actions)` and `entropy()`, and the values, [B]. The
                values are None if `has_values` is false.
        """
        distribution, values = self.policy(inputs)
        if self.critic is not None:
            values = self.critic(inputs)
        return distribution, values

    def values(self, inputs: Inputs) -> Tensor:
        """Return the values of B normalised states, [B], from the critic or else the policy's value head."""
        return self.policy(inputs)[1] if self.critic is None else self.critic(inputs)

    def observe_states(self, rollout: Rollout) -> None:
        """Add a rollout's states to the observation normalisers' statistics. The learner calls it after `learn`."""
        for normaliser in self.policy.image_normalisers:
            normaliser.update(rollout.observations[normaliser.name][rollout.stack - 1 : -1])
        if self.policy.moments is not None:
            vectors = rollout.observations[VECTOR][rollout.stack - 1 : -1]
            self.policy.moments.update(upload(vectors.reshape(rollout.steps, -1), self.device).double())
        if self._encoders_with_statistics:
            stacks = rollout.frame_rows()[..., :-1].reshape(rollout.steps, -1)
            stride = math.ceil(len(stacks) / _BATCH_NORM_SAMPLES)
            rows = upload(stacks[::stride].copy(), self.device)
            states = {name: gather_frames(upload(table, self.device), rows) for name, table in rollout.frames().items()}
            self.update_batch_norms(states)

    def update_batch_norms(self, states: Inputs) -> None:
        """Update the running statistics of any batch normalisation in a user's encoder, from unnormalised states."""
        for encoder in self._encoders_with_statistics:
            encoder.update_statistics(self.policy.normalise(states), may_begin=self.version == 0)

    @cached_property
    def _encoders_with_statistics(self) -> list[UserEncoder]:
        return [module for module in self.modules() if isinstance(module, UserEncoder) and module.fresh_norms]

    def observe_demonstrations(self, episodes: Iterable[Rollout]) -> None:
        """Fit the observation and reward normalisers to the demonstrations. It is called once, before training."""
        features = self.policy.features
        vectors = []
        for episode in episodes:
            self.observe_states(episode)
            self.reward_normaliser.allow_for(episode)
            if self.release and not math.isnan(self.context.teacher):
                # Otherwise the reward scale would jump when the agent first finds a sparse reward.
                self.reward_normaliser.observe(episode)
            if features:
                vectors += [episode.observations[VECTOR][episode.stack - 1 : -1, 0], episode.final_observations[VECTOR]]
        if features and vectors:
            features.fit(upload(np.concatenate(vectors), self.device))

    def adjust(self, section: str, name: str, value: float) -> None:
        """Give an `Adjustable` setting a new value. Schedules call it for every setting but `algo.rate`.

        Override it to pass on a value that was copied elsewhere, such as into an optimiser.

        Args:
            section: "algo" or "expert".
            name: The setting's name within that section.
            value: Its new value.
        """
        if section == "algo":
            self.settings = self.settings.model_copy(update={name: value})
        else:
            self.expert_settings = self.expert_settings.model_copy(update={name: value})

    def scale_rates(self, factor: float) -> None:
        """Set the learning rate of each of its optimisers to `factor` times the initial rate."""
        for module in self.modules():
            if isinstance(module, Optimiser):
                module.scale_rate(factor)

    def noise(self, *leading: int) -> Tensor:
        """Draw noise for a distribution's `sample` from `rng`, with these leading dimensions, such as a batch size."""
        return upload(self.spaces.actions.noise(self.rng, *leading), self.device)

    def draw_examples(self) -> ExpertBatch | None:
        """Sample the `expert.batch` demonstration steps for one update's `with_expert_term`.

        Returns:
            The augmented batch, or None if there are no demonstrations, or `expert.weight` or `pull` is negligible.
        """
        settings = self.expert_settings
        if not self.context.expert or not settings.weight or self.pull < _MIN_PULL:
            return None
        return self.augmented(self.sample_demonstrations(settings.batch))

    def sample_demonstrations(self, count: int) -> ExpertBatch:
        """Sample `count` demonstration steps, with corrections if `expert.points` is set. The run must have demos."""
        expert = self.context.expert
        settings = self.expert_settings
        assert expert
        if settings.points:
            _, lengths = expert.latest_episodes(100)
            episode_length = lengths.mean() if len(lengths) else math.inf
            return corrected(expert.windows(count, 1), settings.points, episode_length, self.rng)
        return expert.examples(count, settings.length)

    def augmented(self, examples: ExpertBatch) -> ExpertBatch:
        """Apply `expert.augment` to a batch: shift its images, and draw the noise for `example_inputs` to add."""
        if not self.expert_settings.augment:
            return examples
        examples = examples._replace(states=shift_images(examples.states, self.spaces, self.rng))
        features = self.policy.features
        if not features:
            return examples
        shape = len(examples.actions), self.spaces.stack, len(features.noise)
        noise = upload(self.rng.standard_normal(shape, np.float32), self.device)
        return examples._replace(noise=noise * features.noise)

    def example_inputs(self, examples: ExpertBatch) -> Inputs:
        """Return an expert batch's states as network inputs: normalised, and with any augmentation noise added."""
        inputs = self.policy.normalise(examples.states)
        return inputs if examples.noise is None else inputs | {VECTOR: inputs[VECTOR] + examples.noise}

    def with_expert_term(self, loss: Tensor, examples: ExpertBatch | None, stats: Stats) -> Tensor:
        """Add the weighted imitation loss to an update's loss. That term trains the policy, and never a value.

        The weight is `expert.weight` times `pull`, and is adapted further under `expert.accuracy`.

        Args:
            loss: The algorithm's own loss, a scalar.
            examples: A batch from `draw_examples`. With None, `loss` is returned as it is.
            stats: This update's metrics, to which those of the expert term are added.

        Returns:
            The loss to minimise.
        """
        if examples is None:
            return loss
        settings = self.expert_settings
        term = self.expert_term(examples, settings.advantage, stats)
        if self.release:
            term = self.release.pull * term
        if self.adaptive_weight is None:
            return loss + settings.weight * term
        # Adapt the weight once for each update, although a line search evaluates that update's loss many times.
        if "expert_weight" not in stats:
            stats["expert_weight"] = settings.weight * self.adaptive_weight(stats["expert_accuracy"])
        return loss + stats["expert_weight"] * term

    def expert_term(self, examples: ExpertBatch, advantage: str, stats: Stats) -> Tensor:
        """Return the unweighted imitation loss: by default, the negative log-likelihood of the expert's actions.

        Under `expert.release`, continuous actions get a squared error instead. Pretraining minimises this loss too.
        Override it to imitate in another way, as DQN does with a margin loss.

        Args:
            examples: The demonstration steps. Read their states through `example_inputs`.
            advantage: What weighs each step, as in `expert.advantage`: "simple", "reward" or "critic".
            stats: This update's metrics. It must gain `expert_loss` and `expert_accuracy`.

        Returns:
            A scalar.
        """
        settings = self.expert_settings
        inputs = self.example_inputs(examples)
        distribution, values = self.evaluate(inputs) if advantage == "critic" else self.policy(inputs)
        returns = examples.returns * self.reward_normaliser.scale
        match advantage:
            case "simple":
                weights = torch.ones_like(returns)
            case "reward":
                weights = returns
            case "critic":
                weights = (returns - values).clamp(min=0)
        if settings.release and isinstance(distribution, Gaussian | Squashed):
            # Fit only the mean. The true likelihood would also narrow the distribution, and so end exploration.
            errors = action_errors(distribution.mean, examples.actions) / settings.noise
            log_probs = -0.5 * errors.square().sum(-1)
        else:
            log_probs = distribution.log_prob(examples.actions)
        if settings.smoothing:
            log_probs = log_probs.lerp(distribution.mean_log_prob(), settings.smoothing)
        term = policy_gradient_loss(log_probs, weights)
        stats["expert_loss"] = term.detach()
        stats["expert_accuracy"] = distribution.agrees(examples.actions).float().mean()
        return term

    def load_pretrained(self, state: Arrays) -> None:
        """Copy in each of another run's weights and normaliser statistics whose name and shape match one here.

        Optimisers and the expert weight start afresh.

        Args:
            state: The learner's arrays from that run's checkpoint, by their names in `state_dict`.
        """
        for name, module in self.named_children():
            if isinstance(module, Optimiser | AdaptiveExpertWeight | ExpertRelease):
                continue
            if module is self.reward_normaliser and self.settings.rewards != "normalised":
                continue
            for key, tensor in module.state_dict(prefix=f"{name}.").items():
                if key in state and state[key].shape == tensor.shape:
                    tensor.copy_(torch.tensor(state[key]))
        self.sync_targets()

    def sync_targets(self) -> None:
        """Copy the online networks into their target networks. Override it if the algorithm has any.

        It is called after pretraining, and after `load_pretrained`.
        """

    def close(self) -> None:
        """Release what the algorithm holds, such as threads, when the run ends. By default it does nothing."""

    def get_extra_state(self) -> Tensor:
        """Return `updates` and `version`, for PyTorch to put in the `state_dict`."""
        return torch.tensor([self.updates, self.version])

    def set_extra_state(self, state: Tensor) -> None:
        """Restore the counters that `get_extra_state` returned."""
        self.updates, self.version = state.tolist()
