"""Times the whole `mentee train my-way-home` command, and evaluates the agent: `python -m benchmarks.main_job`."""

import argparse

from benchmarks.rates import timed_run

SEEDS = range(3)
EPISODES = 100


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--algorithms", nargs="+", default=["acktr", "ppo"])
    algorithms = parser.parse_args().algorithms
    print("| Algorithm | Seed | Whole command, s | Frames | Reached the goal, of 100 |\n|---|---|---|---|---|")
    for name in algorithms:
        for seed in SEEDS:
            run = timed_run(f"my-way-home algo.name={name} seed={seed}", EPISODES)
            successes = sum(score > 0 for score in run.scores)
            print(f"| {name} | {seed} | {run.wall_seconds:.0f} | {run.summary['frames']:,} | {successes} |", flush=True)


if __name__ == "__main__":
    main()
