"""Watches over a team while it trains: metrics, checkpoints, evaluations, callbacks, and stopping."""

import errno
import math
import signal
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from time import monotonic
from typing import Any

from mentee.advice import advise
from mentee.callbacks import Callbacks
from mentee.cluster.control import is_asked_to_stop
from mentee.cluster.plan import Plan
from mentee.cluster.team import Team
from mentee.cluster.trainer import Snapshot
from mentee.config import LIMITS
from mentee.core.errors import MenteeError
from mentee.core.messages import Episode, Row
from mentee.demos.inbox import Inbox
from mentee.display import Display, mute_closed_terminal
from mentee.interim_evaluation import evaluate_policy
from mentee.learner.progress import Progress, Report
from mentee.metrics import MetricsLog, Tally, bottleneck
from mentee.run_folder import RunFolder

_STRETCH_SECONDS = 0.5
_ROW_SECONDS = 2
_ADVICE_STEPS = 50_000
_ENDLESS_STEPS = 2000  # of each environment
_OUT_OF_SPACE = (errno.ENOSPC, errno.EDQUOT)
_SIGNAL_REASONS = {signal.SIGINT: "interrupted", signal.SIGTERM: "terminated", signal.SIGHUP: "hung up"}


class Driver:
    def __init__(
        self, plan: Plan, team: Team, folder: RunFolder, display: Display, inbox: Inbox, callbacks: Callbacks
    ) -> None:
        self._plan, self._team, self._folder, self._display, self._inbox = plan, team, folder, display, inbox
        self._callbacks = callbacks
        self._evaluation: Row = {}  # the newest
        self._teacher = {f"demos/{name}": value for name, value in plan.teacher._asdict().items() if value is not None}
        self._advice_due: float = _ADVICE_STEPS
        self._said_endless = False
        self._reason: str | None = None
        self._ordered: str | None = None  # the reason to stop that came from outside

    def run(self) -> Row:
        """Train until a limit, a signal or `mentee stop`, and return the summary."""
        with self._stopping_on_signals():
            try:
                while not (whole := self._train_from_checkpoint()):
                    self._display.say("The new learner goes on from the last checkpoint.")
            except Exception as error:
                self._save_what_is_left()
                if isinstance(error, OSError) and error.errno in _OUT_OF_SPACE:
                    raise MenteeError(
                        f"Cannot write in {self._folder.path}: {error.strerror}. The last checkpoint is whole."
                    ) from None
                raise
        row = whole.row() | self._teacher | self._evaluation
        if self._reason not in ("score", "success") and (advice := self._advise(whole.progress)):
            row["advice"] = advice
        return row | {"reason": self._reason, "bottleneck": bottleneck(row, self._team.layout)}

    def _train_from_checkpoint(self) -> Tally | None:
        """The whole tally once the run has ended, or None if a lost learner has taken it back to the checkpoint."""
        config, checkpoints = self._plan.config, self._folder.checkpoints
        start = checkpoints.manifest().progress if checkpoints.exists() else Progress()
        self._folder.rewind(start.steps)
        whole, recent, saved_at, every = Tally(start), Tally(start), monotonic(), config.eval.every
        with closing(MetricsLog(self._folder)) as log:
            while True:
                report, before = self._advance(), whole.progress.steps
                if report.progress.steps < before:
                    return None
                self._reason = self._order_to_stop() or report.reason_to_stop
                for tally in (whole, recent):
                    tally.add(report, self._team.layout)
                at_limit = self._reason in LIMITS
                due = bool(every and (report.progress.steps // every > before // every or (at_limit and whole.seconds)))
                saved = None
                if self._reason or due or monotonic() - saved_at >= config.checkpoint.seconds:
                    saved_at, saved = monotonic(), self._save()
                if due and saved:
                    self._evaluate(saved)
                if recent.seconds >= _ROW_SECONDS or ((self._reason or due) and recent.seconds):
                    log.write(row := recent.row() | self._teacher | self._evaluation)
                    self._team.publish(row)
                    self._display.show(row, report.progress.budget_spent(config.stop))
                    self._callbacks.call("on_metrics", dict(row))
                    self._offer_advice(report.progress)
                    recent = Tally(report.progress)
                # A limit that only a lost learner reached must be reached again.
                if self._reason and (saved or not at_limit):
                    if not checkpoints.exists():
                        raise MenteeError("The run was stopped while it had no learner, before its first checkpoint.")
                    return whole

    def _advance(self) -> Report:
        if self._folder.path and self._folder.was_deleted:
            self._folder.write_config(self._plan.config)
            raise MenteeError(f"The run's folder was deleted, or moved to another disk. See {self._folder.path}.")
        if added := self._inbox.take():
            self._team.add_demonstrations(added.chunks)
            self._display.say(f"Took in {added.episodes} more demonstrations.")
        report = self._team.advance(min(_STRETCH_SECONDS, self._plan.config.checkpoint.seconds))
        for fault in report.faults:
            self._display.say(fault)
        for event in report.events:
            self._callbacks.call("on_episode" if isinstance(event, Episode) else "on_update", event)
        return report

    def _advise(self, progress: Progress) -> str | None:
        return advise(progress, self._plan.config, self._plan.teacher)

    def _offer_advice(self, progress: Progress) -> None:
        """Once, and only when it has held for a while: every agent passes its teacher's score on its way up."""
        if not (advice := self._advise(progress)):
            self._advice_due = max(self._advice_due, progress.steps + _ADVICE_STEPS)
        elif not progress.episodes:
            if progress.steps >= _ENDLESS_STEPS * self._plan.config.env.count and not self._said_endless:
                self._display.say(advice)
                self._said_endless = True
        elif progress.steps >= self._advice_due and not self._reason:
            self._display.say(advice)
            self._advice_due = math.inf

    def _order_to_stop(self) -> str | None:
        if is_asked_to_stop(self._folder) or self._callbacks.want_to_stop:
            self._ordered = self._ordered or "stopped"
        return self._ordered

    def _save(self) -> Snapshot | None:
        if snapshot := self._team.snapshot():
            self._folder.write_checkpoint(self._plan, snapshot)
            self._callbacks.call("on_checkpoint", self._folder.path, snapshot.progress.steps)
        return snapshot

    def _evaluate(self, snapshot: Snapshot) -> None:
        result = evaluate_policy(self._plan, snapshot.policy)
        scored = snapshot.policy._replace(score=result["mean"])
        best = scored.score is not None and self._folder.offer_best(self._plan, scored)
        self._evaluation = {"eval/score": result["mean"]}
        if "success" in result:
            self._evaluation["eval/success"] = result["success"]
        self._callbacks.call("on_evaluation", result | {"best": best})

    def _save_what_is_left(self) -> None:
        # The error in hand is the one to report, whatever stops this.
        with suppress(Exception):
            if self._save():
                self._display.say(f"Saved a checkpoint. Go on with: mentee resume {self._folder.location}")

    @contextmanager
    def _stopping_on_signals(self) -> Iterator[None]:
        """The first signal ends the run after the batch in hand, with a checkpoint. A second ends it at once."""

        def stop(number: int, _: Any) -> None:
            # A closing terminal's signal comes from the shell and again from the kernel.
            if number == signal.SIGHUP:
                mute_closed_terminal()
            elif self._ordered in _SIGNAL_REASONS.values():
                raise KeyboardInterrupt
            self._team.hurry()
            self._ordered = _SIGNAL_REASONS[signal.Signals(number)]

        on_main_thread = threading.current_thread() is threading.main_thread()
        under_nohup = {signal.SIGHUP} if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else set()
        numbers = _SIGNAL_REASONS.keys() - under_nohup if on_main_thread else set()
        earlier = {number: signal.signal(number, stop) for number in numbers}
        try:
            yield
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)
