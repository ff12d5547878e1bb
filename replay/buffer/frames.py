"""Ring buffers of single frames: tensors on the learner's device, or compressed if those would not fit."""

from typing import Protocol

import lz4.block
import numpy as np
import torch
from torch import Tensor

from mentee.core.batches import gather_frames
from mentee.core.errors import MenteeError
from mentee.core.spaces import Arrays
from mentee.core.system.devices import CPU, free_memory, upload

# The share of free memory that a buffer may take. The rest is for the store, the networks and the actors.
_USABLE_SHARE = 0.5
# A cautious estimate of lz4's compression ratio for one game screen.
_COMPRESSION = 4
# Python's header on a bytes object, its rounding, and the list's pointer to it.
_BLOCK_OVERHEAD = 56


class FrameRing(Protocol):
    """Fixed-size storage for the frames of one named observation array, addressed by row."""

    def write(self, rows: np.ndarray, frames: np.ndarray) -> None:
        """Store one frame in each of these rows."""

    def gather(self, rows: np.ndarray) -> Tensor:
        """Return the frames in these rows on the learner's device, as [*rows.shape, *frame shape]."""


def make_rings(
    size: int, examples: Arrays, other_bytes: int, device: torch.device, setting: str
) -> dict[str, FrameRing]:
    """Allocate a ring of `size` frames like each example, compressed only if plain tensors would not fit.

    `other_bytes` is the main memory that the rest of the buffer needs. Errors advise lowering `setting`.
    """
    spare = _USABLE_SHARE * free_memory()
    left = spare - other_bytes
    left_on_device = left if device == CPU else _USABLE_SHARE * free_memory(device)
    if left > 0 and size * sum(example.nbytes for example in examples.values()) < left_on_device:
        return {name: TensorRing(size, example, device) for name, example in examples.items()}
    needs = {name: size * _compressed_size(example) for name, example in examples.items()}
    needed = sum(needs.values())
    if needed > left:
        raise MenteeError(
            f"{setting} needs about {(needed + other_bytes) / 1e9:,.1f} GB on the learner, "
            f"where {spare / 1e9:,.1f} GB can be spared. Lower it."
        )
    return {
        name: CompressedRing(size, example, device, left * needs[name] / needed, setting)
        for name, example in examples.items()
    }


def _compressed_size(example: np.ndarray) -> int:
    return _BLOCK_OVERHEAD + example.nbytes // (_COMPRESSION if example.dtype == np.uint8 else 1)


class TensorRing:
    """A `FrameRing` that is one tensor on the learner's device."""

    def __init__(self, size: int, example: np.ndarray, device: torch.device) -> None:
        self._table = torch.empty((size, *example.shape), dtype=torch.from_numpy(example).dtype, device=device)

    def write(self, rows: np.ndarray, frames: np.ndarray) -> None:
        self._table.index_copy_(0, upload(rows, self._table.device), upload(frames, self._table.device))

    def gather(self, rows: np.ndarray) -> Tensor:
        return gather_frames(self._table, upload(rows, self._table.device))


class CompressedRing:
    """A `FrameRing` in main memory that compresses each frame with lz4, within a `budget` of bytes."""

    def __init__(self, size: int, example: np.ndarray, device: torch.device, budget: float, setting: str) -> None:
        self._blocks = [b""] * size
        self._example = example
        self._device = device
        self._bytes_left = budget - size * _BLOCK_OVERHEAD
        self._setting = setting

    def write(self, rows: np.ndarray, frames: np.ndarray) -> None:
        for row, frame in zip(rows.tolist(), frames, strict=True):
            block = lz4.block.compress(frame.tobytes())
            self._bytes_left -= len(block) - len(self._blocks[row])
            self._blocks[row] = block
        if self._bytes_left < 0:
            raise MenteeError(
                f"These observations compress too little for the learner's memory. Lower {self._setting}."
            )

    def gather(self, rows: np.ndarray) -> Tensor:
        distinct, positions = np.unique(rows, return_inverse=True)
        data = bytearray().join(lz4.block.decompress(self._blocks[row]) for row in distinct.tolist())
        frames = np.frombuffer(data, self._example.dtype).reshape(-1, *self._example.shape)
        return gather_frames(upload(frames, self._device), upload(positions.reshape(rows.shape), self._device))
