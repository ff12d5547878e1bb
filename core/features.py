"""Input features for vector observations, fitted to demonstrations."""

import numpy as np
import torch
from torch import Tensor, nn

from mentee.core.settings import NetworkSettings
from mentee.core.spaces import Spaces

# A few demonstrations leave many numbers nearly still. Divided by their own deviation, those would swamp the rest as
# soon as the agent moved them. The floor is lower only where the whole observation is on a smaller scale.
_LEAST_DEVIATION, _LEAST_SHARE_OF_LARGEST = 0.05, 0.25
_FINER_FOR_DIFFERENCES = 0.4
# Of the noise that imitation adds, in deviations. The numbers behind a difference get much more, so that the policy
# learns to act on the difference, which carries over to positions that no demonstration had.
_NOISE, _NOISE_BEHIND_DIFFERENCES = 0.1, 1.0


class Features(nn.Module):
    """The standardised vector, the differences of chosen pairs of its numbers, and its grids' cells as one-hots.

    The statistics are fitted once. Running ones would move a cloned policy's inputs from under it.
    """

    mean: Tensor
    scale: Tensor
    pairs: Tensor
    cells: Tensor
    codes: Tensor
    noise: Tensor  # the deviation, for each feature, of what imitation adds to it

    def __init__(self, spaces: Spaces, network: NetworkSettings) -> None:
        super().__init__()
        pairs = torch.tensor(network.differences, dtype=torch.long).view(-1, 2)
        cells, codes = torch.tensor(_one_hots(spaces, network), dtype=torch.long).view(-1, 2).T
        standardised = spaces.vector_width + len(pairs)
        noise = torch.full((standardised + len(cells),), _NOISE)
        noise[pairs.flatten()] = _NOISE_BEHIND_DIFFERENCES
        for name, tensor in {"pairs": pairs.T, "cells": cells, "codes": codes.float(), "noise": noise}.items():
            self.register_buffer(name, tensor.contiguous(), persistent=False)
        self.register_buffer("mean", torch.zeros(standardised))
        self.register_buffer("scale", torch.ones(standardised))

    def fit(self, vectors: Tensor) -> None:
        """`vectors` is [samples, width]."""
        deviation, mean = torch.std_mean(self._with_differences(vectors), dim=0, correction=0)
        least = min(_LEAST_DEVIATION, _LEAST_SHARE_OF_LARGEST * float(deviation.max())) or 1.0
        floors = torch.full_like(deviation, least)
        floors[vectors.shape[1] :] *= _FINER_FOR_DIFFERENCES
        if len(moving := deviation[deviation > 0]):
            # One that never moved, such as the goal of a single demonstration, is taken to be like the others.
            deviation = deviation.where(deviation > 0, moving.median())
        self.mean.copy_(mean)
        self.scale.copy_(1 / deviation.maximum(floors))
        # A grid's codes are not quantities. They stay only so that one that no demonstration showed is still seen.
        self.scale[self.cells] = 1 / (1 + self.codes.max()) ** 2 if len(self.cells) else 1

    def forward(self, vectors: Tensor) -> Tensor:
        standardised = (self._with_differences(vectors) - self.mean) * self.scale
        # The agent may go far beyond the demonstrations. Such values are squeezed, and stay distinct.
        near = standardised.clamp(-10, 10)
        features = near + (standardised - near).asinh()
        if not len(self.cells):
            return features
        one_hots = (vectors.index_select(-1, self.cells) == self.codes).to(features.dtype)
        return torch.cat([features, one_hots], dim=-1)

    def _with_differences(self, vectors: Tensor) -> Tensor:
        if not self.pairs.numel():
            return vectors
        first, second = (vectors.index_select(-1, columns) for columns in self.pairs)
        return torch.cat([vectors, first - second], dim=-1)


def feature_width(spaces: Spaces, network: NetworkSettings) -> int:
    """How many numbers the networks read for one vector."""
    return spaces.vector_width + len(network.differences) + len(_one_hots(spaces, network))


def features_objection(spaces: Spaces, network: NetworkSettings) -> str | None:
    if not network.differences and not network.codes:
        return None
    if not network.fitted or network.is_own:
        return "network.differences and network.codes need network.fitted=true, and one of Mentee's own encoders"
    if np.max(network.differences, initial=0) >= spaces.vector_width:
        return f"network.differences counts from 0, and the observation's vector has {spaces.vector_width} numbers"
    if network.codes and len(network.codes) != grid_columns(spaces).shape[1]:
        return "network.codes needs a list for each channel of an observation that is height × width × channels"
    return None


def grid_columns(spaces: Spaces) -> np.ndarray:
    """[cells, channels]: where the vector holds its first part that is shaped height × width × channels, if any."""
    for part, place in spaces.vector_layout():
        if len(part.shape) == 3:
            return np.arange(place.start, place.stop).reshape(-1, part.shape[-1])
    return np.empty((0, 0), np.int64)


def _one_hots(spaces: Spaces, network: NetworkSettings) -> list[tuple[int, int]]:
    """The column and the code that each one-hot feature tests for."""
    channels = zip(grid_columns(spaces).T.tolist(), network.codes, strict=False)
    return [(column, code) for columns, codes in channels for column in columns for code in codes]
