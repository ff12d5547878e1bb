"""Rings of single frames: as tensors on the learner's device, or compressed where those would not fit."""

from typing import Protocol

import lz4.block
import numpy as np
import torch
from torch import Tensor

from mentee.core.batches import gather_frames
from mentee.core.devices import free_memory, upload
from mentee.core.errors import MenteeError

# Of free memory: the rest is for the store, the networks and the actors.
_USABLE_SHARE = 0.5
# A cautious figure for one game screen under lz4.
_COMPRESSION = 4


class FrameRing(Protocol):
    def write(self, rows: np.ndarray, frames: np.ndarray) -> None: ...

    def gather(self, rows: np.ndarray) -> Tensor: ...


def make_ring(size: int, example: np.ndarray, device: torch.device, setting: str) -> FrameRing:
    """Room for `size` frames like `example`. `setting` is what a user would lower to need less."""
    needed = size * example.nbytes
    if needed < _USABLE_SHARE * free_memory(device):
        return TensorRing(size, example, device)
    if example.dtype == np.uint8:
        needed //= _COMPRESSION
    if needed < (usable := _USABLE_SHARE * free_memory()):
        return CompressedRing(size, example, device)
    raise MenteeError(
        f"{setting} needs about {needed / 1e9:,.1f} GB on the learner, where {usable / 1e9:,.1f} GB can be spared. "
        "Lower it."
    )


class TensorRing:
    def __init__(self, size: int, example: np.ndarray, device: torch.device) -> None:
        self._table = torch.empty((size, *example.shape), dtype=torch.from_numpy(example).dtype, device=device)

    def write(self, rows: np.ndarray, frames: np.ndarray) -> None:
        self._table.index_copy_(0, upload(rows, self._table.device), upload(frames, self._table.device))

    def gather(self, rows: np.ndarray) -> Tensor:
        return gather_frames(self._table, upload(rows, self._table.device))


class CompressedRing:
    def __init__(self, size: int, example: np.ndarray, device: torch.device) -> None:
        self._blocks = [b""] * size
        self._example, self._device = example, device

    def write(self, rows: np.ndarray, frames: np.ndarray) -> None:
        for row, frame in zip(rows.tolist(), frames, strict=True):
            self._blocks[row] = lz4.block.compress(frame.tobytes())

    def gather(self, rows: np.ndarray) -> Tensor:
        distinct, positions = np.unique(rows, return_inverse=True)
        data = bytearray().join(lz4.block.decompress(self._blocks[row]) for row in distinct.tolist())
        frames = np.frombuffer(data, self._example.dtype).reshape(-1, *self._example.shape)
        return gather_frames(upload(frames, self._device), upload(positions.reshape(rows.shape), self._device))
