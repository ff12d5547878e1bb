"""Watches over a team while it trains: metrics, checkpoints, and stopping."""

import signal
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from time import monotonic
from typing import Any

from mentee.cluster.plan import Plan
from mentee.cluster.team import Team
from mentee.display import Display
from mentee.learner.progress import Progress
from mentee.metrics import MetricsLog, Row, Tally, bottleneck
from mentee.run_folder import RunFolder

_STRETCH_SECONDS = 0.5
_ROW_SECONDS = 2
_SIGNAL_REASONS = {signal.SIGINT: "interrupted", signal.SIGTERM: "terminated"}


class Driver:
    def __init__(self, plan: Plan, team: Team, folder: RunFolder, display: Display) -> None:
        self._plan, self._team, self._folder, self._display = plan, team, folder, display
        self._reason: str | None = None

    def run(self) -> Row:
        """Train until a limit or a signal, and return the summary."""
        checkpoints = self._folder.checkpoints
        start = checkpoints.manifest().progress if checkpoints.exists() else Progress()
        self._folder.rewind(start.steps)
        with self._stopping_on_signals(), closing(MetricsLog(self._folder)) as log:
            try:
                whole = self._train(start, log)
            except Exception:
                self._save_what_is_left()
                raise
            self._save()
        row = whole.row()
        summary = row | {"reason": self._reason, "bottleneck": bottleneck(row, self._team.layout)}
        self._folder.write_summary(summary)
        return summary

    def _train(self, start: Progress, log: MetricsLog) -> Tally:
        config = self._plan.config
        whole, recent, saved_at = Tally(start), Tally(start), monotonic()
        while True:
            report = self._team.advance(min(_STRETCH_SECONDS, config.checkpoint.seconds))
            reason = self._reason = self._reason or report.reason_to_stop
            for fault in report.faults:
                self._display.say(fault)
            for tally in (whole, recent):
                tally.add(report, self._team.layout)
            if recent.seconds >= _ROW_SECONDS or (reason and recent.seconds):
                log.write(row := recent.row())
                self._display.show(row, report.progress.budget_spent(config.stop))
                recent = Tally(report.progress)
            if reason:
                return whole
            if monotonic() - saved_at >= config.checkpoint.seconds:
                saved_at = monotonic()
                self._save()

    def _save(self) -> None:
        self._folder.write_checkpoint(self._plan, self._team.snapshot())

    def _save_what_is_left(self) -> None:
        # The error in hand is the one to report, whatever stops this.
        with suppress(Exception):
            self._save()
            self._display.say(f"Saved a checkpoint. Go on with: mentee resume {self._folder.path}")

    @contextmanager
    def _stopping_on_signals(self) -> Iterator[None]:
        """The first signal ends the run after the batch in hand, with a checkpoint. A second ends it at once."""

        def stop(number: int, _: Any) -> None:
            if self._reason in _SIGNAL_REASONS.values():
                raise KeyboardInterrupt
            self._reason = _SIGNAL_REASONS[signal.Signals(number)]

        on_main_thread = threading.current_thread() is threading.main_thread()
        earlier = {number: signal.signal(number, stop) for number in _SIGNAL_REASONS if on_main_thread}
        try:
            yield
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)
