"""The policy network. The learner trains one, and every env runner holds a copy."""

import math
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from mentee.core.actions import MultiActions
from mentee.core.batches import FOLLOWS, Inputs
from mentee.core.errors import MenteeError
from mentee.core.nn.distributions import RULED_OUT, Categorical, EpsilonGreedy, Factored, Gaussian, Squashed
from mentee.core.nn.encoders import Encoder, hidden_dtype
from mentee.core.nn.features import Features
from mentee.core.nn.layers import Memory, orthogonal, to_be_loaded
from mentee.core.nn.normalisers import ImageNormaliser, RunningMoments
from mentee.core.settings import NetworkSettings, Section
from mentee.core.spaces import MASK, MEMORY, VECTOR, Arrays, Spaces
from mentee.core.system.devices import CPU

Head = Literal["standard", "squashed", "action_values"]
"""The kinds of policy head, which `PolicySpec` describes."""


class PolicySpec(Section):
    """Everything needed to build a policy network. Checkpoints hold it, so a policy loads without its algorithm.

    Attributes:
        spaces: The observations and actions.
        network: The `network` settings.
        head: How the last layer becomes an action distribution. `standard` is categorical for discrete actions, and
            Gaussian for continuous ones. `squashed` is the tanh of a Gaussian. `action_values` is ε-greedy over one
            value for each discrete action, with ε in the buffer `Policy.epsilon`.
        value_head: Whether the network also gives each state's value.
    """

    spaces: Spaces
    network: NetworkSettings
    head: Head = "standard"
    value_head: bool = False


class Decision(NamedTuple):
    """The policy's output for a batch of B observations.

    Attributes:
        actions: The sampled actions, on the policy's scale.
        log_probs: `[B]`, their log-probabilities.
        values: `[B]`, the state values, or None without a value head.
        memory: `[B, memory]`, the next recurrent state, or None if the policy is not recurrent.
    """

    actions: Tensor
    log_probs: Tensor
    values: Tensor | None
    memory: Tensor | None


class _FactoredHead(nn.Module):
    """Splits a row of logits into one categorical distribution for each part of a multi-discrete action."""

    columns: Tensor
    padding: Tensor

    def __init__(self, actions: MultiActions) -> None:
        super().__init__()
        choices = np.arange(max(actions.counts))[:, None]
        columns = actions.columns(choices).clip(max=actions.width - 1)
        self.register_buffer("columns", torch.tensor(columns.T.copy()), persistent=False)
        self.register_buffer("padding", torch.tensor((choices >= actions.counts).T.copy()), persistent=False)

    def forward(self, logits: Tensor) -> Factored:
        # Padding gets a lower logit than masked actions, so that a fully masked part still picks a real action.
        padded = logits[:, self.columns].masked_fill(self.padding, 2 * RULED_OUT)
        return Factored(Categorical(padded.log_softmax(-1)))


class Policy(nn.Module):
    """The policy network: observation normalisers, an encoder, an optional GRU, and the heads.

    In a loss, call it on normalised observations: `distribution, values = policy(policy.normalise(states))`.

    Attributes:
        spec: The `PolicySpec` that it was built from.
        discrete: Whether the actions are discrete or multi-discrete.
        epsilon: The ε of ε-greedy exploration, only with the `action_values` head. It is a buffer, so set it in place,
            and it reaches the env runners with the weights.
    """

    epsilon: Tensor

    def __init__(self, policy_spec: PolicySpec, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        spaces, network = policy_spec.spaces, policy_spec.network
        self.spec = policy_spec
        self.discrete = spaces.discrete
        self.squashed = policy_spec.head == "squashed"
        self.features = Features(spaces, network) if network.fitted and spaces.vector_parts else None
        has_running_statistics = network.normalise and spaces.vector_parts and not network.fitted
        self.moments = RunningMoments(spaces.vector_width) if has_running_statistics else None
        self.image_normalisers: Any = nn.ModuleList(ImageNormaliser(image, network, dtype) for image in spaces.images)
        self.encoder = Encoder(spaces, network, network.hidden, dtype)
        self.memory = Memory(self.encoder.width, spaces.memory) if spaces.memory else None
        width = self.encoder.width + spaces.memory
        outputs = 2 * spaces.actions.width if self.squashed else spaces.actions.width
        self.head = orthogonal(nn.Linear(width, outputs, network.bias), gain=0.01)
        self.value_head = orthogonal(nn.Linear(width, 1), gain=1) if policy_spec.value_head else None
        self.parts = _FactoredHead(spaces.actions) if isinstance(spaces.actions, MultiActions) else None
        if policy_spec.head == "action_values":
            self.register_buffer("epsilon", torch.zeros(()))
        if not self.discrete and not self.squashed:
            # A layer on a constant input, not a bare parameter, so that K-FAC treats it like any other.
            self.log_std = nn.Linear(1, outputs, bias=False)
            nn.init.zeros_(self.log_std.weight)

    @classmethod
    def for_acting(cls, policy_spec: PolicySpec, device: torch.device = CPU) -> Self:
        """Build a policy for inference only. Call `load_arrays` to give it its weights.

        Its encoder's weights are stored in the precision that it computes in.
        """
        dtype = torch.float32
        # At an env runner's batch sizes, bfloat16 is faster only for convolutions.
        if policy_spec.spaces.images:
            dtype = hidden_dtype(policy_spec.spaces, policy_spec.network, device)
        with torch.random.fork_rng(devices=[]), to_be_loaded():
            policy = cls(policy_spec, dtype)
        policy.encoder.to(dtype)
        return policy.to(device).requires_grad_(False)

    def normalise(self, observations: Inputs) -> Inputs:
        """Return the observations normalised, as the policy and every other network of the run take them."""
        inputs = observations | {
            normaliser.name: normaliser(observations[normaliser.name]) for normaliser in self.image_normalisers
        }
        vector_normaliser = self.features or self.moments
        if vector_normaliser is not None:
            inputs[VECTOR] = vector_normaliser(observations[VECTOR])
        return inputs

    @torch.no_grad()
    def set_deviation(self, deviation: float) -> None:
        """Set the standard deviation of continuous actions, before any tanh, to this value in every state."""
        if not self.squashed:
            self.log_std.weight.fill_(math.log(deviation))
            return
        outputs = slice(len(self.head.weight) // 2, None)
        self.head.weight[outputs] = 0
        if self.head.bias is not None:
            self.head.bias[outputs] = math.log(deviation)

    def forward(self, inputs: Inputs) -> tuple[Any, Tensor | None]:
        """Return the action distribution for normalised inputs, and their values, or None without a value head."""
        features, _ = self._encode(inputs)
        return self._heads(features, inputs)

    def decide(self, observations: Inputs, noise: Tensor) -> Decision:
        """Sample actions for observations that are not yet normalised. Zero noise gives the most likely actions."""
        features, memory = self._encode(self.normalise(observations))
        distribution, values = self._heads(features, observations)
        actions, log_probs = distribution.sample(noise)
        return Decision(actions, log_probs, values, memory)

    def load_arrays(self, arrays: Arrays) -> None:
        """Load parameters and buffers from NumPy arrays, named as in `state_dict`. All names and shapes must match."""
        state = self.state_dict()
        for name in state.keys() | arrays.keys():
            if name not in state or name not in arrays or arrays[name].shape != state[name].shape:
                raise MenteeError(f"The checkpoint and the network differ in {name}. Has the encoder's code changed?")
        for name, tensor in state.items():
            tensor.copy_(torch.from_numpy(np.require(arrays[name], requirements="W")))

    def _encode(self, inputs: Inputs) -> tuple[Tensor, Tensor | None]:
        features = self.encoder(inputs)
        if self.memory is None:
            return features, None
        memory = self.memory(features, inputs[MEMORY][:, -1], inputs.get(FOLLOWS))
        # The heads also see the current features, so that a task which needs little memory is not slowed by it.
        return torch.cat([features, memory], dim=1), memory

    def _heads(self, features: Tensor, inputs: Inputs) -> tuple[Any, Tensor | None]:
        outputs = self.head(features)
        values = None if self.value_head is None else self.value_head(features).squeeze(-1)
        if self.discrete:
            if MASK in inputs:
                outputs = outputs.where(inputs[MASK][:, -1], RULED_OUT)
            if self.spec.head == "action_values":
                return EpsilonGreedy(outputs, self.epsilon), values
            if self.parts is not None:
                return self.parts(outputs), values
            return Categorical(outputs.log_softmax(-1)), values
        if self.squashed:
            mean, log_std = outputs.chunk(2, dim=-1)
            return Squashed(Gaussian(mean, log_std.clamp(-5, 2))), values
        return Gaussian(outputs, self.log_std(outputs.new_ones(outputs.shape[0], 1))), values
