"""Input features for vector observations, fitted to demonstrations."""

import numpy as np
import torch
from torch import Tensor, nn

from mentee.core.settings import NetworkSettings
from mentee.core.spaces import Numbers, Spaces

# A floor on each standard deviation. A few demonstrations leave many numbers nearly constant. Divided by their own
# deviation, those would swamp the rest as soon as the agent moved them.
_LEAST_DEVIATION = 0.05
# The floor is at most this share of the largest deviation, or of a number's own range, for inputs on a smaller scale.
_LEAST_SHARE_OF_LARGEST = 0.25
# Differences get this share of the floor.
_FINER_FOR_DIFFERENCES = 0.4
# The augmentation noise that imitation adds, in standard deviations.
_NOISE = 0.1
# The two numbers behind a difference get much more, so that the policy learns to act on the difference, which
# generalises to positions that no demonstration had.
_NOISE_BEHIND_DIFFERENCES = 1.0


class Features(nn.Module):
    """Standardises the observation vector, after appending the differences that `network.differences` lists.

    The statistics are fitted once, to the demonstrations. Running ones would shift the inputs of a cloned policy.
    """

    mean: Tensor
    scale: Tensor
    pairs: Tensor
    noise: Tensor  # the standard deviation of each feature's augmentation noise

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
        """Set the statistics from the demonstrations' vectors, [samples, width]."""
        deviation, mean = torch.std_mean(self._with_differences(vectors).double(), dim=0, correction=0)
        least = min(_LEAST_DEVIATION, _LEAST_SHARE_OF_LARGEST * float(deviation.max())) or 1.0
        floors = torch.full_like(deviation, least)
        floors[vectors.shape[1] :] *= _FINER_FOR_DIFFERENCES
        for part, columns in self._spaces.vector_layout():
            if isinstance(part, Numbers):
                for index, span in part.tiny_ranges:
                    floors[columns.start + index] = min(least, _LEAST_SHARE_OF_LARGEST * span)
        moving = deviation[deviation > 0]
        if len(moving):
            # A number that never moved, such as the goal of a single demonstration, is taken to be like the others.
            deviation = deviation.where(deviation > 0, moving.median())
        self.mean.copy_(mean)
        self.scale.copy_(1 / deviation.maximum(floors))

    def forward(self, vectors: Tensor) -> Tensor:
        standardised = (self._with_differences(vectors) - self.mean) * self.scale
        # The agent may go far beyond the demonstrations. Compress such values, since clipping would make them equal.
        clipped = standardised.clamp(-10, 10)
        return clipped + (standardised - clipped).asinh()

    def _with_differences(self, vectors: Tensor) -> Tensor:
        if not self.pairs.numel():
            return vectors
        first, second = (vectors.index_select(-1, columns) for columns in self.pairs)
        return torch.cat([vectors, first - second], dim=-1)


def feature_width(spaces: Spaces, network: NetworkSettings) -> int:
    """Return how many numbers the networks read for one vector, differences included."""
    return spaces.vector_width + len(network.differences)


def features_objection(spaces: Spaces, network: NetworkSettings) -> str | None:
    """Explain why `network.differences` cannot be used with these spaces and settings, or return None."""
    if not network.differences:
        return None
    if not network.fitted or network.has_user_encoder:
        return "network.differences needs network.fitted=true, and one of Mentee's own encoders"
    if np.max(network.differences, initial=0) >= spaces.vector_width:
        return f"network.differences counts from 0, and the observation's vector has {spaces.vector_width} numbers"
    return None
