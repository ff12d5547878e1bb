"""Draws the report: one HTML file that needs no script and no network."""

import io
import os
from collections import defaultdict
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from mentee.config.diff import differing_keys
from mentee.core.errors import MenteeError
from mentee.core.system.files import users_path, write_atomically
from mentee.reporting import statistics
from mentee.reporting.groups import Group, RunMetrics, group_runs, read_runs
from mentee.run.display import figure
from mentee.run.metrics import ACTOR_STAGES, LEARNER_STAGES

_SCORES = ("score", "eval/score")
_ALSO_IN_TABLE = ("success", "demos/score")
_ALSO_PLOTTED = ("length", "expert_accuracy", "expert_pull", "practice_success", "entropy", "steps_per_second")
# The ten dark colours first, and then their light twins.
_PALETTE = [to_hex(matplotlib.colormaps["tab20"](index)) for index in (*range(0, 20, 2), *range(1, 20, 2))]


def report(*runs: str | os.PathLike[str], output: str | os.PathLike[str] = "report.html") -> Path:
    """Compare runs on one HTML page, with those that differ only in their seeds grouped.

    Args:
        *runs: Runs, or folders of runs such as a sweep's. A `Result` or a `Sweep` stands for its folder.
        output: The page to write. Its name must end in `.html`.

    Returns:
        The path of the page.
    """
    path = users_path(output)
    if path.suffix.lower() not in (".html", ".htm"):
        raise MenteeError(f"{path}: name a file that ends in .html.")
    by_env = defaultdict(list)
    for run in read_runs(runs):
        by_env[run.settings.get("env.id")].append(run)
    template = jinja2.Template(files("mentee.reporting").joinpath("page.html").read_text("utf-8"), autoescape=True)
    sections = [_section(env, group_runs(members)) for env, members in by_env.items()]
    html = template.render(sections=sections, figure=figure, stages={"Actors": ACTOR_STAGES, "Learner": LEARNER_STAGES})
    write_atomically(path, html.encode(errors="replace"))
    return path


def _section(env: str | None, groups: list[Group]) -> dict[str, Any]:
    """Gather what `page.html` shows for one environment."""
    colours = [_PALETTE[index % len(_PALETTE)] for index in range(len(groups))]
    metrics = {key for group in groups for run in group.runs for key in run.columns}
    from_env = sorted(metric for metric in metrics if metric.startswith("info/"))
    wanted = [(metric, axis) for metric in _SCORES for axis in ("steps", "seconds")]
    wanted += [(metric, "steps") for metric in ("success", "eval/success", *from_env, *_ALSO_PLOTTED)]
    plots = [(metric, axis, _plot(groups, colours, metric, axis)) for metric, axis in wanted]
    return {
        "env": env,
        "groups": [
            {"group": group, "colour": colour, "final": _finals(group.runs), "shares": _time_shares(group.runs)}
            for group, colour in zip(groups, colours, strict=True)
        ],
        "plots": [(metric, axis, drawing) for metric, axis, drawing in plots if drawing],
        "differences": differing_keys([group.settings for group in groups]),
    }


def _finals(runs: list[RunMetrics]) -> dict[str, statistics.Estimate | None]:
    return {metric: statistics.final(runs, metric) for metric in (*_SCORES, *_ALSO_IN_TABLE, "steps", "seconds")}


def _time_shares(runs: list[RunMetrics]) -> dict[str, float]:
    """Return the mean share of the time that each stage of the actors and the learner took."""
    shares = {}
    for stage in ACTOR_STAGES + LEARNER_STAGES:
        means = [values.mean() for _, values in statistics.series(runs, f"time/{stage}", "steps")]
        shares[stage] = float(np.mean(means)) if means else 0.0
    return shares


def _plot(groups: list[Group], colours: list[str], metric: str, axis: str) -> Markup | None:
    """Draw the groups' curves as SVG, if they have any. It holds no text of the user's, so it needs no escaping."""
    curves = [
        (colour, statistics.curve(group.runs, metric, axis)) for group, colour in zip(groups, colours, strict=True)
    ]
    if not any(curve for _, curve in curves):
        return None
    canvas = Figure(figsize=(6, 3.4))
    axes = canvas.add_axes((0.12, 0.1, 0.85, 0.86))
    for colour, curve in curves:
        if curve:
            grid, (middle, low, high) = curve
            axes.plot(grid, middle, color=colour, marker="o" if grid[0] == grid[-1] else "")
            axes.fill_between(grid, low, high, color=colour, alpha=0.15, linewidth=0)
    for group, colour in zip(groups, colours, strict=True):
        if metric in _SCORES and (teacher := statistics.final(group.runs, "demos/score")):
            axes.axhline(float(teacher.middle), color=colour, linestyle="--", linewidth=1)
    axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    drawing = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        canvas.savefig(drawing, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return Markup("<svg" + drawing.getvalue().partition("<svg")[2])
