"""Observation normalisers. Their statistics are buffers, so they reach the env runners with the weights."""

import numpy as np
import torch
from torch import Tensor, nn

from mentee.core.settings import NetworkSettings
from mentee.core.spaces import Image
from mentee.core.system.devices import upload

# Image statistics use one frame in 16 of a rollout, and no fewer than 61, since neighbouring frames are nearly alike.
_FRAME_STRIDE = 16
_FEWEST_FRAMES = 61
# A floor on the pixels' standard deviation, in grey levels. On a screen that hardly changes, the little that does
# would otherwise be magnified without bound.
_LEAST_DEVIATION = 16
# A standard deviation below this share of the mean is only float32's rounding error.
_ROUNDING = 2e-7
# The inverse of a standard deviation below this would overflow.
_SMALLEST_INVERTIBLE = 1e-37


class RunningMoments(nn.Module):
    """Standardises values by their running mean and variance, and clips the result to ±10."""

    count: Tensor
    mean: Tensor
    variance: Tensor
    scale: Tensor

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("variance", torch.ones(shape, dtype=torch.float64))  # squares leave float32's range
        self.register_buffer("scale", torch.ones(shape))

    def update(self, samples: Tensor) -> None:
        """Add a batch of samples, along the first axis, to the statistics."""
        self.count += len(samples)
        share = len(samples) / self.count
        variance, mean = torch.var_mean(samples, dim=0, correction=0)
        shift = mean - self.mean
        self.mean += share * shift
        self.variance.copy_((1 - share) * (self.variance + share * shift.square()) + share * variance)
        # A quantity that has never varied, such as a reward not yet found, has no scale to divide by.
        deviation = self.variance.sqrt()
        has_varied = deviation > _ROUNDING * self.mean.abs() + _SMALLEST_INVERTIBLE
        self.scale.copy_(torch.where(has_varied, 1 / deviation, 1))

    def forward(self, values: Tensor) -> Tensor:
        return ((values - self.mean) * self.scale).clamp(-10, 10)


class ImageNormaliser(nn.Module):
    """Scales pixels, hides the rows in `network.blank` and, with `network.centre`, subtracts the running mean image.

    Centring makes a still background 0, so that it no longer drowns out the few pixels that matter.
    """

    gain: Tensor

    def __init__(self, image: Image, network: NetworkSettings, dtype: torch.dtype) -> None:
        super().__init__()
        self.name = image.name
        self._blank = network.blank
        self._dtype = dtype
        self.moments = RunningMoments(*image.shape) if network.centre else None
        self.register_buffer("gain", torch.tensor(1 / 255), persistent=network.centre)

    def update(self, frames: np.ndarray) -> None:
        """Add a subsample of `frames`, [T, N, height, width, channels], to the statistics."""
        if self.moments is None:
            return
        count = len(frames) * frames.shape[1]
        chosen = np.unique(np.linspace(0, count - 1, max(_FEWEST_FRAMES, count // _FRAME_STRIDE), dtype=np.int64))
        self.moments.update(upload(frames[np.divmod(chosen, frames.shape[1])], self.gain.device).float())
        # One gain for all pixels: a scale for each would make noise as loud as signal.
        self.gain.copy_(0.5 / self.moments.variance.mean().sqrt().clamp(min=_LEAST_DEVIATION))

    def forward(self, frames: Tensor) -> Tensor:
        pixels = frames.to(self._dtype)
        if self.moments is not None:
            pixels -= self.moments.mean.to(self._dtype)
        if self._blank:
            pixels[..., slice(*self._blank), :, :] = 0
        return pixels.mul_(self.gain)
