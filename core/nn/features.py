"""Input features for vector observations, fitted to demonstrations."""

import numpy as np
import torch
from torch import Tensor, nn

from mentee.core.settings import NetworkSettings
from mentee.core.spaces import Numbers, Spaces

# A few demonstrations leave many numbers nearly still. Divided by their own deviation, those would swamp the rest as
# soon as the agent moved them. The floor is lower only where the whole observation is on a smaller scale, or
# where a number's own bounds are.
_LEAST_DEVIATION, _LEAST_SHARE_OF_LARGEST = 0.05, 0.25
_FINER_FOR_DIFFERENCES = 0.4
# Of the noise that imitation adds, in deviations. The numbers behind a difference get much more, so that the policy
# learns to act on the difference, which carries over to positions that no demonstration had.
_NOISE, _NOISE_BEHIND_DIFFERENCES = 0.1, 1.0


class Features(nn.Module):
    """The standardised vector, and the differences of chosen pairs of its numbers.

    The statistics are fitted once. Running ones would move a cloned policy's inputs from under it.
    """

    mean: Tensor
    scale: Tensor
    pairs: Tensor
    noise: Tensor  # the deviation, for each feature, of what imitation adds to it

    def __init__(self, spaces: Spaces, network: NetworkSettings) -> None:
        super().__init__()
        self._spaces = spaces
        pairs = torch.tensor(network.differences, dtype=torch.long).view(-1, 2)
        noise = torch.full((feature_width(spaces, network),), _NOISE)
        noise[pairs.flatten()] = _NOISE_BEHIND_DIFFERENCES
        self.register_buffer("pairs", pairs.T.contiguous(), persistent=False)
        self.register_buffer("noise", noise, persistent=False)
        self.register_buffer("mean", torch.zeros_like(noise))
        self.register_buffer("scale", torch.ones_like(noise))

    def fit(self, vectors: Tensor) -> None:
        """`vectors` is [samples, width]."""
        deviation, mean = torch.std_mean(self._with_differences(vectors).double(), dim=0, correction=0)
        least = min(_LEAST_DEVIATION, _LEAST_SHARE_OF_LARGEST * float(deviation.max())) or 1.0
        floors = torch.full_like(deviation, least)
        floors[vectors.shape[1] :] *= _FINER_FOR_DIFFERENCES
        for part, columns in self._spaces.vector_layout():
            for index, span in part.tiny_ranges if isinstance(part, Numbers) else ():
                floors[columns.start + index] = min(least, _LEAST_SHARE_OF_LARGEST * span)
        if len(moving := deviation[deviation > 0]):
            # One that never moved, such as the goal of a single demonstration, is taken to be like the others.
            deviation = deviation.where(deviation > 0, moving.median())
        self.mean.copy_(mean)
        self.scale.copy_(1 / deviation.maximum(floors))

    def forward(self, vectors: Tensor) -> Tensor:
        standardised = (self._with_differences(vectors) - self.mean) * self.scale
        # The agent may go far beyond the demonstrations. Such values are squeezed, and stay distinct.
        near = standardised.clamp(-10, 10)
        return near + (standardised - near).asinh()

    def _with_differences(self, vectors: Tensor) -> Tensor:
        if not self.pairs.numel():
            return vectors
        first, second = (vectors.index_select(-1, columns) for columns in self.pairs)
        return torch.cat([vectors, first - second], dim=-1)


def feature_width(spaces: Spaces, network: NetworkSettings) -> int:
    """How many numbers the networks read for one vector."""
    return spaces.vector_width + len(network.differences)


def features_objection(spaces: Spaces, network: NetworkSettings) -> str | None:
    if not network.differences:
        return None
    if not network.fitted or network.has_user_encoder:
        return "network.differences needs network.fitted=true, and one of Mentee's own encoders"
    if np.max(network.differences, initial=0) >= spaces.vector_width:
        return f"network.differences counts from 0, and the observation's vector has {spaces.vector_width} numbers"
    return None
