"""Draws a Montezuma run's curve, and the rooms in which its games end: `python -m benchmarks.endings RUN FILE.png`."""

import sys
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from benchmarks.rates import read_rows
from mentee.actors.envs.base import Emulator
from mentee.actors.evaluation import Evaluator
from mentee.actors.process_pool import ProcessPool
from mentee.run.trained import open_trained

GAMES, ROOMS_SHOWN = 30, 6
ROOM, X, Y, DYING = 3, 42, 43, 55  # in the console's RAM
_TOP = 313  # the RAM's y of the screen's first row


class Ending(NamedTuple):
    room: int
    x: int
    y: int
    screen: np.ndarray | None
    out_of_time: bool = False


def endings(run: Path) -> list[Ending]:
    trained, last = open_trained(run, [f"env.count={GAMES}"]), {}

    def watch(emulator: Emulator) -> None:
        room, x, y, dying = emulator.ram()[[ROOM, X, Y, DYING]].tolist()
        if not dying:
            last[emulator] = Ending(room, x, _TOP - y, emulator.screen())

    games = Evaluator.of(trained.policy, trained.config).play(range(GAMES), pool=ProcessPool(1), observer=watch)
    limit = trained.config.env.max_steps
    return [ending._replace(out_of_time=game.steps == limit) for ending, game in zip(last.values(), games, strict=True)]


def draw(run: Path, file: Path) -> None:
    figure = Figure(figsize=(10, 5.2), layout="constrained")
    upper, lower = figure.subfigures(2, 1)
    rows = [row for row in read_rows(run) if row["score"] is not None]
    curve = upper.subplots(subplot_kw={"xlabel": "Minutes of training", "ylabel": "Mean of the last 100 games"})
    curve.plot([row["seconds"] / 60 for row in rows], [row["score"] for row in rows])
    curve.grid(alpha=0.3)
    found = endings(run)
    lower.suptitle(f"Where {GAMES} games end: at the last life (×), or out of time (○)")
    commonest = Counter(ending.room for ending in found).most_common(ROOMS_SHOWN)
    for axes, (room, count) in zip(lower.subplots(1, len(commonest), squeeze=False)[0], commonest, strict=True):
        here = [ending for ending in found if ending.room == room]
        axes.imshow(here[0].screen)
        for ending in here:
            axes.plot(ending.x + 4, ending.y, "wo" if ending.out_of_time else "wx", fillstyle="none", markeredgewidth=2)
        axes.set_title(f"Room {room}: {count}", fontsize=10)
        axes.axis("off")
    figure.savefig(file, dpi=100)


if __name__ == "__main__":
    draw(*map(Path, sys.argv[1:]))
