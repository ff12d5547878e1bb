"""SBX: Stable-Baselines3's interface on JAX. JAX is imported late, since it reads its cores and options only once."""

import os
import sys
from pathlib import Path

from benchmarks.jobs import Job, cache_folder
from benchmarks.peers.progress import Progress, run_peer
from benchmarks.peers.recipes import RECIPES


def train(job: Job, seed: int, progress: Progress) -> None:
    recipe = RECIPES[job.name]
    if not recipe.threaded:
        # XLA has a thread for each core that it may use.
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    os.environ.update(
        JAX_PLATFORMS="cpu",
        JAX_CPU_ENABLE_ASYNC_DISPATCH="0",  # SBX waits for every result at once.
        JAX_COMPILATION_CACHE_DIR=str(cache_folder(Path(sys.prefix), job)),
        JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0",
    )
    import sbx

    from benchmarks.peers.baselines import learn

    if recipe.algorithm == "DQN":  # SBX counts this interval in steps of the whole vector of environments.
        recipe = recipe.changed(target_update_interval=recipe.settings["target_update_interval"] // recipe.envs)
    learn(getattr(sbx, recipe.algorithm), recipe, job, seed, progress)


if __name__ == "__main__":
    run_peer(train)
