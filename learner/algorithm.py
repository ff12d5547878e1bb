"""What every algorithm has: a policy, normalisation, the expert term, and state that a checkpoint keeps."""

from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from mentee.core.batches import Examples, Inputs, Replay
from mentee.core.devices import upload
from mentee.core.networks import ValueNetwork, hidden_dtype
from mentee.core.policy import Blueprint, Policy
from mentee.core.rollout import Rollout
from mentee.core.settings import AlgorithmSettings, Config
from mentee.core.spaces import VECTOR, Kind, Spaces
from mentee.learner.governor import Governor
from mentee.learner.losses import policy_gradient_loss
from mentee.learner.optimisers import Optimiser
from mentee.learner.rewards import RewardShaper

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


class Algorithm(nn.Module, Generic[SettingsT]):
    """Whatever a subclass keeps in submodules and buffers is saved and restored."""

    Settings: ClassVar[type[AlgorithmSettings]]
    # Dotted settings for all spaces (None), and then for each kind of space.
    defaults: ClassVar[Defaults] = {}
    off_policy: ClassVar[bool] = False
    evaluates_greedily: ClassVar[bool] = False
    has_values: ClassVar[bool] = True

    def __init__(self, context: Context) -> None:
        super().__init__()
        self.context = context
        self.settings: SettingsT = context.config.algo  # type: ignore[assignment]
        self.spaces, self.device, self.rng = context.spaces, context.device, context.rng
        network = context.config.network
        self.hidden_dtype = hidden_dtype(self.spaces, network, self.device)
        self.policy = Policy(self.blueprint(context.config, self.spaces), self.hidden_dtype).to(self.device)
        separate = self.has_values and self.policy.value_head is None
        self.critic = ValueNetwork(self.spaces, network, self.hidden_dtype).to(self.device) if separate else None
        self.shape_rewards = RewardShaper(self.settings).to(self.device)
        band = context.config.expert.accuracy
        self.governor = Governor(*band).to(self.device) if band else None
        self.updates = 0
        self.version = 0  # of the policy's weights: one for each batch learnt from

    @classmethod
    def blueprint(cls, config: Config, spaces: Spaces) -> Blueprint:
        return Blueprint(spaces=spaces, network=config.network, value_head=cls.has_values and config.network.shared)

    @classmethod
    def objection(cls, config: Config, spaces: Spaces) -> str | None:
        """Why this algorithm cannot train under these settings, if it cannot."""
        if config.expert.demos and config.expert.advantage == "critic" and not cls.has_values:
            return "it has no state values for expert.advantage=critic; use simple or reward"
        if config.expert.smoothing and not spaces.discrete:
            return "expert.smoothing needs discrete actions; set it to 0"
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
            self.policy.moments.absorb(upload(vectors.reshape(rollout.steps, -1), self.device))

    def scale_rates(self, factor: float) -> None:
        for module in self.children():
            if isinstance(module, Optimiser):
                module.scale_rate(factor)

    def noise(self, *leading: int) -> Tensor:
        return upload(self.spaces.actions.noise(self.rng, *leading), self.device)

    def draw_examples(self) -> Examples | None:
        expert, settings = self.context.expert, self.context.config.expert
        return expert.examples(settings.batch) if expert and settings.weight else None

    def with_expert_term(self, loss: Tensor, examples: Examples | None, stats: Stats) -> Tensor:
        """Add the term that makes the expert's actions more likely. It never trains a value."""
        if examples is None:
            return loss
        settings = self.context.config.expert
        term = self.expert_term(examples, settings.advantage, stats)
        if self.governor is None:
            return loss + settings.weight * term
        stats["expert_weight"] = settings.weight * self.governor(stats["expert_accuracy"])
        return loss + stats["expert_weight"] * term

    def expert_term(self, examples: Examples, advantage: str, stats: Stats) -> Tensor:
        smoothing, inputs = self.context.config.expert.smoothing, self.policy.normalise(examples.states)
        distribution, values = self.evaluate(inputs) if advantage == "critic" else self.policy(inputs)
        returns = examples.returns * self.shape_rewards.scale
        match advantage:
            case "simple":
                weights = torch.ones_like(returns)
            case "reward":
                weights = returns
            case "critic":
                weights = (returns - values).clamp(min=0)
        log_probs = distribution.log_prob(examples.actions)
        if smoothing:
            log_probs = log_probs.lerp(distribution.log_probs.mean(-1), smoothing)
        term = policy_gradient_loss(log_probs, weights)
        stats["expert_loss"] = term.detach()
        stats["expert_accuracy"] = distribution.agrees(examples.actions).float().mean()
        return term

    def settle(self) -> None:
        """The policy has been changed from outside, by cloning. Whatever trails it should start from here."""

    def get_extra_state(self) -> Tensor:
        return torch.tensor([self.updates, self.version])

    def set_extra_state(self, state: Tensor) -> None:
        self.updates, self.version = state.tolist()
