"""Rings of single frames: as tensors on the learner's device, or compressed where those would not fit."""

from typing import Protocol

import lz4.block
import numpy as np
import torch
from torch import Tensor

from mentee.core.batches import gather_frames
from mentee.core.errors import MenteeError
from mentee.core.spaces import Arrays
from mentee.core.system.devices import CPU, free_memory, upload

# Of free memory: the rest is for the store, the networks and the actors.
_USABLE_SHARE = 0.5
# A cautious figure for one game screen under lz4.
_COMPRESSION = 4
# Python's header on a bytes object, its rounding, and the list's pointer to it.
_BLOCK_OVERHEAD = 56


class FrameRing(Protocol):
    def write(self, rows: np.ndarray, frames: np.ndarray) -> None: ...

    def gather(self, rows: np.ndarray) -> Tensor: ...


def make_rings(
    size: int, examples: Arrays, other_bytes: int, device: torch.device, setting: str
) -> dict[str, FrameRing]:
    """Room for `size` frames like each example, beside `other_bytes` of main memory. `setting` governs both."""
    spare = _USABLE_SHARE * free_memory()
    left = spare - other_bytes
    left_on_device = left if device == CPU else _USABLE_SHARE * free_memory(device)
    if left > 0 and size * sum(example.nbytes for example in examples.values()) < left_on_device:
        return {name: TensorRing(size, example, device) for name, example in examples.items()}
    needs = {name: size * _compressed_size(example) for name, example in examples.items()}
    if (needed := sum(needs.values())) > left:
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
    def __init__(self, size: int, example: np.ndarray, device: torch.device) -> None:
        self._table = torch.empty((size, *example.shape), dtype=torch.from_numpy(example).dtype, device=device)

    def write(self, rows: np.ndarray, frames: np.ndarray) -> None:
        self._table.index_copy_(0, upload(rows, self._table.device), upload(frames, self._table.device))

    def gather(self, rows: np.ndarray) -> Tensor:
        return gather_frames(self._table, upload(rows, self._table.device))


class CompressedRing:
    def __init__(self, size: int, example: np.ndarray, device: torch.device, budget: float, setting: str) -> None:
        self._blocks = [b""] * size
        self._example, self._device = example, device
        self._bytes_left, self._setting = budget - size * _BLOCK_OVERHEAD, setting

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
