"""The results as one picture: a panel for each job, a bar for each contestant."""

import math
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.comparison.contestants import Ceiling, Mentee, Peer
from benchmarks.comparison.report import median_text, ratio_text
from benchmarks.comparison.results import Results
from benchmarks.comparison.standings import Standing, fastest_peer, standings
from benchmarks.jobs import JOBS, RateJob

COLOURS = {Mentee: "#1f6feb", Peer: "#9aa4af", Ceiling: "#e3b341"}
ROOM_FOR_LABELS = 1.55


def draw(results: Results, path: Path) -> None:
    tables = [table for job in JOBS.values() if (table := standings(results, job))]
    columns = min(2, len(tables))
    rows = math.ceil(len(tables) / columns)
    figure = Figure(figsize=(6.5 * columns, (1.0 + 0.27 * max(map(len, tables))) * rows + 0.5), layout="constrained")
    figure.suptitle(f"{results.machine}\nBars: medians. Dots: runs. Ratios: to the fastest peer.", fontsize=10)
    for index, table in enumerate(tables, start=1):
        _draw_job(figure.add_subplot(rows, columns, index), table)
    figure.savefig(path, dpi=120)


def _draw_job(axes: Axes, table: list[Standing]) -> None:
    job = table[0].job
    is_rate = isinstance(job, RateJob)
    longest = 1.0
    for row, standing in enumerate(table):
        length = standing.median or (0 if is_rate else standing.cap_seconds or 0)
        colour = COLOURS[type(standing.contestant)]
        axes.barh(row, length, color=colour, fill=standing.median is not None, edgecolor=colour, height=0.65)
        axes.plot(standing.figures, [row] * len(standing.figures), ".", color="black", markersize=4)
        label = median_text(standing)
        if isinstance(standing.contestant, Mentee) and (times := ratio_text(standing, fastest_peer(table))):
            label += f", {times}"
        end = max([length, *standing.figures])
        axes.annotate(label, (end, row), xytext=(6, 0), textcoords="offset points", va="center", fontsize=9)
        longest = max(longest, end)
    axes.set_yticks(range(len(table)), [standing.contestant.title for standing in table])
    axes.invert_yaxis()
    axes.set_xlim(0, longest * ROOM_FOR_LABELS)
    axes.set_title(job.title, loc="left", fontsize=11, fontweight="bold")
    axes.set_xlabel(f"{job.unit} (more is better)" if is_rate else "seconds (fewer is better)", fontsize=9)
    axes.spines[["top", "right"]].set_visible(False)
