"""Train for half an hour with a random fault every minute, then SIGKILL the driver: `python -m benchmarks.soak`."""

import argparse
import os
import random
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

from benchmarks import stand_in
from benchmarks.live_run import ACTOR, LEARNER, REDIS, REPLAY, LiveRun
from benchmarks.offline import offline_ray_variables

ACTORS, LAG = 2, 2
SETTINGS = [
    *stand_in.OFF_POLICY,
    *(f"actors.count={ACTORS}", f"actors.lag={LAG}", "actors.timeout=10"),
    *("replay.capacity=20000", "checkpoint.seconds=20", "stop.steps=1e9"),
]


def faults(run, orders):
    def scale_up_and_back():
        for actors in (2 * ACTORS, ACTORS):
            run.command("scale", actors).check_returncode()

    return {
        "actor killed": lambda: run.kill_one(ACTOR),
        "learner killed": lambda: run.kill_one(LEARNER),
        "Redis killed": lambda: run.kill_one(REDIS),
        "replay actor killed": lambda: run.kill_one(REPLAY),
        "environment hangs": (orders / "step.sleep").touch,
        "environment crashes": (orders / "reset.crash").touch,
        "environment raises": (orders / "step.raise").touch,
        "scaled up and back": scale_up_and_back,
    }


def soak(scratch, minutes, seed):
    (orders := scratch / "orders").mkdir()
    demonstrations = f"expert.demos={stand_in.write_demonstrations(scratch / 'expert.npz')}"
    recipe = stand_in.recipe(orders=orders, pause=0.01, continuous=True)
    with LiveRun.train(scratch / "soak", *recipe, *SETTINGS, demonstrations) as run:
        run.next_row()
        choices, rng, suffered, samples = faults(run, orders), random.Random(seed), Counter(), []
        started = time.monotonic()
        print(
            "| Minute | Fault | Steps | Score | Restarts | Memory, MB | Driver's, MB |\n|---|---|---|---|---|---|---|"
        )
        for minute in range(1, minutes + 1):
            suffered[fault := rng.choice(list(choices))] += 1
            choices[fault]()
            time.sleep(max(0, started + 60 * minute - time.monotonic()))
            row = run.next_row(lambda row: row["actors"] == ACTORS)
            samples.append((run.memory(), psutil.Process(run.driver.pid).memory_info().rss / 1e6))
            figures = f"{row['steps']:,} | {row['score']:.2f} | {row['restarts']} | {samples[-1][0]:,.0f}"
            print(f"| {minute} | {fault} | {figures} | {samples[-1][1]:,.0f} |", flush=True)
        spilled, shared_memory = run.has_spilled(), run.shared_memory()
        run.driver.kill()
        leftovers = [*run.leftovers(), *(path for path in shared_memory if path.exists())]
        print(f"\nFaults: {', '.join(f'{fault} {times}' for fault, times in suffered.most_common())}.")
        for name, column in zip(("All processes", "The driver"), zip(*samples, strict=True), strict=True):
            third = max(1, minutes // 3)
            first, last = statistics.median(column[:third]), statistics.median(column[-third:])
            print(f"{name}: a median of {first:,.0f} MB in the first third, and {last:,.0f} MB in the last.")
        print(f"Greatest policy lag: {max(row['lag'] for row in run.rows())}, against a bound of {LAG}.")
        print(f"Objects spilled: {'some' if spilled else 'none'}.")
        print(f"Left after the driver's SIGKILL: {leftovers or 'nothing'}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(offline_ray_variables(Path(scratch)))
        soak(Path(scratch), options.minutes, options.seed)


if __name__ == "__main__":
    main()
