"""What K-FAC and the expert term cost on Pong, through `mentee train`: `python -m benchmarks.overheads`.

The variants take turns, and each figure is the median of its runs.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from benchmarks.operations import write_pong_frames
from benchmarks.rates import steady_rate, timed_run

ENVIRONMENTS, ROLLOUT, EXPERT_BATCH = 32, 20, 256
BATCH = ENVIRONMENTS * ROLLOUT
# ACKTR decomposes its factors every 50 updates, after 10 plain ones. The timed stretch holds one such period.
WARM_UP, STOP = 56 * BATCH, 110 * BATCH
COMMON = f"pong actors.count=0 env.count={ENVIRONMENTS} algo.steps={ROLLOUT}"


def rate_and_update_seconds(settings: str, warm_up: int, stop: int) -> tuple[float, float]:
    """Steps a second, and the learner's seconds for each batch."""
    rows = timed_run(f"{COMMON} {settings} stop.steps={stop}").rows
    later = [row for row in rows if row["steps"] > warm_up]
    update = statistics.median(BATCH * row["time/update"] / row["steps_per_second"] for row in later)
    return steady_rate(rows, "steps", warm_up), update


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=3)
    runs = parser.parse_args().runs
    with tempfile.TemporaryDirectory() as scratch:
        demos = write_pong_frames(Path(scratch, "demos.npz"), 2000)
        short = 4 * BATCH, 28 * BATCH
        expert_term = f"expert.demos={demos} expert.batch={EXPERT_BATCH} expert.release=false"
        variants = {
            "A2C": ("algo.name=a2c", *short),
            "A2C with demonstrations": (f"algo.name=a2c {expert_term}", *short),
            "ACKTR": ("algo.name=acktr", WARM_UP, STOP),
        }
        turns = [{name: rate_and_update_seconds(*variant) for name, variant in variants.items()} for _ in range(runs)]
    rate, update = ({name: statistics.median(turn[name][at] for turn in turns) for name in variants} for at in (0, 1))
    print("| Variant | Steps/s | Of A2C's | Update, ms | Of A2C's |\n|---|---|---|---|---|")
    for name in variants:
        speed, cost = rate[name] / rate["A2C"], update[name] / update["A2C"]
        print(f"| {name} | {rate[name]:,.0f} | {speed:.0%} | {1000 * update[name]:.0f} | {cost:.0%} |")
    print(f"\nWith demonstrations an update has {1 + EXPERT_BATCH / BATCH:.0%} of the samples.")


if __name__ == "__main__":
    main()
