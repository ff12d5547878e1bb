"""Turns an image's bytes into the numbers that convolutions read."""

import numpy as np
import torch
from torch import Tensor, nn

from mentee.core.devices import upload
from mentee.core.moments import RunningMoments
from mentee.core.settings import NetworkSettings
from mentee.core.spaces import Image

# A rollout gives one frame in 16, and no fewer than 61, since neighbours are nearly alike.
_THINNING, _FEWEST_FRAMES = 16, 61
# In grey levels. On a screen that hardly changes, the little that does would otherwise be magnified without bound.
_LEAST_DEVIATION = 16


class Lens(nn.Module):
    """Centred, a still background is 0, and no longer drowns the few pixels that matter."""

    gain: Tensor

    def __init__(self, image: Image, network: NetworkSettings, dtype: torch.dtype) -> None:
        super().__init__()
        self.name, self._blank, self._dtype = image.name, network.blank, dtype
        self.moments = RunningMoments(*image.shape) if network.centre else None
        self.register_buffer("gain", torch.tensor(1 / 255), persistent=network.centre)

    def absorb(self, frames: np.ndarray) -> None:
        """`frames` is [T, N, height, width, channels]."""
        if self.moments is None:
            return
        count = len(frames) * frames.shape[1]
        chosen = np.unique(np.linspace(0, count - 1, max(_FEWEST_FRAMES, count // _THINNING), dtype=np.int64))
        self.moments.absorb(upload(frames[np.divmod(chosen, frames.shape[1])], self.gain.device).float())
        # One gain for all pixels: a scale for each would make noise as loud as signal.
        self.gain.copy_(0.5 / self.moments.variance.mean().sqrt().clamp(min=_LEAST_DEVIATION))

    def forward(self, frames: Tensor) -> Tensor:
        pixels = frames.to(self._dtype)
        if self.moments is not None:
            pixels -= self.moments.mean.to(self._dtype)
        if self._blank:
            pixels[..., slice(*self._blank), :, :] = 0
        return pixels.mul_(self.gain)
