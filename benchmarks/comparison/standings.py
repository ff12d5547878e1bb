"""Medians, spreads and ratios."""

import math
from dataclasses import dataclass
from statistics import median

from benchmarks.comparison.contestants import CONTESTANTS, Contestant, Peer
from benchmarks.comparison.results import Results, Run
from benchmarks.jobs import Job, RateJob


@dataclass(frozen=True)
class Standing:
    """One contestant's runs of one job, without those that failed."""

    job: Job
    contestant: Contestant
    runs: list[Run]
    failures: int

    @property
    def figures(self) -> list[float]:
        return [run.figure for run in self.runs if run.figure is not None]

    @property
    def median(self) -> float | None:
        """Capped runs count as the slowest. None when they decide the median."""
        if 2 * len(self.figures) <= len(self.runs):
            return None
        slowest = -math.inf if isinstance(self.job, RateJob) else math.inf
        return median(slowest if run.figure is None else run.figure for run in self.runs)

    @property
    def cap_seconds(self) -> float | None:
        return min((run.wall_seconds for run in self.runs if run.outcome == "capped"), default=None)

    @property
    def speed(self) -> float | None:
        """Higher is faster. Where the cap hides a time, this is an upper bound."""
        if isinstance(self.job, RateJob):
            return self.median
        seconds = self.median or self.cap_seconds
        return 1 / seconds if seconds else None


def standings(results: Results, job: Job) -> list[Standing]:
    table = []
    for contestant in CONTESTANTS.values():
        if attempts := results.of(job.name, contestant.name):
            runs = [run for run in attempts if run.outcome != "failed"]
            table.append(Standing(job, contestant, runs, failures=len(attempts) - len(runs)))
    return table


def fastest_peer(table: list[Standing]) -> Standing | None:
    peers = [standing for standing in table if isinstance(standing.contestant, Peer) and standing.speed]
    return max(peers, key=lambda standing: standing.speed or 0, default=None)


def ratio(standing: Standing, rival: Standing | None) -> float | None:
    """How many times as fast as the rival: a lower bound if the rival was capped."""
    if rival is None or rival.speed is None or standing.median is None or standing.speed is None:
        return None
    return standing.speed / rival.speed
