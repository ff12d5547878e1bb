"""Fault tolerance: train until a part of the run is lost, replace what is missing, and go on."""

from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import replace
from time import monotonic, sleep

from mentee.cluster.progress import Progress, Report
from mentee.core.errors import MenteeError
from mentee.replay.store.base import StoreLost

_LOSSES_ALLOWED_IN_A_ROW = 2
# Losses are no longer in a row once an episode has ended, or training has gone on for this long.
_HEALTHY_SECONDS = 30
_RETRY_SECONDS = 0.05

STORE = "replay"
PATIENCE_SECONDS = 120


class Lost(MenteeError):
    """Raised when a process or a node is gone, or something that it held."""


LOSSES = (Lost, StoreLost)


class Supervisor(ABC):
    """The base class of both backends, which repairs the run before each call of the training loop.

    It gives up when one part is lost too many times in a row, or when training stands still for too long.
    """

    def __init__(self, patience: float) -> None:
        """`patience` is the number of seconds for which training may stand still."""
        self._patience = patience
        self._report = Report(Progress(), None, {})
        self._notices: list[str] = []
        self._restarts = 0
        self._losses_in_a_row: Counter[str] = Counter()
        # A new learner repeats the steps since the last checkpoint. Only progress beyond this is a sign of health.
        self._furthest = Progress()
        self._healthy_seconds = 0.0
        self._paused_seconds = 0.0
        self._just_lost = False
        self._trained_at = monotonic()

    def train(self, seconds: float) -> Report:
        """Train for about this long, and report on it.

        This returns even while training stands still, so that the driver can answer signals and commands.
        """
        report = self._attempt(seconds) or replace(self._report, seconds={}, faults=[], events=[])
        self._restarts += len(report.faults)
        faults = self._notices + report.faults
        self._notices = []
        return replace(report, measures=report.measures | {"restarts": self._restarts}, faults=faults)

    def note_pause(self, seconds: float) -> None:
        self._paused_seconds += seconds

    @abstractmethod
    def _repair(self) -> str | None:
        """Take the next steps in starting what is missing, and return what training still waits for, if anything."""

    @abstractmethod
    def _run_loop(self, seconds: float) -> Report: ...

    @abstractmethod
    def _handle_loss(self, loss: MenteeError) -> None:
        """Find out which parts are gone, so that `_repair` replaces them, and call `_count_loss` for each."""

    def _log_tail(self, part: str) -> str:
        """Return the end of a lost part's log, for an error message."""
        return ""

    def _count_loss(self, part: str, loss: MenteeError) -> None:
        self._restarts += 1
        self._losses_in_a_row[part] += 1
        if (count := self._losses_in_a_row[part]) > _LOSSES_ALLOWED_IN_A_ROW:
            raise MenteeError(
                f"Lost {part} {count} times in a row, with no episode finished in between. {loss}"
                + self._log_tail(part)
            ) from None
        self._notices.append(f"Lost {part}, and replacing it.")

    def _attempt(self, seconds: float) -> Report | None:
        """Repair the run and call the training loop once. Return None if a part is still missing, or is lost now."""
        try:
            waiting_for = self._repair()
            if not waiting_for:
                if self._just_lost:
                    # An empty call reports what was achieved before the loss, however soon the next loss comes.
                    seconds = 0
                self._report = self._run_loop(seconds)
                self._note_health(self._report.progress, seconds)
                return self._report
        except LOSSES as loss:
            self._just_lost = True
            self._healthy_seconds = 0
            self._trained_at = monotonic()
            self._handle_loss(loss)
            return None
        if monotonic() - self._trained_at > self._patience:
            raise MenteeError(f"Training stood still for {self._patience:.0f} s (actors.wait). {waiting_for}")
        sleep(_RETRY_SECONDS)
        return None

    def _note_health(self, progress: Progress, seconds: float) -> None:
        self._just_lost = False
        self._trained_at = monotonic()
        if progress.steps > self._furthest.steps:
            self._healthy_seconds += seconds
            if progress.episodes > self._furthest.episodes or self._healthy_seconds > _HEALTHY_SECONDS:
                self._losses_in_a_row.clear()
            self._furthest = progress
