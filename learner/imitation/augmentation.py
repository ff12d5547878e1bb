"""Data augmentation, which keeps a network from memorising a few episodes."""

import numpy as np
import torch
from torch import Tensor

from mentee.core.batches import Inputs
from mentee.core.spaces import Spaces
from mentee.core.system.devices import upload

# The largest shift as a share of an image's side: DrQ's 4 pixels in 84 (Kostrikov et al.).
_SHIFT_SHARE = 4 / 84


def shift_images(states: Inputs, spaces: Spaces, rng: np.random.Generator) -> Inputs:
    """Move each state's images by a few random pixels, repeating their edges. A stack's frames move together."""
    return states | {image.name: _shifted(states[image.name], rng) for image in spaces.images}


def _shifted(frames: Tensor, rng: np.random.Generator) -> Tensor:
    count, stack, height, width, channels = frames.shape
    rows = _shifted_indices(height, count, rng)
    columns = _shifted_indices(width, count, rng)
    pixels = upload((rows[:, :, None] * width + columns[:, None]).reshape(count, 1, -1, 1), frames.device)
    return torch.gather(frames.flatten(2, 3), 2, pixels.expand(-1, stack, -1, channels)).view(frames.shape)


def _shifted_indices(size: int, count: int, rng: np.random.Generator) -> np.ndarray:
    max_shift = round(size * _SHIFT_SHARE)
    shifts = rng.integers(-max_shift, max_shift + 1, (count, 1))
    return (np.arange(size) + shifts).clip(0, size - 1)
