"""Times the whole `mentee train my-way-home` command, and evaluates the agent: `python -m benchmarks.main_job`."""

from benchmarks.rates import timed_run

SEEDS = range(3)
EPISODES = 100


def main() -> None:
    print("| Algorithm | Seed | Whole command, s | Frames | Reached the goal, of 100 |\n|---|---|---|---|---|")
    for name in ("acktr", "ppo"):
        for seed in SEEDS:
            run = timed_run(f"my-way-home algo.name={name} seed={seed}", EPISODES)
            successes = sum(score > 0 for score in run.scores)
            print(f"| {name} | {seed} | {run.wall_seconds:.0f} | {run.summary['frames']:,} | {successes} |", flush=True)


if __name__ == "__main__":
    main()
