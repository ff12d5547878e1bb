"""What the hardware can do, and how data reaches it."""

import ctypes
import platform
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import torch
from torch import Tensor

CPU = torch.device("cpu")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
# For each version of cgroups: a container's limit, its use, and its statistics.
_CGROUP_FILES = [
    [Path("/sys/fs/cgroup", name) for name in ("memory.max", "memory.current", "memory.stat")],
    [Path("/sys/fs/cgroup/memory", f"memory.{name}") for name in ("limit_in_bytes", "usage_in_bytes", "stat")],
]


def usable_cores() -> int:
    """Within this process's affinity, and any container's quota."""
    from loky import cpu_count

    return int(cpu_count())


def usable_gpus() -> int:
    return 0 if gpu_trouble() else torch.cuda.device_count()


def gpu_trouble() -> str | None:
    """Why this PyTorch cannot compute on a GPU here, if it cannot."""
    if not torch.backends.cuda.is_built():
        return "this build of PyTorch has no CUDA"
    if not torch.cuda.device_count() or not torch.cuda.is_available():
        return "PyTorch sees no GPU, or its driver is too old"
    major, minor = torch.cuda.get_device_capability()
    built = [int(digits) for name in torch.cuda.get_arch_list() if (digits := name.removeprefix("sm_")).isdecimal()]
    if built and 10 * major + minor < min(built):
        return f"this build of PyTorch has no code for a GPU as old as the {torch.cuda.get_device_name()}"
    return None


def free_memory(device: torch.device = CPU) -> int:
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
