"""Runs the suite of tasks with demonstrations, and writes the manual's tables and curves.

Outcomes are kept under runs/bench-demos, so that a second call runs only what is missing.
"""

import argparse
import multiprocessing
from fnmatch import fnmatch
from itertools import product

from benchmarks.demos.tables import write_manual
from benchmarks.demos.tasks import TASKS
from benchmarks.demos.trials import ABLATED, VARIANTS, Trial, read_outcomes, run_trial
from mentee.core.system.devices import usable_cores


def wanted(trial: Trial) -> bool:
    if trial.variant in ("alone", "cloning"):
        # These two groups have the same tasks as others, which give the runs without demonstrations.
        return trial.variant == "cloning" or trial.group not in ("one-demo", "sloppy")
    return trial.variant == "default" or (trial.group, trial.name) in ABLATED[trial.variant]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tasks", nargs="*", default=["*"], help="such as 'fetch/*' or meta-world/soccer")
    parser.add_argument("--variants", nargs="*", default=list(VARIANTS), choices=list(VARIANTS))
    parser.add_argument("--seeds", nargs="*", type=int, default=[0, 1, 2])
    parser.add_argument("--processes", type=int, default=usable_cores())
    options = parser.parse_args()
    tasks = [task for task in TASKS if any(fnmatch(f"{task.group}/{task.name}", name) for name in options.tasks)]
    combinations = product(options.seeds, options.variants, tasks)
    done = read_outcomes()
    trials = [Trial(task.group, task.name, variant, seed) for seed, variant, task in combinations]
    trials = [trial for trial in trials if wanted(trial) and trial not in done]
    for trial in trials:  # here, since trials that share a teacher would race to make it
        trial.task.demonstrations(trial.seed)
    with multiprocessing.get_context("spawn").Pool(options.processes) as pool:
        for number, _ in enumerate(pool.imap_unordered(run_trial, trials), 1):
            print(f"{number} of {len(trials)} runs are done.", flush=True)
    write_manual(read_outcomes().values())


if __name__ == "__main__":
    main()
