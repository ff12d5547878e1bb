"""Trains the manual's tables of results, one run for each core, and prints them.

Each run goes to its budget of steps, or until its training score passes a mark above the target. Its last policy is
then evaluated on episodes that it has not seen. Figures are medians over the seeds.
"""

import argparse
import re
import statistics
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from benchmarks.learning_runs import Outcome, Trial, run_trials
from mentee.core.system.devices import usable_cores

ON_POLICY = ["a2c", "acktr", "trpo", "ppo", "ppo algo.variant=kl", "impala"]
OFF_POLICY = ["sac", "sac algo.variant=original", "dqn", "pcl", "pcl algo.variant=unified", "trust-pcl"]


class Row(NamedTuple):
    recipe: str
    settings: str
    stop: str = ""
    reference: str = ""  # score (steps), from rl-baselines3-zoo, or rl-baselines-zoo for ACKTR
    failing_score: float | None = None  # if given, the figure is the share of episodes that score more


def rows(recipe: str, algorithms: list[str], stop: str, **references: str) -> list[Row]:
    return [Row(recipe, f"algo.name={name}", stop, references.get(name, "")) for name in algorithms]


_CARTPOLE = {"a2c": "500 (500k)", "acktr": "488 (1M)", "trpo": "500 (100k)", "ppo": "500 (100k)"}
_ACROBOT = {"a2c": "-83 (500k)", "acktr": "-91 (500k)", "trpo": "-83 (100k)", "ppo": "-74 (1M)"}
_PENDULUM = {"acktr": "-214 (2M)", "trpo": "-175 (100k)", "ppo": "-172 (100k)", "sac": "-157 (20k)"}
_CARTPOLE_MARK = "stop.score=495 stop.window=32"

TABLES = {
    "cartpole": [
        *rows("CartPole-v1", ["reinforce", *ON_POLICY], f"stop.steps=5e5 {_CARTPOLE_MARK}", **_CARTPOLE),
        *rows("CartPole-v1", OFF_POLICY, f"stop.steps=2e5 {_CARTPOLE_MARK}"),
    ],
    "acrobot": rows("Acrobot-v1", ON_POLICY, "stop.steps=5e5 stop.score=-92", **_ACROBOT),
    "pendulum": [
        *rows("Pendulum-v1", ["sac"], "stop.steps=2e4 stop.score=-180 stop.window=16", **_PENDULUM),
        *rows("Pendulum-v1", ["ppo", "trpo", "acktr"], "stop.steps=5e5 stop.score=-190 stop.window=160", **_PENDULUM),
        *rows("Pendulum-v1", ["trust-pcl"], "stop.steps=5e5 stop.score=-180 stop.window=32"),
    ],
    "hopper": [
        Row(
            "Hopper-v5",
            "algo.name=ppo algo.anneal=true",
            "stop.steps=1e6 stop.score=2500 stop.window=100",
            "2,410 (1M)",
        ),
        *rows("Hopper-v5", ["sac"], "stop.steps=4e5 stop.score=2300 stop.window=20", sac="2,326 (1M)"),
    ],
    "mountain-car": [
        Row(recipe, settings, failing_score=failing_score)
        for recipe, failing_score in (("mountain-car-sac", 0), ("mountain-car-pcl", -200))
        for settings in ("", "expert.demos=[]")
    ],
    "my-way-home": [
        Row("my-way-home", settings, "stop.score=null")
        for settings in (
            "expert.advantage=critic",
            "expert.advantage=reward",
            "expert.advantage=simple",
            "expert.demos=[]",
            "expert.demos=[] env.start=null",
            "algo.name=bc",
        )
    ],
}


def line(row: Row, outcomes: list[Outcome]) -> str:
    means = [
        statistics.fmean(score if row.failing_score is None else score > row.failing_score for score in outcome.scores)
        for outcome in outcomes
    ]
    steps = statistics.median(outcome.summary["steps"] for outcome in outcomes)
    settings = f"`{row.settings}`" if row.settings else ""
    cells = [row.recipe, settings, f"{statistics.median(means):.4g}", f"{min(means):.4g} to {max(means):.4g}"]
    return f"| {' | '.join(cells)} | {steps / 1000:,.0f}k | {row.reference} |"


def table(chosen: list[Row], seeds: int, settings: str, processes: int) -> Iterator[str]:
    yield "| Task | Settings | Score | Range | Steps | Reference (steps) |\n|---|---|---|---|---|---|"
    trials = (
        Trial(row.recipe, f"{row.settings} {row.stop} {settings}", seed) for row in chosen for seed in range(seeds)
    )
    outcomes = run_trials(trials, processes)
    for row in chosen:
        yield line(row, list(islice(outcomes, seeds)))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.results", description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES), help="default: all")
    parser.add_argument("--only", default="", metavar="PATTERN", help="only the rows whose settings match this")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--processes", type=int, default=usable_cores())
    parser.add_argument("--set", default="", metavar="SETTINGS", help="for every run, such as learner.device=cuda")
    options = parser.parse_args()
    chosen = [row for name in options.tables for row in TABLES[name] if re.search(options.only, row.settings)]
    for text in table(chosen, options.seeds, options.set, options.processes):
        print(text, flush=True)


if __name__ == "__main__":
    main()
