"""Times one whole process, and samples the memory of everything that it starts."""

import contextlib
import ctypes
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

SAMPLE_SECONDS = 1.0
SAMPLING_SHARE = 0.005  # Of one core. Reading PSS walks every page, so a large family is sampled less often.
PR_SET_CHILD_SUBREAPER = 36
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
    """Run `command` in `folder`, which also takes its output. Nothing that it starts outlives the call."""
    # Orphans become this process's children, so that none is missed and left to slow the next run.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    peak_bytes, pause = 0, SAMPLE_SECONDS
    with (folder / STDOUT).open("w") as stdout, (folder / STDERR).open("w") as stderr:
        started = time.perf_counter()
        process = subprocess.Popen(
            command, cwd=folder, env=variables, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr
        )
    waiter = threading.Thread(target=process.wait)  # `Popen.wait` with a timeout polls, and would be up to 50 ms late.
    waiter.start()
    try:
        while (remaining := started + cap_seconds - time.perf_counter()) > 0:
            waiter.join(min(pause, remaining))
            if not waiter.is_alive():
                break
            before = time.process_time()
            peak_bytes = max(peak_bytes, sum(map(_proportional_bytes, _family())))
            pause = max(SAMPLE_SECONDS, (time.process_time() - before) / SAMPLING_SHARE)
        return Measurement(time.perf_counter() - started, peak_bytes, process.poll())
    finally:
        _end(process)


def _family() -> list[psutil.Process]:
    return psutil.Process().children(recursive=True)


def _proportional_bytes(process: psutil.Process) -> int:
    """PSS splits shared pages among their users, so a sum over processes counts each page once."""
    try:
        return int(process.memory_full_info().pss)
    except psutil.Error:
        return 0


def _end(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(GRACE_SECONDS)
    process.kill()
    process.wait()
    # Helpers such as PyTorch's shared-memory manager tidy up after the main process has gone.
    for member in psutil.wait_procs(_family(), timeout=TIDY_SECONDS)[1]:
        with contextlib.suppress(psutil.NoSuchProcess):
            member.kill()
