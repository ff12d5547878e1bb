"""The layers between observations and a head."""

import math
from contextlib import AbstractContextManager, nullcontext
from itertools import pairwise
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from mentee.core.batches import Inputs
from mentee.core.devices import has_fast_bfloat16
from mentee.core.errors import MenteeError
from mentee.core.settings import NetworkSettings
from mentee.core.spaces import VECTOR, Image, Spaces

Layer = TypeVar("Layer", nn.Linear, nn.Conv2d)


def is_large(spaces: Spaces, network: NetworkSettings) -> bool:
    """Whether arithmetic outweighs PyTorch's cost for each call, so that threads, bfloat16 and a GPU pay."""
    return bool(spaces.images) or max(network.hidden, default=0) >= 256


def hidden_dtype(spaces: Spaces, network: NetworkSettings, device: torch.device) -> torch.dtype:
    if network.precision == "auto":
        return torch.bfloat16 if is_large(spaces, network) and has_fast_bfloat16(device) else torch.float32
    return getattr(torch, network.precision)


def computing_in(dtype: torch.dtype, device: torch.device) -> AbstractContextManager[Any]:
    # A cache of cast weights would go stale inside a CUDA graph.
    return torch.autocast(device.type, dtype, cache_enabled=False) if dtype == torch.bfloat16 else nullcontext()


def orthogonal(layer: Layer, gain: float = math.sqrt(2)) -> Layer:
    nn.init.orthogonal_(layer.weight, gain)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer


class ImageEncoder(nn.Module):
    def __init__(self, image: Image, stack: int, convolutions: list[tuple[int, int, int]]) -> None:
        super().__init__()
        height, width, channels = image.shape
        channels *= stack
        self.layers = nn.Sequential()
        for filters, kernel, stride in convolutions:
            if kernel > min(height, width):
                raise MenteeError(
                    f"network.convolutions shrink a {image.shape[0]}×{image.shape[1]} image to nothing. "
                    "Use smaller kernels or strides, or a larger env.size."
                )
            self.layers.extend([orthogonal(nn.Conv2d(channels, filters, kernel, stride)), nn.ReLU(inplace=True)])
            height, width, channels = (height - kernel) // stride + 1, (width - kernel) // stride + 1, filters
        self.layers.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.width = height * width * channels

    def forward(self, frames: Tensor) -> Tensor:
        # Channels stay last in memory from the input to the flattened output, so that nothing is moved twice.
        return self.layers(_as_channels(frames).permute(0, 3, 1, 2)).permute(0, 2, 3, 1).flatten(1)


def _as_channels(frames: Tensor) -> Tensor:
    """[B, stack, height, width, channels] as [B, height, width, stack × channels]."""
    count, stack, height, width, channels = frames.shape
    if stack == 1:
        return frames[:, 0]
    if not frames.is_cpu or channels > 1:
        return frames.permute(0, 2, 3, 1, 4).flatten(3)
    import cv2

    # OpenCV interleaves planes with vector instructions, ten times as fast as PyTorch. It has no bfloat16.
    planes = frames.view(torch.int16 if frames.dtype == torch.bfloat16 else frames.dtype).flatten(2).numpy()
    merged = cv2.merge(list(planes.swapaxes(0, 1)))
    return torch.from_numpy(merged).view(frames.dtype).view(count, height, width, stack)


class Encoder(nn.Module):
    """Convolutions over each image, joined with the vector, then dense layers. The features are float32."""

    def __init__(self, spaces: Spaces, network: NetworkSettings, hidden: list[int], dtype: torch.dtype) -> None:
        super().__init__()
        self.hidden_dtype = dtype
        self.image_names = [image.name for image in spaces.images]
        images = [ImageEncoder(image, spaces.stack, network.convolutions) for image in spaces.images]
        self.images = nn.ModuleList(images)
        widths = [spaces.stack * spaces.vector_width + sum(image.width for image in images), *hidden]
        self.dense = nn.Sequential()
        for fan_in, fan_out in pairwise(widths):
            activation = nn.Tanh() if network.activation == "tanh" else nn.ReLU(inplace=True)
            self.dense.extend([orthogonal(nn.Linear(fan_in, fan_out, network.bias)), activation])
        self.width = widths[-1]

    def forward(self, inputs: Inputs) -> Tensor:
        parts = [inputs[VECTOR].flatten(1)] if VECTOR in inputs else []
        with computing_in(self.hidden_dtype, next(iter(inputs.values())).device):
            for name, encoder in zip(self.image_names, self.images, strict=True):
                parts.append(encoder(inputs[name]))
            features = self.dense(parts[0] if len(parts) == 1 else torch.cat(parts, dim=1))
        return features.float() if features.dtype == torch.bfloat16 else features


class ValueNetwork(nn.Module):
    def __init__(self, spaces: Spaces, network: NetworkSettings, dtype: torch.dtype) -> None:
        super().__init__()
        self.encoder = Encoder(spaces, network, network.hidden, dtype)
        self.head = orthogonal(nn.Linear(self.encoder.width, 1), gain=1)

    def forward(self, inputs: Inputs) -> Tensor:
        return self.head(self.encoder(inputs)).squeeze(-1)
