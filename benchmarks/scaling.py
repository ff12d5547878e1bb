"""How throughput grows with real Ray actors, and where one learner saturates: `python -m benchmarks.scaling`.

The actors share 128 stand-in environments that sleep for 10 ms a step, so many fit on few cores. One live run is scaled
from count to count. The intake limit is the steps that the learner takes in for each second that it is busy.
"""

import argparse
import os
import statistics
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks.offline import offline_ray_variables
from tests.support import stand_in
from tests.support.live_run import LiveRun

PAUSE = 0.01
COUNTS = [32, 16, 8, 4, 2, 1]
SLOTS, ROLLOUT = 128, 16  # IMPALA's default rollout
SECONDS = 8
SETTINGS = ["algo.name=impala", f"env.count={SLOTS}", f"algo.steps={ROLLOUT}", "actors.lag=1", "stop.steps=1e9"]


class Measurement(NamedTuple):
    rate: float  # steps a second
    busy: float  # the share of the learner's time
    cores: float  # that all the run's processes use


def measure(run, actors):
    first, cpu_before = run.next_row(lambda row: row["actors"] == actors), run.cpu_seconds()
    last, cpu_after = run.next_row(lambda row: row["seconds"] > first["seconds"] + SECONDS), run.cpu_seconds()
    rows = [row for row in run.rows() if first["steps"] < row["steps"] <= last["steps"]]
    seconds = last["seconds"] - first["seconds"]
    return Measurement(
        rate=(last["steps"] - first["steps"]) / seconds,
        busy=statistics.mean(row["time/update"] + row["time/transfer"] for row in rows),
        cores=(cpu_after - cpu_before) / seconds,
    )


def scale_through(folder, counts):
    with LiveRun.train(folder, *stand_in.recipe(pause=PAUSE), *SETTINGS, f"actors.count={counts[0]}") as run:
        run.next_row()
        for actors in counts:
            if actors != counts[0]:
                run.command("scale", actors).check_returncode()
            yield actors, measure(run, actors)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--most", type=int, choices=COUNTS, default=COUNTS[0], help="actors")
    most = parser.parse_args().most
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(offline_ray_variables(Path(scratch)))
        results = dict(scale_through(Path(scratch, "run"), COUNTS[COUNTS.index(most) :]))
    print("| Actors | Steps/s | Of linear (target 90%) | Of sleeping alone | Learner busy | Cores used |")
    print("|---" * 6 + "|")
    for actors, result in sorted(results.items()):
        shares = f"{result.rate / (actors * results[1].rate):.0%} | {result.rate * PAUSE / actors:.0%}"
        print(f"| {actors} | {result.rate:,.0f} | {shares} | {result.busy:.1%} | {result.cores:.2f} |")
    limit = results[most].rate / results[most].busy
    print(f"\nIMPALA's learner takes in at most {limit:,.0f} steps/s, in rollouts of {SLOTS * ROLLOUT // most} steps.")
    print(f"It saturates at about {limit / results[1].rate:,.0f} of these actors.")


if __name__ == "__main__":
    main()
