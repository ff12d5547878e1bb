"""Fits the learner's threads to the cores that other programs leave free.

PyTorch's threads wait for each other after every operator. One that shares its core stalls them all, and the learner
then runs many times slower than it would with a thread less.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter, process_time

import psutil
import torch

# The kernel counts idle time in ticks of 10 ms, so a shorter window would be mostly rounding.
_WINDOW_SECONDS = 0.5
# A core counts as free while other programs use less of it than this.
_TOLERATED_LOAD = 0.55


class ThreadGovernor:
    """Watches how much of the machine is free during updates, and uses that many threads, up to `most`."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._cores = psutil.Process().cpu_affinity() if hasattr(psutil.Process, "cpu_affinity") else None
        self._seconds = 0.0
        self._free_seconds = 0.0
        self._free_before: float = most  # cores, in the previous window

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Wrap an update. The run's own actors are at rest meanwhile, or have been left cores of their own."""
        if self._most == 1:
            yield
            return
        started = perf_counter()
        free_at_start = self._free_so_far()
        yield
        self._free_seconds += self._free_so_far() - free_at_start
        self._seconds += perf_counter() - started
        if self._seconds >= _WINDOW_SECONDS:
            self.observe(self._free_seconds / self._seconds)
            self._seconds = self._free_seconds = 0

    def observe(self, free_cores: float) -> None:
        """Take one window's measurement. A thread is given up only after two busy windows in a row."""
        threads = math.floor(max(free_cores, self._free_before) + _TOLERATED_LOAD)
        self._free_before = free_cores
        torch.set_num_threads(min(max(threads, 1), self._most))

    def _free_so_far(self) -> float:
        """Return the core-seconds that have been idle, or used by this process."""
        times = psutil.cpu_times(percpu=True)
        usable = times if self._cores is None else [times[core] for core in self._cores if core < len(times)]
        return process_time() + sum(core.idle + getattr(core, "iowait", 0) for core in usable)
