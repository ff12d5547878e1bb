"""Go-Explore (Ecoffet et al.): finds a good episode without any demonstration.

It keeps an archive of the best state in each cell. Again and again it restores one of them and takes a short random
walk from there, here called a *wander*.
"""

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
from mentee.demos.create.guided_search import SearchResult
from mentee.demos.logs.action_log import LoggedEpisode

Cell = tuple[float, ...]
Merit = tuple[float, int]  # the score, and then fewer steps

_WANDER_STEPS = 30
_REPEAT_CHANCE = 0.8
# The quickest way to a cell always meets a timed obstacle at the same time, so some wanders wait first.
_WAIT_CHANCE = 0.3
_LONGEST_WAIT = 32
_WANDERS_PER_CHOICE = 8
# A job is given this many cells of the archive, and reports back after this many wanders.
_CELLS_PER_JOB = 256
_WANDERS_PER_JOB = 512
_LARGEST_ARCHIVE = 200_000
_REPORT_SECONDS = 30


class _Archive:
    """The best known state in each cell, and how many wanders have visited the cell since its score last rose."""

    def __init__(self, states: dict[Cell, SavedState], visits: Counter[Cell]) -> None:
        self.states = states
        self.visits = visits

    def offer(self, cell: Cell, state: SavedState) -> None:
        """Keep the state if it is the cell's first or best."""
        known = self.states.get(cell)
        if known is None or state.score > known.score:
            self.visits[cell] = 0
        if known is None or _merit(state) > _merit(known):
            self.states[cell] = state

    def choose(self, count: int, rng: np.random.Generator) -> list[Cell]:
        """Draw cells to explore from, favouring high scores and few visits, which mark the edge of what is known."""
        cells = list(self.states)
        scores = np.array([state.score for state in self.states.values()])
        ranks = np.unique(-scores, return_inverse=True)[1]
        visits = np.array([self.visits[cell] for cell in cells])
        weights = 1 / ((1 + visits) ** 2 * (1 + ranks) ** 2)
        return [cells[at] for at in rng.choice(len(cells), count, p=weights / weights.sum())]


class _Findings(NamedTuple):
    """What one job reports back."""

    states: dict[Cell, SavedState]
    visits: Counter[Cell]
    goal: SavedState | None
    steps: int


def explore(config: Config, pool: Pool, announce: Callable[[str], None]) -> SearchResult:
    """Return the first episode to reach the search's goal or, after `search.seconds`, the one with the best score."""
    seed = derive_seed(config.seed, Purpose.DEMONSTRATION)
    mapper = CellMapper(config.map)
    started = monotonic()
    with make_unlimited(config.env) as emulator:
        first = RewindableEnv(emulator, seed).save()
        cell = mapper.cell(mapper.place(emulator, 0), config.search.cell)
    archive = _Archive({cell: first}, Counter())
    rng = np.random.default_rng(seed)
    steps = 0
    reported = started
    for round_number in count():
        best_merits = {cell: _merit(state) for cell, state in archive.states.items()}
        jobs = []
        for job in range(pool.width):
            cells = archive.choose(_CELLS_PER_JOB, rng)
            sample = _Archive({cell: archive.states[cell] for cell in cells}, archive.visits.copy())
            jobs.append(partial(_wander, config, sample, best_merits, [seed, round_number, job]))
        for findings in list(pool.run(jobs)):
            steps += findings.steps
            if findings.goal:
                return SearchResult(LoggedEpisode.leading_to(findings.goal), steps)
            for cell, state in findings.states.items():
                archive.offer(cell, state)
            archive.visits.update(findings.visits)
        best = max(archive.states.values(), key=_merit)
        if monotonic() - reported > _REPORT_SECONDS:
            announce(f"Exploring: {steps:,} steps, {len(archive.states):,} cells, best score {best.score:,g}.")
            reported = monotonic()
        if monotonic() - started > config.search.seconds:
            break
        if len(archive.states) > _LARGEST_ARCHIVE:
            raise MenteeError(
                f"Exploring found over {_LARGEST_ARCHIVE:,} cells. Raise search.cell, or shorten map.exact."
            )
    if not len(best.actions):
        raise MenteeError(f"Exploring found no reward in {steps:,} steps. Raise search.seconds, or refine the map.")
    return SearchResult(LoggedEpisode.leading_to(best), steps)


def _merit(state: SavedState) -> Merit:
    return state.score, -len(state.actions)


def _wander(config: Config, archive: _Archive, best_merits: dict[Cell, Merit], seed: list[int]) -> _Findings:
    """Run one job's wanders from a sample of the archive. `best_merits` covers every cell of the whole archive.

    New cells join the sample at once, so that one job can follow a passage to its end.
    """
    rng = np.random.default_rng(seed)
    mapper = CellMapper(config.map)
    best_merits = dict(best_merits)
    found: dict[Cell, SavedState] = {}
    visits = Counter[Cell]()
    with make_unlimited(config.env) as emulator:
        env = RewindableEnv(emulator, seed[0])
        for _ in range(_WANDERS_PER_JOB // _WANDERS_PER_CHOICE):
            for origin in archive.choose(_WANDERS_PER_CHOICE, rng):
                crossed = set[Cell]()
                env.restore(archive.states[origin])
                for action in _random_actions(env.choices, rng):
                    step = env.play(action)
                    if is_goal(config.search, emulator, env.score):
                        return _Findings(found, visits, env.save(), env.steps_taken)
                    place = mapper.place(emulator, env.score)
                    if place[DEAD] or step.terminated or step.truncated:
                        break
                    cell = mapper.cell(place, config.search.cell)
                    merit = (env.score, -len(env.actions))
                    crossed.add(cell)
                    if not place[UNSAFE] and (cell not in best_merits or merit > best_merits[cell]):
                        state = env.save()
                        found[cell] = state
                        if cell in archive.states or cell not in best_merits or merit[0] > best_merits[cell][0]:
                            archive.offer(cell, state)
                        best_merits[cell] = merit
                # A visit with a lower score does not count: it says nothing of how well the best state is explored.
                crossed = {cell for cell in crossed if cell in best_merits and best_merits[cell][0] <= env.score}
                crossed.add(origin)
                visits.update(crossed)
                archive.visits.update(crossed)
    return _Findings(found, visits, None, env.steps_taken)


def _random_actions(choices: range, rng: np.random.Generator) -> list[int]:
    """Draw the actions of one wander. Each is held for a while, or the player would only tremble on the spot."""
    changes = np.cumsum(rng.random(_WANDER_STEPS) > _REPEAT_CHANCE)
    wait_steps = int(rng.integers(_LONGEST_WAIT))
    wait = [choices.start] * wait_steps if rng.random() < _WAIT_CHANCE else []
    actions = rng.integers(choices.start, choices.stop, _WANDER_STEPS + 1)
    return wait + actions[changes].tolist()
