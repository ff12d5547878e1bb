"""Times one whole process, and samples the memory of everything that it starts."""

import contextlib
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

SAMPLE_SECONDS = 1.0
GRACE_SECONDS = 10.0
TIDY_SECONDS = 3.0
STDOUT = "stdout.txt"
STDERR = "stderr.txt"


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_bytes: int
    exit_status: int | None  # None when the cap ended the run.


def measure(command: Sequence[str], folder: Path, variables: Mapping[str, str], cap_seconds: float) -> Measurement:
    """Run `command` in `folder`, which also takes its output. Nothing that it was seen to start outlives the call."""
    family: set[psutil.Process] = set()
    peak_bytes = 0
    exit_status = None
    with (folder / STDOUT).open("w") as stdout, (folder / STDERR).open("w") as stderr:
        started = time.perf_counter()
        process = subprocess.Popen(
            command, cwd=folder, env=variables, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr
        )
    root = psutil.Process(process.pid)
    try:
        while exit_status is None and (remaining := started + cap_seconds - time.perf_counter()) > 0:
            try:
                exit_status = process.wait(min(SAMPLE_SECONDS, remaining))
            except subprocess.TimeoutExpired:
                family.update([root, *root.children(recursive=True)])
                peak_bytes = max(peak_bytes, sum(map(_proportional_bytes, family)))
        return Measurement(time.perf_counter() - started, peak_bytes, exit_status)
    finally:
        _end(process, family)


def _proportional_bytes(process: psutil.Process) -> int:
    """PSS splits shared pages among their users, so a sum over processes counts each page once."""
    try:
        return int(process.memory_full_info().pss) if process.is_running() else 0
    except psutil.Error:
        return 0


def _end(process: subprocess.Popen[bytes], family: set[psutil.Process]) -> None:
    process.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(GRACE_SECONDS)
    process.kill()
    process.wait()
    # Helpers such as PyTorch's shared-memory manager tidy up after the main process has gone.
    for member in psutil.wait_procs(family, timeout=TIDY_SECONDS)[1]:
        with contextlib.suppress(psutil.NoSuchProcess):
            member.kill()
