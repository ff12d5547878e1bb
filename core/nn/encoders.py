"""The encoder, which turns normalised observations into features for a head, and the value network built on it."""

from contextlib import AbstractContextManager, nullcontext
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from mentee.core.batches import Inputs
from mentee.core.nn.features import feature_width
from mentee.core.nn.layers import ImageEncoder, orthogonal
from mentee.core.nn.user_encoder import UserEncoder
from mentee.core.settings import NetworkSettings
from mentee.core.spaces import VECTOR, Spaces
from mentee.core.system.devices import has_fast_bfloat16


def is_large(spaces: Spaces, network: NetworkSettings) -> bool:
    """Whether the network's arithmetic outweighs PyTorch's overhead, so that threads, bfloat16 and a GPU pay off."""
    return bool(spaces.images) or max(network.hidden, default=0) >= 256


def hidden_dtype(spaces: Spaces, network: NetworkSettings, device: torch.device) -> torch.dtype:
    """Return the type that the hidden layers compute in, as `network.precision` asks."""
    if network.precision == "auto":
        is_faster = is_large(spaces, network) and has_fast_bfloat16(device)
        return torch.bfloat16 if is_faster and not network.has_user_encoder else torch.float32
    return getattr(torch, network.precision)


def computing_in(dtype: torch.dtype, device: torch.device) -> AbstractContextManager[Any]:
    """Return a context that autocasts to bfloat16 if that is `dtype`, and otherwise does nothing."""
    # A cache of cast weights would go stale inside a CUDA graph.
    return torch.autocast(device.type, dtype, cache_enabled=False) if dtype == torch.bfloat16 else nullcontext()


class Encoder(nn.Module):
    """The body of a network, which turns normalised observations into `width` float32 features.

    Each image goes through a CNN, and the results are concatenated with the vector. A user's encoder replaces that
    stage. Dense layers follow.
    """

    def __init__(self, spaces: Spaces, network: NetworkSettings, hidden: list[int], dtype: torch.dtype) -> None:
        super().__init__()
        self.hidden_dtype = dtype
        self.own = UserEncoder(spaces, network) if network.has_user_encoder else None
        self.image_names = [image.name for image in spaces.images]
        images = [] if self.own else [ImageEncoder(image, spaces.stack, network) for image in spaces.images]
        self.images = nn.ModuleList(images)
        joined_width = spaces.stack * feature_width(spaces, network) + sum(image.width for image in images)
        widths = [self.own.width if self.own else joined_width, *hidden]
        self.dense = nn.Sequential()
        for fan_in, fan_out in pairwise(widths):
            activation = nn.Tanh() if network.activation == "tanh" else nn.ReLU(inplace=True)
            self.dense.extend([orthogonal(nn.Linear(fan_in, fan_out, network.bias)), activation])
        self.width = widths[-1]

    def forward(self, inputs: Inputs) -> Tensor:
        with computing_in(self.hidden_dtype, next(iter(inputs.values())).device):
            features = self.dense(self._concatenated(inputs) if self.own is None else self.own(inputs))
        return features.float() if features.dtype == torch.bfloat16 else features

    def _concatenated(self, inputs: Inputs) -> Tensor:
        parts = [inputs[VECTOR].flatten(1)] if VECTOR in inputs else []
        parts += [encoder(inputs[name]) for name, encoder in zip(self.image_names, self.images, strict=True)]
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)


class ValueNetwork(nn.Module):
    """A state-value function V(s), with an encoder of its own."""

    def __init__(self, spaces: Spaces, network: NetworkSettings, dtype: torch.dtype) -> None:
        super().__init__()
        self.encoder = Encoder(spaces, network, network.hidden, dtype)
        self.head = orthogonal(nn.Linear(self.encoder.width, 1), gain=1)

    def forward(self, inputs: Inputs) -> Tensor:
        return self.head(self.encoder(inputs)).squeeze(-1)
