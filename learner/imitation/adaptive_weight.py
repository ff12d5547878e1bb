"""Steers the expert term's weight, to hold expert accuracy in a band."""

import math

import torch
from torch import Tensor, nn

_SMOOTHING = 0.05
_STEP = 0.01
_MOST = math.log(100)


class AdaptiveExpertWeight(nn.Module):
    """Too low an accuracy means that the demonstrations are ignored, and too high that they are learnt by heart."""

    accuracy: Tensor
    log_factor: Tensor

    def __init__(self, low: float, high: float) -> None:
        super().__init__()
        self._low, self._high = low, high
        self.register_buffer("accuracy", torch.tensor((low + high) / 2))
        self.register_buffer("log_factor", torch.zeros(()))

    def forward(self, accuracy: Tensor) -> Tensor:
        """Takes one update's accuracy, and gives what to multiply its weight by."""
        self.accuracy.lerp_(accuracy, _SMOOTHING)
        direction = (self.accuracy < self._low).float() - (self.accuracy > self._high).float()
        return self.log_factor.add_(direction, alpha=_STEP).clamp_(-_MOST, _MOST).exp()
