"""The building blocks of networks: orthogonal initialisation, convolutional encoders and a GRU."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor, nn

from mentee.core.errors import MenteeError
from mentee.core.settings import NetworkSettings
from mentee.core.spaces import Image

_weights_will_be_loaded = ContextVar("weights_will_be_loaded", default=False)


@contextmanager
def to_be_loaded() -> Iterator[None]:
    """Build networks without orthogonal weights, whose QR decompositions take longer than loading a checkpoint."""
    token = _weights_will_be_loaded.set(True)
    try:
        yield
    finally:
        _weights_will_be_loaded.reset(token)


def orthogonal[Layer: (nn.Linear, nn.Conv2d)](layer: Layer, gain: float = math.sqrt(2)) -> Layer:
    """Give a layer orthogonal weights and zero biases, and return it."""
    if not _weights_will_be_loaded.get():
        nn.init.orthogonal_(layer.weight, gain)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer


class ImageEncoder(nn.Module):
    """A CNN over one image's frame stack: plain convolutions, or IMPALA's ResNet. It outputs `width` features."""

    def __init__(self, image: Image, stack: int, network: NetworkSettings) -> None:
        super().__init__()
        height, width, channels = image.shape
        channels *= stack
        self.layers = nn.Sequential()
        if network.encoder == "impala":
            for filters in network.channels:
                entry = orthogonal(nn.Conv2d(channels, filters, 3, padding=1), gain=1)
                self.layers.extend([entry, nn.MaxPool2d(3, 2, padding=1), _Residual(filters), _Residual(filters)])
                height = math.ceil(height / 2)
                width = math.ceil(width / 2)
                channels = filters
            self.layers.append(nn.ReLU())
        else:
            for filters, kernel, stride in network.convolutions:
                if kernel > min(height, width):
                    raise MenteeError(
                        f"network.convolutions shrink a {image.shape[0]}×{image.shape[1]} image to nothing. "
                        "Use smaller kernels or strides, or a larger env.size."
                    )
                self.layers.extend([orthogonal(nn.Conv2d(channels, filters, kernel, stride)), nn.ReLU(inplace=True)])
                height = (height - kernel) // stride + 1
                width = (width - kernel) // stride + 1
                channels = filters
        self.layers.to(memory_format=torch.channels_last)
        self.width = height * width * channels

    def forward(self, frames: Tensor) -> Tensor:
        # Channels stay last in memory from the input to the flattened output, so that nothing is moved twice.
        return self.layers(as_channels(frames).permute(0, 3, 1, 2)).permute(0, 2, 3, 1).flatten(1)


class _Residual(nn.Module):
    """A block of IMPALA's ResNet (Espeholt et al.). It starts near the identity, so depth does not inflate outputs."""

    def __init__(self, filters: int) -> None:
        super().__init__()
        self.first = orthogonal(nn.Conv2d(filters, filters, 3, padding=1))
        self.second = orthogonal(nn.Conv2d(filters, filters, 3, padding=1), gain=0.1)

    def forward(self, images: Tensor) -> Tensor:
        return images + self.second(self.first(images.relu()).relu_())


def as_channels(frames: Tensor) -> Tensor:
    """Rearrange frame stacks from [B, stack, height, width, channels] to [B, height, width, stack × channels]."""
    count, stack, height, width, channels = frames.shape
    if stack == 1:
        return frames[:, 0]
    if not frames.is_cpu or channels > 1 or torch.compiler.is_exporting():
        return frames.permute(0, 2, 3, 1, 4).flatten(3)
    import cv2

    # OpenCV interleaves planes with vector instructions, ten times as fast as PyTorch. It has no bfloat16.
    planes = frames.view(torch.int16 if frames.dtype == torch.bfloat16 else frames.dtype).flatten(2).numpy()
    merged = cv2.merge(list(planes.swapaxes(0, 1)))
    return torch.from_numpy(merged).view(frames.dtype).view(count, height, width, stack)


class Memory(nn.Module):
    """A GRU (Cho et al.), written with dense layers so that its state can be reset in the middle of a sequence."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.from_input = orthogonal(nn.Linear(inputs, 3 * width), gain=1)
        self.from_state = orthogonal(nn.Linear(width, 3 * width), gain=1)
        with torch.no_grad():
            # Units start by keeping their state for 2 to 100 steps, or nothing would last until it is first rewarded.
            self.from_input.bias[width : 2 * width] = torch.linspace(0, math.log(100), width)

    def forward(self, features: Tensor, stored: Tensor, follows: Tensor | None) -> Tensor:
        """Return the recurrent state after each step.

        `stored` has the state before each step, as the env runner had it. `follows` is the `FOLLOWS` input, or None if
        the steps are independent.
        """
        inputs = self.from_input(features)
        if follows is None:
            return self._step(inputs, stored)
        states = [stored[: follows.shape[1]]]
        inputs_by_time = inputs.unflatten(0, follows.shape)
        stored_by_time = stored.unflatten(0, follows.shape)
        for inputs_t, stored_t, follows_t in zip(inputs_by_time, stored_by_time, follows, strict=True):
            previous = torch.where(follows_t[:, None], states[-1], stored_t)
            states.append(self._step(inputs_t, previous))
        return torch.cat(states[1:])

    def _step(self, inputs: Tensor, state: Tensor) -> Tensor:
        sizes = [2 * state.shape[1], state.shape[1]]
        input_gates, input_candidate = inputs.split(sizes, 1)
        state_gates, state_candidate = self.from_state(state).split(sizes, 1)
        reset, keep = (input_gates + state_gates).sigmoid().chunk(2, 1)
        candidate = torch.addcmul(input_candidate, reset, state_candidate).tanh()
        return candidate.lerp(state, keep)
