"""Finds a game from nothing, as Go-Explore does (Ecoffet et al.): return to a known cell, and wander on from there."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import count
from time import monotonic
from typing import NamedTuple

import numpy as np

from mentee.actors.curriculum.cells import DEAD, UNSAFE, CellMapper, is_goal
from mentee.actors.envs.factory import make_unlimited
from mentee.actors.envs.rewindable import RewindableEnv, SavedState
from mentee.actors.process_pool import Pool
from mentee.core.errors import MenteeError
from mentee.core.seeds import Purpose, derive_seed
from mentee.core.settings import Config
from mentee.demos.create.guided_search import Found
from mentee.demos.logs.action_log import LoggedEpisode

Cell = tuple[float, ...]
Merit = tuple[float, int]  # the score, and then fewer steps

_WANDER_STEPS = 30
_REPEAT_CHANCE = 0.8
# The quickest way to a cell always meets a timed obstacle at the same moment, so some wanders wait first.
_WAIT_CHANCE, _LONGEST_WAIT = 0.3, 32
_WANDERS_PER_CHOICE = 8
# A job is lent this many cells, and reports back after this many wanders.
_CELLS_LENT, _WANDERS_PER_JOB = 256, 512
_LARGEST_ARCHIVE = 200_000
_REPORT_SECONDS = 30


class _Archive:
    """The best way known to each cell, and how many wanders have begun in it or crossed it since."""

    def __init__(self, moments: dict[Cell, SavedState], visits: Counter[Cell]) -> None:
        self.moments, self.visits = moments, visits

    def offer(self, cell: Cell, moment: SavedState) -> None:
        known = self.moments.get(cell)
        if known is None or moment.score > known.score:
            self.visits[cell] = 0
        if known is None or _merit(moment) > _merit(known):
            self.moments[cell] = moment

    def choose(self, count: int, rng: np.random.Generator) -> list[Cell]:
        """Mostly cells that are seldom reached, which lie at the edge of what is known, and far along in score."""
        cells = list(self.moments)
        scores = np.array([moment.score for moment in self.moments.values()])
        ranks = np.unique(-scores, return_inverse=True)[1]
        weights = 1 / ((1 + np.array([self.visits[cell] for cell in cells])) ** 2 * (1 + ranks) ** 2)
        return [cells[at] for at in rng.choice(len(cells), count, p=weights / weights.sum())]


class _Findings(NamedTuple):
    moments: dict[Cell, SavedState]
    visits: Counter[Cell]
    goal: SavedState | None
    steps: int


def explore(config: Config, pool: Pool, announce: Callable[[str], None]) -> Found:
    """The first game to reach the search's goal or, when its time is up, the one with the highest score."""
    seed, world, started = derive_seed(config.seed, Purpose.DEMONSTRATION), CellMapper(config.map), monotonic()
    with make_unlimited(config.env) as emulator:
        first = RewindableEnv(emulator, seed).mark()
        cell = world.cell(world.place(emulator, 0), config.search.cell)
    archive, rng, steps, reported = _Archive({cell: first}, Counter()), np.random.default_rng(seed), 0, started
    for round_number in count():
        records = {cell: _merit(moment) for cell, moment in archive.moments.items()}
        jobs = []
        for job in range(pool.width):
            cells = archive.choose(_CELLS_LENT, rng)
            lent = _Archive({cell: archive.moments[cell] for cell in cells}, archive.visits.copy())
            jobs.append(partial(_wander, config, lent, records, [seed, round_number, job]))
        for findings in list(pool.run(jobs)):
            steps += findings.steps
            if findings.goal:
                return Found(LoggedEpisode.leading_to(findings.goal), steps)
            for cell, moment in findings.moments.items():
                archive.offer(cell, moment)
            archive.visits.update(findings.visits)
        best = max(archive.moments.values(), key=_merit)
        if monotonic() - reported > _REPORT_SECONDS:
            announce(f"Exploring: {steps:,} steps, {len(archive.moments):,} cells, best score {best.score:,g}.")
            reported = monotonic()
        if monotonic() - started > config.search.seconds:
            break
        if len(archive.moments) > _LARGEST_ARCHIVE:
            raise MenteeError(
                f"Exploring found over {_LARGEST_ARCHIVE:,} cells. Raise search.cell, or shorten map.exact."
            )
    if not len(best.actions):
        raise MenteeError(f"Exploring found no reward in {steps:,} steps. Raise search.seconds, or refine the map.")
    return Found(LoggedEpisode.leading_to(best), steps)


def _merit(moment: SavedState) -> Merit:
    return moment.score, -len(moment.actions)


def _wander(config: Config, archive: _Archive, records: dict[Cell, Merit], seed: list[int]) -> _Findings:
    """What it finds is wandered from at once, so that one job can follow a passage to its end."""
    rng, world, records = np.random.default_rng(seed), CellMapper(config.map), dict(records)
    found: dict[Cell, SavedState] = {}
    visits = Counter[Cell]()
    with make_unlimited(config.env) as emulator:
        tape = RewindableEnv(emulator, seed[0])
        for _ in range(_WANDERS_PER_JOB // _WANDERS_PER_CHOICE):
            for origin in archive.choose(_WANDERS_PER_CHOICE, rng):
                crossed = set[Cell]()
                tape.go_to(archive.moments[origin])
                for action in _random_presses(tape.choices, rng):
                    step = tape.play(action)
                    if is_goal(config.search, emulator, tape.score):
                        return _Findings(found, visits, tape.mark(), tape.steps_taken)
                    place = world.place(emulator, tape.score)
                    if place[DEAD] or step.terminated or step.truncated:
                        break
                    cell, merit = world.cell(place, config.search.cell), (tape.score, -len(tape.actions))
                    crossed.add(cell)
                    if not place[UNSAFE] and (cell not in records or merit > records[cell]):
                        moment = found[cell] = tape.mark()
                        if cell in archive.moments or cell not in records or merit[0] > records[cell][0]:
                            archive.offer(cell, moment)
                        records[cell] = merit
                # A lesser game that passes says nothing of how well the best one's surroundings are known.
                crossed = {cell for cell in crossed if cell in records and records[cell][0] <= tape.score} | {origin}
                visits.update(crossed)
                archive.visits.update(crossed)
    return _Findings(found, visits, None, tape.steps_taken)


def _random_presses(choices: range, rng: np.random.Generator) -> list[int]:
    """Each is held for a while, or the player would only tremble on the spot."""
    changes = np.cumsum(rng.random(_WANDER_STEPS) > _REPEAT_CHANCE)
    wait = [choices.start] * int(rng.integers(_LONGEST_WAIT) * (rng.random() < _WAIT_CHANCE))
    return wait + rng.integers(choices.start, choices.stop, _WANDER_STEPS + 1)[changes].tolist()
