"""Queries the hardware (cores, GPUs and memory), and moves data to a device."""

import ctypes
import platform
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import torch
from torch import Tensor

CPU = torch.device("cpu")
# Parameters of glibc's mallopt.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
# For each version of cgroups: a container's limit, its use, and its statistics.
_CGROUP_FILES = [
    [Path("/sys/fs/cgroup", name) for name in ("memory.max", "memory.current", "memory.stat")],
    [Path("/sys/fs/cgroup/memory", f"memory.{name}") for name in ("limit_in_bytes", "usage_in_bytes", "stat")],
]


def usable_cores() -> int:
    """Count the cores that this process may use, given its affinity and any container's quota."""
    from loky import cpu_count

    return int(cpu_count())


def usable_gpus() -> int:
    return 0 if gpu_trouble() else torch.cuda.device_count()


def gpu_trouble() -> str | None:
    """Explain why PyTorch cannot use a GPU here, or return None if it can."""
    if not torch.backends.cuda.is_built():
        return "this build of PyTorch has no CUDA"
    if not torch.cuda.device_count() or not torch.cuda.is_available():
        return "PyTorch sees no GPU, or its driver is too old"
    major, minor = torch.cuda.get_device_capability()
    architectures = [name.removeprefix("sm_") for name in torch.cuda.get_arch_list()]
    built = [int(digits) for digits in architectures if digits.isdecimal()]
    if built and 10 * major + minor < min(built):
        return f"this build of PyTorch has no code for a GPU as old as the {torch.cuda.get_device_name()}"
    return None


def free_memory(device: torch.device = CPU) -> int:
    """Return the free bytes on a device. For the CPU it respects any container's limit."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    available = psutil.virtual_memory().available
    for limit, use, statistics in _CGROUP_FILES:
        # Without a limit, the file is missing or says "max".
        with suppress(OSError, ValueError):
            counts = dict(map(str.split, statistics.read_text().splitlines()))
            cached = int(counts.get("inactive_file", 0)) + int(counts.get("active_file", 0))
            available = min(available, int(limit.read_text()) - int(use.read_text()) + cached)
    return available


def keep_freed_memory() -> None:
    """Make glibc keep freed memory for reuse.

    By default it hands each update's tensors back to the kernel, and the next update faults them in again.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)  # the most that it takes
        libc.mallopt(_M_TRIM_THRESHOLD, 256 * 2**20)


def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def wait_for_device(device: torch.device) -> None:
    """Sleep until this thread's CUDA stream is done. `synchronize` would spin, on a core that an emulator could use."""
    if device.type == "cuda":
        done = torch.cuda.Event(blocking=True)
        done.record()
        done.synchronize()


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """Return an array as a tensor on the device. A copy to a GPU is asynchronous, and on a CPU memory may be shared."""
    # Arrays from Ray's object store are read-only, which tensors cannot be.
    tensor = torch.from_numpy(array if array.flags.writeable else array.copy())
    return tensor if device.type == "cpu" else tensor.pin_memory().to(device, non_blocking=True)
