"""What the hardware can do, and how data reaches it."""

import ctypes
import os
import platform
from pathlib import Path

import numpy as np
import psutil
import torch
from torch import Tensor

CPU = torch.device("cpu")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def free_memory(device: torch.device = CPU) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    container_limit = Path("/sys/fs/cgroup/memory.max")
    limit = container_limit.read_text().strip() if container_limit.exists() else "max"
    available = psutil.virtual_memory().available
    return available if limit == "max" else min(available, int(limit))


def keep_freed_memory() -> None:
    """By default glibc hands each update's tensors back to the kernel, and the next update faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)  # the most that it takes
        libc.mallopt(_M_TRIM_THRESHOLD, 256 * 2**20)


def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def finish_work(device: torch.device) -> None:
    """Wait for this thread's stream asleep. `synchronize` would spin, on a core that an emulator could use."""
    if device.type == "cuda":
        done = torch.cuda.Event(blocking=True)
        done.record()
        done.synchronize()


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    # Arrays from Ray's object store are read-only, which tensors cannot be.
    tensor = torch.from_numpy(array if array.flags.writeable else array.copy())
    return tensor if device.type == "cpu" else tensor.pin_memory().to(device, non_blocking=True)
