"""Turns an image's bytes into the numbers that convolutions read."""

import numpy as np
import torch
from torch import Tensor, nn

from mentee.core.devices import upload
from mentee.core.moments import RunningMoments
from mentee.core.spaces import Image

_FRAMES_SAMPLED = 61  # from each rollout
# In grey levels. On a screen that hardly changes, the little that does would otherwise be magnified without bound.
_LEAST_DEVIATION = 16


class Lens(nn.Module):
    """Centred, a still background is 0, and no longer drowns the few pixels that matter."""

    gain: Tensor

    def __init__(self, image: Image, centre: bool, dtype: torch.dtype) -> None:
        super().__init__()
        self.name, self._dtype = image.name, dtype
        self.moments = RunningMoments(*image.shape) if centre else None
        self.register_buffer("gain", torch.tensor(1 / 255), persistent=centre)

    def absorb(self, frames: np.ndarray) -> None:
        """`frames` is [T, N, height, width, channels]."""
        if self.moments is None:
            return
        chosen = np.unique(np.linspace(0, len(frames) * frames.shape[1] - 1, _FRAMES_SAMPLED, dtype=np.int64))
        self.moments.absorb(upload(frames[np.divmod(chosen, frames.shape[1])], self.gain.device).float())
        # One gain for all pixels: a scale for each would make noise as loud as signal.
        self.gain.copy_(0.5 / self.moments.variance.mean().sqrt().clamp(min=_LEAST_DEVIATION))

    def forward(self, frames: Tensor) -> Tensor:
        pixels = frames.to(self._dtype)
        if self.moments is not None:
            pixels -= self.moments.mean.to(self._dtype)
        return pixels.mul_(self.gain)
