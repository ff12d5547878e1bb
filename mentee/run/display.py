"""What a run shows while it trains: a live bar on a terminal, and plain lines elsewhere."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

# What a line shows after the score, where the run has it.
_EXTRAS = {
    "demos/score": " (demos {figure})",
    "success": "  success {:.0%}",
    "eval/score": "  eval {figure}",
    "expert_accuracy": "  expert {:.0%}",
    "expert_pull": "  pull {:.0%}",
    "practice_success": "  curriculum {:.0%}",
}


class Display:
    """Prints a run's messages and progress as plain lines."""

    def __init__(self, quiet: bool = False) -> None:
        self._quiet = quiet

    def say(self, text: str) -> None:
        if not self._quiet:
            try:
                print(text, flush=True)
            except OSError:  # Its reader has gone, as with `| head`, which is no reason to lose a run.
                _mute(sys.stdout.fileno())

    def show(self, row: dict[str, Any], spent: float) -> None:
        """Show a row of metrics. `spent` is the share of the run's steps or time that has been used."""
        self.say(describe_row(row))


class _LiveDisplay(Display):
    """Shows a run's progress as a bar that is redrawn in place."""

    def __init__(self) -> None:
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

        super().__init__()
        self.bar = Progress(BarColumn(16), TaskProgressColumn(), TextColumn("{task.description}", markup=False))
        self._task = self.bar.add_task("starting", total=None)

    def say(self, text: str) -> None:
        self.bar.console.print(text, markup=False, highlight=False, emoji=False, soft_wrap=True)

    def show(self, row: dict[str, Any], spent: float) -> None:
        self.bar.update(self._task, description=describe_row(row), completed=spent, total=1 if spent else None)


@contextmanager
def open_display(quiet: bool) -> Iterator[Display]:
    if quiet or not sys.stdout.isatty():
        yield Display(quiet)
        return
    display = _LiveDisplay()
    with display.bar:
        yield display


def describe_row(row: dict[str, Any]) -> str:
    """Return the line of progress for a row of metrics."""
    score = figure(row["score"])
    text = (
        f"{row['steps']:>9,} steps  {row['seconds']:>5,.0f} s  {row['steps_per_second']:>6,.0f} steps/s  score {score}"
    )
    for key, template in _EXTRAS.items():
        value = row.get(key)
        if value is not None:
            text += template.format(value, figure=figure(value))
    return text


def figure(score: float | None) -> str:
    """Format a score with two decimals or, if it is small, two significant digits."""
    if score is None:
        return "-"
    return f"{score:#.2g}" if 0 < abs(score) < 0.1 else f"{score:,.2f}"


def mute_closed_terminal() -> None:
    """Send standard output and error to the null device if their terminal has closed, since printing would raise."""
    for descriptor in (1, 2):
        try:
            os.write(descriptor, b"")
        except OSError:
            _mute(descriptor)


def _mute(descriptor: int) -> None:
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, descriptor)
    os.close(nowhere)
