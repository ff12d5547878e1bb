"""Writes the suite's outcomes into the manual."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from benchmarks.demos.tasks import TASKS, Task
from benchmarks.demos.trials import ABLATED, Outcome

DOCS = Path(__file__).parents[2] / "docs"
PAGE, PICTURE = DOCS / "results.md", DOCS / "demos.png"
MISSING = "not run"

Row = list[str]


class Results:
    def __init__(self, outcomes: Iterable[Outcome]) -> None:
        self._by_seed: dict[tuple[str, ...], dict[int, Outcome]] = defaultdict(dict)
        for outcome in sorted(outcomes):
            self._by_seed[outcome.trial[:3]][outcome.trial.seed] = outcome

    def of(self, task: Task, variant: str = "default") -> list[Outcome]:
        return list(self._by_seed[task.group, task.name, variant].values())

    def successes(self, task: Task, variant: str = "default", mark: int | None = None) -> list[float]:
        """For each seed that got as far as the mark, which by default is the task's budget."""
        mark = mark or (1 if variant == "cloning" else task.marks[-1])
        return [point.success for run in self.of(task, variant) for point in run.points if point.mark == mark]


def write_manual(outcomes: Iterable[Outcome]) -> None:
    """Each table goes between the page's two comments that bear its name."""
    results, text = Results(outcomes), PAGE.read_text("utf-8")
    tables = {"meta-world": _meta_world, "sparse": _sparse, "dense": _dense, "parts": _parts}
    for name, rows in tables.items():
        text = re.sub(rf"(?s)(?<=<!-- {name} -->\n).*?(?=<!-- /{name} -->)", _markdown(*rows(results)), text)
    PAGE.write_text(text, "utf-8")
    _draw(results)


def _markdown(heading: Row, *rows: Row) -> str:
    """Without the columns of which nothing was run."""
    columns = zip(heading, ["---"] * len(heading), *rows, strict=True)
    kept = [column for column in columns if set(column[2:]) != {MISSING}]
    return "".join(f"| {' | '.join(row)} |\n" for row in zip(*kept, strict=True))


def _tasks(*groups: str) -> list[Task]:
    return [task for task in TASKS if task.group in groups]


def _each(values: Iterable[float], form: str = "{:,.0f}") -> str:
    return ", ".join(form.format(value).replace("-", "−") for value in values) or MISSING


def _percent(shares: Iterable[float]) -> str:
    return _each(100 * share for share in shares)


def _meta_world(results: Results) -> Iterator[Row]:
    yield ["Task", "Cloning alone", "20,000 steps", "100,000 steps", "CPU seconds", "One demonstration", "None"]
    columns = []
    for task, single in zip(_tasks("meta-world"), _tasks("one-demo"), strict=True):
        found = [results.successes(task, "cloning"), *(results.successes(task, mark=mark) for mark in task.marks)]
        columns.append([*found, results.successes(single), results.successes(task, "alone")])
        seconds = [run.points[-1].seconds for run in results.of(task) if len(run.points) == len(task.marks)]
        cells = list(map(_percent, columns[-1]))
        yield [task.name, *cells[:3], _each(seconds), *cells[3:]]
    means = [_mean_over_tasks(column) for column in zip(*columns, strict=True)]
    yield ["**Mean**", *means[:3], "", *means[3:]]


def _mean_over_tasks(column: tuple[list[float], ...]) -> str:
    if not (means := [np.mean(seeds) for seeds in column if seeds]):
        return MISSING
    return f"**{100 * np.mean(means):.1f}**" + ("" if len(means) == len(column) else f" ({len(means)} tasks)")


def _sparse(results: Results) -> Iterator[Row]:
    yield ["Task", "Demonstrations", "Cloning alone", "Mentee", "Steps, thousands", "CPU seconds", "None"]
    for task in _tasks("fetch", "door", "babyai", "pixels"):
        ends = [run.points[-1] for run in results.of(task)]
        cloning, alone = (_percent(results.successes(task, variant)) for variant in ("cloning", "alone"))
        spent = _each(end.steps / 1000 for end in ends), _each(end.seconds for end in ends)
        yield [task.name, str(task.episodes), cloning, _percent(end.success for end in ends), *spent, alone]


def _dense(results: Results) -> Iterator[Row]:
    dense, sloppy = _tasks("dense"), _tasks("sloppy")
    yield ["Score", *(task.name for task in dense)]
    yield ["Steps of a whole run", *(f"{task.marks[-1]:,}" for task in dense)]
    rows = {
        "A random policy": (dense, "default", lambda run: run.random),
        "The teacher": (dense, "default", lambda run: run.teacher),
        "Cloning alone": (dense, "cloning", lambda run: run.points[0].score),
        "The first policy": (dense, "default", lambda run: run.points[0].score),
        "The lowest later evaluation": (dense, "default", lambda run: min(point.score for point in run.points[1:])),
        "**After half of the steps**": (dense, "default", lambda run: run.points[-1].score),
        "No demonstrations, after all of them": (dense, "alone", lambda run: run.points[-1].score),
        "A teacher with half of its actions random": (sloppy, "default", lambda run: run.teacher),
        "With that teacher, after all of the steps": (sloppy, "default", lambda run: run.points[-1].score),
    }
    for title, (tasks, variant, score) in rows.items():
        scores = [list(map(score, results.of(task, variant))) for task in tasks]
        yield [
            title,
            *(_each(seeds, "{:.1f}" if max(map(abs, seeds), default=0) < 100 else "{:,.0f}") for seeds in scores),
        ]


def _parts(results: Results) -> Iterator[Row]:
    yield ["Change", "Task", "Steps", "Default", "Changed"]
    for variant, names in ABLATED.items():
        for task in (task for task in TASKS if (task.group, task.name) in names):
            if changed := results.of(task, variant):
                mark, seeds = changed[0].points[0].mark, {run.trial.seed for run in changed}
                default = [run for run in results.of(task) if run.trial.seed in seeds]
                points = [
                    [point for run in runs for point in run.points if point.mark == mark] for runs in (default, changed)
                ]
                cells = (
                    _each(p.score for p in side) if task.dense else _percent(p.success for p in side) for side in points
                )
                name = task.name + {"sloppy": ", half-random teacher", "one-demo": ", one demonstration"}.get(
                    task.group, ""
                )
                yield [variant.replace("-", " ").capitalize(), name, f"{mark:,}", *cells]


def _draw(results: Results) -> None:
    tasks = [task for task in _tasks("meta-world", "fetch", "door", "babyai", "pixels", "dense") if results.of(task)]
    figure = Figure(figsize=(13, 1.9 * -(-len(tasks) // 6) + 0.4), layout="constrained")
    lines = {}
    for number, task in enumerate(tasks, 1):
        axes = figure.add_subplot(-(-len(tasks) // 6), 6, number, title=task.name)
        for variant, label, colour in (("default", "With demonstrations", "C0"), ("alone", "Without", "C1")):
            for run in results.of(task, variant):
                style = ".-" if len(run.curve) < 5 else "-"
                (lines[label],) = axes.plot(*np.transpose(run.curve).reshape(2, -1), style, color=colour, linewidth=1)
        if clones := [
            run.points[0].score if task.dense else run.points[0].success for run in results.of(task, "cloning")
        ]:
            lines["Cloning alone"] = axes.axhline(np.mean(clones), color="grey", linestyle="--", linewidth=1)
        axes.set(xlim=(0, None), ylim=(None, None) if task.dense else (-0.03, 1.03))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(PICTURE, dpi=80, metadata={"Software": None})
