"""Run Mentee and its peers in turn on the same cores, and report how they compare.

Every contestant has its first seed of every job before any has a second, so a run that is cut short is still a whole
comparison. Give the same --output again to continue it. Needs Linux; `taskset` chooses the cores.
"""

import argparse
import itertools
import math
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.comparison.contestants import CONTESTANTS, Contestant, Mentee, Peer
from benchmarks.comparison.plots import draw
from benchmarks.comparison.report import markdown
from benchmarks.comparison.results import Results
from benchmarks.comparison.standings import fastest_peer, ratio, standings
from benchmarks.comparison.trial import run_trial
from benchmarks.jobs import JOBS, ROOT, Job, RateJob, ScoreJob

WARMING_SEED = 100


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compare", description=__doc__)
    add = parser.add_argument
    add("--jobs", nargs="+", choices=JOBS, default=list(JOBS), help="default: all")
    add("--contestants", nargs="+", choices=CONTESTANTS, default=list(CONTESTANTS), help="default: all")
    add("--seeds", type=int, default=5, help="runs of each time to a score (default: %(default)s)")
    add("--rate-seeds", type=int, default=3, help="runs of each rate (default: %(default)s)")
    add("--other-seeds", type=int, default=math.inf, help="at most this many runs of a job for all but `mentee`")
    add("--cap", type=float, default=150, help="seconds that one run may take (default: %(default)s)")
    add(
        "--drop-slower",
        type=float,
        default=3,
        metavar="TIMES",
        help="stop repeating a peer that is capped, or this much slower than the fastest peer (default: %(default)s)",
    )
    add("--minutes", type=float, default=math.inf, help="start no run after this long")
    add(
        "--output",
        type=Path,
        default=ROOT / "runs" / time.strftime("bench-%Y%m%d-%H%M%S"),
        help="folder for results.json, results.md, results.png and the runs' logs (default: a new one under runs/)",
    )
    add("--report-only", action="store_true", help="run nothing, and redraw the report from results.json in --output")
    return parser.parse_args()


def is_due(contestant: Contestant, job: Job, seed: int, results: Results, options: argparse.Namespace) -> bool:
    seeds = options.rate_seeds if isinstance(job, RateJob) else options.seeds
    if job.name not in contestant.job_names or seed >= seeds:
        return False
    if any(run.seed == seed and run.outcome != "failed" for run in results.of(job.name, contestant.name)):
        return False
    if contestant.name != "mentee" and seed >= options.other_seeds:
        return False
    if isinstance(contestant, Mentee) or seed == 0:
        return True
    table = standings(results, job)
    standing = next(standing for standing in table if standing.contestant == contestant)
    times = ratio(standing, fastest_peer(table))
    return standing.median is not None and (times is None or times * options.drop_slower >= 1)


def write_demonstrations(job: Job) -> None:
    if isinstance(job, ScoreJob) and job.demos and not job.demos.exists():
        job.demos.parent.mkdir(exist_ok=True)
        generate = ["demos", "generate", job.env_id, str(job.demos), "--episodes", "10"]
        subprocess.run([sys.executable, "-m", "mentee", *generate], check=True, stdout=sys.stderr)


def compete(results: Results, options: argparse.Namespace) -> None:
    jobs = [JOBS[name] for name in options.jobs]
    contestants = [CONTESTANTS[name] for name in options.contestants]
    for contestant in contestants:
        if isinstance(contestant, Peer):
            contestant.install()
    for job in jobs:
        write_demonstrations(job)
    deadline = time.monotonic() + 60 * options.minutes
    for seed, job, contestant in itertools.product(range(max(options.seeds, options.rate_seeds)), jobs, contestants):
        if time.monotonic() < deadline and is_due(contestant, job, seed, results, options):
            if isinstance(contestant, Peer) and contestant.is_cold(job):
                print(f"{job.name}, {contestant.name}: an untimed run, to fill its cache", file=sys.stderr)
                run_trial(contestant, job, WARMING_SEED, options.cap, options.output.resolve())
            run = run_trial(contestant, job, seed, options.cap, options.output.resolve())
            results.add(run)
            figure = run.outcome if run.figure is None else f"{run.figure:.1f} {job.unit}"
            print(f"{job.name}, {contestant.name}, seed {seed}: {figure}", file=sys.stderr)


def main() -> int:
    options = parse_options()
    results = Results(options.output / "results.json")
    interrupted = False
    if not options.report_only:
        try:
            compete(results, options)
        except KeyboardInterrupt:
            interrupted = True
    if not results.runs:
        print(f"No results in {options.output}", file=sys.stderr)
        return 1
    report = markdown(results)
    (options.output / "results.md").write_text(report)
    draw(results, options.output / "results.png")
    print(f"{report}\nSaved in {options.output}")
    return int(interrupted or any(run.outcome == "failed" for run in results.runs))


if __name__ == "__main__":
    sys.exit(main())
