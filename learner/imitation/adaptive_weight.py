"""The adaptive expert weight, which keeps expert accuracy within the band `expert.accuracy`."""

import math

import torch
from torch import Tensor, nn

# The weight of each update in the moving average of the accuracy.
_SMOOTHING = 0.05
# How far each update moves the factor's logarithm.
_STEP = 0.01
_MAX_LOG_FACTOR = math.log(100)


class AdaptiveExpertWeight(nn.Module):
    """A factor on the expert weight, which rises while expert accuracy is below a band and falls while it is above.

    Too low an accuracy means that the demonstrations are ignored, and too high that they are memorised.
    """

    accuracy: Tensor
    log_factor: Tensor

    def __init__(self, low: float, high: float) -> None:
        super().__init__()
        self._low = low
        self._high = high
        self.register_buffer("accuracy", torch.tensor((low + high) / 2))
        self.register_buffer("log_factor", torch.zeros(()))

    def forward(self, accuracy: Tensor) -> Tensor:
        """Record one update's expert accuracy, and return the factor for that update."""
        self.accuracy.lerp_(accuracy, _SMOOTHING)
        direction = (self.accuracy < self._low).float() - (self.accuracy > self._high).float()
        return self.log_factor.add_(direction, alpha=_STEP).clamp_(-_MAX_LOG_FACTOR, _MAX_LOG_FACTOR).exp()
