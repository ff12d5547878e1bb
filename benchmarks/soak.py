"""Train for half an hour with a random fault every minute, then SIGKILL the driver: `python -m benchmarks.soak`."""

import argparse
import os
import random
import signal
import statistics
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.offline import offline_ray_variables
from tests.support import stand_in
from tests.support.live_run import ACTOR, LEARNER, REPLAY, LiveRun, OwnRedis

ACTORS, LAG = 2, 2
FLAT = 1.1  # the most that memory may grow by, as a factor
SCALING = "scaled up and back"
SETTINGS = [
    *stand_in.OFF_POLICY,
    *(f"actors.count={ACTORS}", f"actors.lag={LAG}", "actors.timeout=10", "actors.wait=600"),
    *("replay.capacity=20000", "checkpoint.seconds=20", "stop.steps=1e9"),
]


def faults(run, orders, server):
    def restart_from_a_snapshot():
        server.take_snapshot()
        time.sleep(10)
        server.restart()

    def freeze_redis():
        server.process.send_signal(signal.SIGSTOP)
        time.sleep(20)
        server.process.send_signal(signal.SIGCONT)

    def scale_up_and_back():
        for actors in (2 * ACTORS, ACTORS):
            run.command("scale", actors).check_returncode()

    return {
        "actor killed": lambda: run.kill_one(ACTOR),
        "learner killed": lambda: run.kill_one(LEARNER),
        "actor frozen": lambda: run.freeze_one(ACTOR),
        "learner frozen": lambda: run.freeze_one(LEARNER),
        "Redis frozen": freeze_redis,
        "Redis restarted from an old snapshot": restart_from_a_snapshot,
        "replay actor killed": lambda: run.kill_one(REPLAY),
        "replay actor frozen": lambda: run.freeze_one(REPLAY),
        "environment hangs": (orders / "step.sleep").touch,
        "environment crashes": (orders / "reset.crash").touch,
        "environment raises": (orders / "step.raise").touch,
        SCALING: scale_up_and_back,
    }


def shuffled_rounds(names, rng):
    """Every fault comes once before any comes again."""
    while True:
        yield from rng.sample(names, len(names))


def is_flat(name, megabytes):
    third = max(1, len(megabytes) // 3)
    first, last = statistics.median(megabytes[:third]), statistics.median(megabytes[-third:])
    print(f"{name}: a median of {first:,.0f} MB in the first third, and {last:,.0f} MB in the last.")
    return last <= FLAT * first


def soak(scratch, minutes, seed):
    """Whether the run passed."""
    (orders := scratch / "orders").mkdir()
    demonstrations = f"expert.demos={stand_in.write_demonstrations(scratch / 'expert.npz')}"
    recipe = stand_in.recipe(orders=orders, pause=0.01, continuous=True)
    with (
        OwnRedis(scratch) as server,
        LiveRun.train(scratch / "soak", *recipe, *SETTINGS, demonstrations, f"replay.url={server.url}") as run,
    ):
        run.next_row()
        choices, totals, drivers = faults(run, orders, server), [], []
        schedule, started = shuffled_rounds(list(choices), random.Random(seed)), time.monotonic()
        print("| Minute | Fault | Steps | Score | Restarts | Memory, MB | Driver's, MB |\n" + "|---" * 7 + "|")
        # On a busy machine, a fault that takes over a minute to mend holds up the next.
        while time.monotonic() < started + 60 * minutes:
            fault = next(schedule)
            restarts = run.rows()[-1]["restarts"] + (fault != SCALING)
            choices[fault]()
            run.next_row(lambda row, restarts=restarts: row["restarts"] >= restarts)
            time.sleep(max(0, started + 60 * (len(totals) + 1) - time.monotonic()))
            row = run.next_row(lambda row: row["actors"] == ACTORS)
            totals.append(run.memory())
            drivers.append(psutil.Process(run.driver.pid).memory_info().rss / 1e6)
            figures = f"{row['steps']:,} | {row['score']:.2f} | {row['restarts']} | {totals[-1]:,.0f}"
            print(f"| {(time.monotonic() - started) / 60:.0f} | {fault} | {figures} | {drivers[-1]:,.0f} |", flush=True)
        spilled, shared_memory = run.has_spilled(), run.shared_memory()
        run.driver.kill()
        leftovers = [*run.leftovers(), *(path for path in shared_memory if path.exists())]
        lag = max(row["lag"] for row in run.rows())
    print(f"\nGreatest policy lag: {lag}, against a bound of {LAG}.")
    print(f"Objects spilled: {'some' if spilled else 'none'}.")
    print(f"Left after the driver's SIGKILL: {leftovers or 'nothing'}.")
    flat = is_flat("All processes", totals) & is_flat("The driver", drivers)
    return flat and lag <= LAG and not spilled and not leftovers and row["score"] >= stand_in.TARGET


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(offline_ray_variables(Path(scratch)))
        if not soak(Path(scratch), options.minutes, options.seed):
            sys.exit("The soak failed.")


if __name__ == "__main__":
    main()
