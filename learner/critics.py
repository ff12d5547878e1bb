"""An ensemble of action-value networks, evaluated as one batched product for each layer."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from mentee.core.batches import Inputs
from mentee.core.nn.encoders import Encoder
from mentee.core.settings import NetworkSettings
from mentee.core.spaces import Spaces


class _StackedLinear(nn.Module):
    """One linear layer for each member of an ensemble, with their weights stacked into one tensor."""

    def __init__(self, members: int, fan_in: int, fan_out: int) -> None:
        super().__init__()
        bound = fan_in**-0.5
        self.weight = nn.Parameter(torch.empty(members, fan_in, fan_out).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(members, 1, fan_out).uniform_(-bound, bound))

    def forward(self, inputs: Tensor, members: Tensor | None) -> Tensor:
        weight, bias = self._select(members)
        return torch.baddbmm(bias.to(inputs.dtype), inputs.expand(len(weight), -1, -1), weight.to(inputs.dtype))

    def full_precision(self, inputs: Tensor, members: Tensor | None) -> Tensor:
        """Apply the layer as `forward` does, but sum in the weights' precision, whatever the inputs' is."""
        if self.weight.shape[-1] > 1:
            return self(inputs.to(self.weight.dtype), members)
        # A batched product with one column is several times slower than this.
        weight, bias = self._select(members)
        return (inputs * weight.mT.to(inputs.dtype)).sum(-1, keepdim=True, dtype=weight.dtype) + bias

    def _select(self, members: Tensor | None) -> tuple[Tensor, Tensor]:
        if members is None:
            return self.weight, self.bias
        return self.weight[members], self.bias[members]


class Critics(nn.Module):
    """An ensemble of Q-networks. The members share the convolutions over images, and nothing else."""

    def __init__(
        self, spaces: Spaces, network: NetworkSettings, members: int, layer_norm: bool, dtype: torch.dtype
    ) -> None:
        super().__init__()
        self._layer_norm = layer_norm
        self._dtype = dtype
        self.encoder = Encoder(spaces, network, [], dtype if spaces.images else torch.float32)
        # Discrete actions are outputs, continuous ones inputs.
        action_inputs = 0 if spaces.discrete else spaces.actions.width
        outputs = spaces.actions.width if spaces.discrete else 1
        widths = [self.encoder.width + action_inputs, *network.hidden]
        self.hidden = nn.ModuleList(_StackedLinear(members, *pair) for pair in pairwise(widths))
        self.head = _StackedLinear(members, widths[-1], outputs)

    def forward(self, inputs: Inputs, actions: Tensor | None = None, members: Tensor | None = None) -> Tensor:
        """Return Q-values: [members, B, 1] for the given continuous actions, or [members, B, actions] for discrete.

        `members` holds the indices of the members to evaluate. By default all are.
        """
        return self.of_features(self.encoder(inputs), actions, members)

    def of_features(self, features: Tensor, actions: Tensor | None, members: Tensor | None) -> Tensor:
        """Return the Q-values as `forward` does, from the output of `encoder`."""
        if actions is not None:
            features = torch.cat([features, actions], dim=1)
        hidden = features.to(self._dtype)
        for layer in self.hidden:
            hidden = layer(hidden, members)
            if self._layer_norm:
                hidden = nn.functional.layer_norm(hidden, hidden.shape[-1:])
            hidden = hidden.relu_()
        return self.head.full_precision(hidden, members)
