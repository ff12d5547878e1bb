"""`Run`: the driver's side of training. It writes metrics and checkpoints, evaluates, and calls the callbacks."""

import errno
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import Any, Self

from mentee.cluster.backend import Backend
from mentee.cluster.learner_worker import Snapshot
from mentee.cluster.progress import Progress, Report
from mentee.cluster.spec import RunSpec
from mentee.core.errors import MenteeError
from mentee.core.messages import Episode, Row
from mentee.core.run_files import is_asked_to_stop
from mentee.core.seeds import SeparateGenerators
from mentee.core.settings import LIMITS
from mentee.run.advice import Advisor, advise
from mentee.run.callbacks import Callbacks
from mentee.run.display import Display
from mentee.run.evaluation import Evaluations
from mentee.run.folder import RunFolder
from mentee.run.metrics import MetricsLog, MetricsWindow, bottleneck
from mentee.run.signals import stopping_on_signals

_STEP_SECONDS = 0.5
_ROW_SECONDS = 2
_OUT_OF_SPACE = (errno.ENOSPC, errno.EDQUOT)


@dataclass(frozen=True)
class Result:
    """A run that has ended. It can be passed wherever a run's folder is asked for.

    Attributes:
        path: The run's folder, or its storage URI as text.
        summary: The content of `summary.json`.
    """

    path: Path | str
    summary: dict[str, Any]

    def __fspath__(self) -> str:
        return str(self.path)


class Run:
    """A run that is open for training. Get one from `mentee.start` or `mentee.restore`.

    Attributes:
        result: None until the run has ended.
    """

    def __init__(
        self,
        spec: RunSpec,
        backend: Backend,
        folder: RunFolder,
        display: Display,
        callbacks: Callbacks,
        generators: SeparateGenerators,
        take_new_demos: Callable[[], None],
        search_steps: int,
    ) -> None:
        self.result: Result | None = None
        self._spec = spec
        self._backend = backend
        self._folder = folder
        self._display = display
        self._callbacks = callbacks
        self._generators = generators
        self._take_new_demos = take_new_demos
        self._search_steps = search_steps
        self._advisor = Advisor(spec.config, spec.teacher)
        self._teacher = {f"demos/{name}": value for name, value in spec.teacher._asdict().items() if value is not None}
        self._evaluation: Row = {}  # the metrics of the newest evaluation
        self._stop_request: str | None = None  # the reason, if the stop was asked for from outside the loop
        self._open_metrics()
        self._evaluations = Evaluations(spec) if spec.config.eval.every else None
        self._idle_since = monotonic()

    @property
    def done(self) -> bool:
        """Whether the run has reached a limit, or has been stopped."""
        return self.result is not None

    @property
    def path(self) -> Path:
        """The run's folder. For a storage URI, this is the working copy on this machine."""
        return self._folder.path

    def step(self, seconds: float = _STEP_SECONDS) -> dict[str, Any]:
        """Train for a while, and return the run's metrics so far.

        Checkpoints and rows of metrics are written when they are due, and evaluations that have finished are reported.
        The time between two calls does not count towards the run's seconds.

        Args:
            seconds: About how long to train for. Training goes in whole batches.

        Returns:
            The metrics by name or, once the run is `done`, its summary.
        """
        if not self.result:
            self._backend.note_pause(monotonic() - self._idle_since)
            with self._generators:
                self._step(seconds)
            self._idle_since = monotonic()
        return dict(self.result.summary) if self.result else self._row(self._whole)

    def train(self) -> Result:
        """Train until the run ends, and return its result. Meanwhile Ctrl-C and SIGTERM end it with a checkpoint."""
        with stopping_on_signals(self._request_stop):
            while not self.result:
                self.step(min(_STEP_SECONDS, self._spec.config.checkpoint.seconds))
        return self.result

    def save(self) -> None:
        """Write a checkpoint now, for `mentee.restore`, `load`, `evaluate` and `export`."""
        while not self.result and not self._save():
            # The learner is being replaced.
            self.step(seconds=0)

    def stop(self) -> Result:
        """End the run with a checkpoint, unless it has ended already. Leaving its `with` block does this too."""
        if self.result:
            return self.result
        self._request_stop(self._stop_request or "stopped")
        return self.train()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        try:
            if error is None:
                self.stop()
        except BaseException as error_in_stopping:
            error = error_in_stopping
            raise
        finally:
            with closing(self._log):
                if self._evaluations:
                    self._evaluations.close()
                if error is not None:
                    self._save_after(error)

    def _step(self, seconds: float) -> None:
        config = self._spec.config
        steps_before = self._whole.progress.steps
        held_up = self._stop_request or (self._evaluations and self._evaluations.wait_if_full(seconds))
        report = self._train_for(0 if held_up else seconds)
        progress = report.progress
        if progress.steps < steps_before:
            self._display.say("The new learner goes on from the last checkpoint.")
            self._log.close()
            self._open_metrics()
            return
        self._whole.add(report, self._backend.resources)
        self._recent.add(report, self._backend.resources)

        reason = self._reason_to_stop(report)
        at_limit = reason in LIMITS
        every = config.eval.every
        evaluation_due = False
        if every:
            passed_a_multiple = progress.steps // every > steps_before // every
            evaluation_due = passed_a_multiple or (at_limit and self._whole.seconds != 0)
        checkpoint_due = monotonic() - self._saved_at >= config.checkpoint.seconds
        snapshot = self._save() if reason or evaluation_due or checkpoint_due else None
        # A limit that only a lost learner reached must be reached again.
        ending = reason if snapshot or not at_limit else None
        if self._evaluations:
            if evaluation_due and snapshot:
                self._evaluations.submit(snapshot.policy)
            self._report_evaluations(self._evaluations, ending)
        if self._recent.seconds >= _ROW_SECONDS or (self._recent.seconds and reason):
            self._write_row(stopping=bool(reason))
        if ending:
            self._finish(ending)

    def _train_for(self, seconds: float) -> Report:
        path = self._folder.path  # asking for this is what notices that the folder has gone
        if self._folder.was_deleted:
            self._folder.write_config(self._spec.config)
            raise MenteeError(f"The run's folder was deleted, or moved to another disk. See {path}.")
        self._take_new_demos()
        report = self._backend.train(seconds)
        for fault in report.faults:
            self._display.say(fault)
        for event in report.events:
            self._callbacks.call("on_episode" if isinstance(event, Episode) else "on_update", event)
        return report

    def _request_stop(self, reason: str) -> None:
        self._backend.prepare_to_stop()
        self._stop_request = reason

    def _reason_to_stop(self, report: Report) -> str | None:
        if not self._stop_request and (is_asked_to_stop(self._folder) or self._callbacks.want_to_stop):
            self._stop_request = "stopped"
        was_at_limit_from_the_start = report.reason_to_stop in LIMITS and not self._whole.seconds
        if was_at_limit_from_the_start:
            return report.reason_to_stop
        return self._stop_request or report.reason_to_stop

    def _open_metrics(self) -> None:
        """Count from the last checkpoint, and take later rows out of the metrics."""
        checkpoints = self._folder.checkpoints
        start = checkpoints.manifest().progress if checkpoints.exists() else Progress()
        self._folder.rewind(start.steps)
        self._whole = MetricsWindow(start)
        self._recent = MetricsWindow(start)  # since the last row
        self._last_written = self._recent
        self._saved_at = monotonic()
        self._log = MetricsLog(self._folder)

    def _row(self, window: MetricsWindow) -> Row:
        return window.row() | self._teacher | self._evaluation

    def _write_row(self, stopping: bool) -> None:
        progress = self._recent.progress
        # Evaluations that are reported together each get a row, and those rows share their other metrics.
        if self._recent.seconds:
            self._last_written, self._recent = self._recent, MetricsWindow(progress)
        row = self._row(self._last_written)
        self._log.write(row)
        self._backend.publish(row)
        self._display.show(row, progress.budget_spent(self._spec.config.stop))
        self._callbacks.call("on_metrics", dict(row))
        if advice := self._advisor.advice_due(progress, stopping):
            self._display.say(advice)

    def _save(self) -> Snapshot | None:
        self._saved_at = monotonic()
        if snapshot := self._backend.snapshot():
            self._folder.write_checkpoint(self._spec, snapshot)
            self._callbacks.call("on_checkpoint", self._folder.path, snapshot.progress.steps)
        return snapshot

    def _save_after(self, error: BaseException) -> None:
        is_second_signal = self._stop_request and not isinstance(error, Exception)
        if self.result or is_second_signal:
            return
        # If saving fails too, the first error is still the one to report.
        with suppress(Exception), stopping_on_signals(self._request_stop):
            if self._save():
                self._display.say(f"Saved a checkpoint. Go on with: mentee resume {self._folder.location}")
        if isinstance(error, OSError) and error.errno in _OUT_OF_SPACE:
            raise MenteeError(f"Cannot write in {self.path}: {error.strerror}. The last checkpoint is whole.") from None

    def _report_evaluations(self, evaluations: Evaluations, ending: str | None) -> None:
        """Report the evaluations that have finished or, if the run is `ending` for some reason, all of them."""
        if ending == "interrupted" and evaluations.pending:
            self._display.say("Waiting for the evaluations. A second Ctrl-C abandons them, and keeps the checkpoint.")
        for scored, result in evaluations.results(wait_for_all=bool(ending)):
            is_best = scored.score is not None and self._folder.offer_best(self._spec, scored)
            self._evaluation = {"eval/score": scored.score, "eval/steps": scored.steps}
            if "success" in result:
                self._evaluation["eval/success"] = result["success"]
            self._callbacks.call("on_evaluation", result | {"best": is_best})
            self._write_row(stopping=bool(ending))

    def _finish(self, reason: str) -> None:
        if not self._folder.checkpoints.exists():
            raise MenteeError("The run was stopped while it had no learner, before its first checkpoint.")
        summary = self._row(self._whole)
        advice = advise(self._whole.progress, self._spec.config, self._spec.teacher)
        if advice and reason not in ("score", "success"):
            summary["advice"] = advice
        summary |= {"reason": reason, "bottleneck": bottleneck(summary, self._backend.resources)}
        if self._search_steps:
            summary["search_steps"] = self._search_steps
        self._folder.write_summary(summary)
        self.result = Result(self._folder.location, summary)
