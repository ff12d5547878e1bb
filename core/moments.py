"""Running mean and variance, as module state, so that they travel with the weights."""

import torch
from torch import Tensor, nn

# A deviation below this share of the mean is float32's rounding. Below the second, its inverse would overflow.
_ROUNDING, _LEAST_DEVIATION = 2e-7, 1e-37


class RunningMoments(nn.Module):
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

    def absorb(self, samples: Tensor) -> None:
        self.count += len(samples)
        share = len(samples) / self.count
        variance, mean = torch.var_mean(samples, dim=0, correction=0)
        shift = mean - self.mean
        self.mean += share * shift
        self.variance.copy_((1 - share) * (self.variance + share * shift.square()) + share * variance)
        # A quantity that has never varied, such as a reward not yet found, has no scale to divide by.
        deviation = self.variance.sqrt()
        self.scale.copy_(torch.where(deviation > _ROUNDING * self.mean.abs() + _LEAST_DEVIATION, 1 / deviation, 1))

    def forward(self, values: Tensor) -> Tensor:
        return ((values - self.mean) * self.scale).clamp(-10, 10)
