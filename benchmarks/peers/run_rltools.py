"""RLtools' SAC through its Python interface, which compiles a whole training loop around a Gymnasium environment."""

import ctypes.util
import itertools
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from benchmarks.jobs import Job, SacJob, cache_folder
from benchmarks.peers.environments import make_env
from benchmarks.peers.progress import CORES, Progress, run_peer

STEP_LIMIT = 1_000_000
STEPS_BETWEEN_CHECKS = 50
# The faster of a small search. The held-out task keeps the library's defaults.
TUNED = {"pendulum": {"OPTIMIZER_ALPHA": 5e-3, "GAMMA": 0.98, "ALPHA": 0.2, "CRITIC_POLYAK": 0.98}}


def choose_blas(threads: int) -> None:
    """Prefer the system's OpenBLAS to the MKL that was installed with RLtools, which is slower on AMD's CPUs."""
    os.environ["MKL_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = str(threads)
    cpu = Path("/proc/cpuinfo").read_text()
    if "GenuineIntel" not in cpu and ctypes.util.find_library("openblas"):
        os.environ["RL_TOOLS_DISABLE_MKL"] = "1"
        if "avx512vl" in cpu:  # On a CPU that is newer than itself, OpenBLAS settles for its AVX2 kernels.
            os.environ["OPENBLAS_CORETYPE"] = "SkylakeX"


def settings_for(job: Job) -> dict[str, Any]:
    if not isinstance(job, SacJob):
        return TUNED.get(job.name, {})
    widths = {"ACTOR_HIDDEN_DIM": job.width, "CRITIC_HIDDEN_DIM": job.width}
    return widths | {"ACTOR_BATCH_SIZE": job.batch, "CRITIC_BATCH_SIZE": job.batch}


def train(job: Job, seed: int, progress: Progress) -> None:
    choose_blas(threads=CORES if isinstance(job, SacJob) and job.width > 64 else 1)
    cache = cache_folder(Path(sys.prefix), job)
    cache.mkdir(parents=True, exist_ok=True)
    tempfile.tempdir = str(cache)  # RLtools builds in the temporary folder that it finds on import.
    import rltools

    env_seeds = itertools.count(1000 * seed)

    def create_env() -> gym.Env:
        env = gym.wrappers.RescaleAction(make_env(job, progress.score_log), np.float32(-1), np.float32(1))
        env.reset(seed=next(env_seeds))
        return env

    module = rltools.SAC(
        create_env, enable_evaluation=False, force_blas=True, STEP_LIMIT=STEP_LIMIT, **settings_for(job)
    )
    loop = module.State(seed)
    # Each step makes one update, once the buffer holds a batch.
    idle_steps = job.batch if isinstance(job, SacJob) else 0
    for steps in range(STEPS_BETWEEN_CHECKS, STEP_LIMIT, STEPS_BETWEEN_CHECKS):
        for _ in range(STEPS_BETWEEN_CHECKS):
            loop.step()
        progress.record(steps, max(0, steps - idle_steps))
        if progress.finished():
            return


if __name__ == "__main__":
    run_peer(train)
