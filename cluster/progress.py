"""A run's progress and stop rules, and the reports that the training loop sends to the driver."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pydantic import BaseModel

from mentee.core.messages import Episode, SampleResult, mean_of_known
from mentee.core.settings import StopSettings


class Progress(BaseModel):
    """A run's counters and recent results. Checkpoints store them."""

    steps: int = 0
    frames: int = 0
    episodes: int = 0
    episode_steps: int = 0  # the lengths of those episodes, summed
    seconds: float = 0
    cloned: int = 0  # behaviour cloning updates made before training
    recent_scores: list[float] = []
    recent_successes: list[bool] = []
    score_range: tuple[float, float] | None = None  # over the whole run
    recent_info: dict[str, list[float]] = {}  # by key of `env.metrics`
    next_episodes: dict[int, int] = {}  # by slot, so that a resumed run plays no seed twice

    @property
    def score(self) -> float | None:
        return mean_of_known(self.recent_scores)

    @property
    def success(self) -> float | None:
        return mean_of_known(self.recent_successes)

    def add(self, batch: SampleResult, window: int) -> None:
        """Count a batch, and keep the results of the last `window` episodes."""
        self.steps += batch.steps
        self.frames += batch.frames
        self.episodes += len(batch.episodes)
        for episode in batch.episodes:
            self.episode_steps += episode.length
            for key, value in episode.info.items():
                self.recent_info[key] = [*self.recent_info.get(key, ()), value][-window:]
        self.recent_scores = (self.recent_scores + batch.scores)[-window:]
        if any(episode.success is not None for episode in batch.episodes) or self.recent_successes:
            # Some environments give the flag only when it is true.
            earlier = self.recent_successes or [False] * (len(self.recent_scores) - len(batch.episodes))
            self.recent_successes = [*earlier, *(bool(episode.success) for episode in batch.episodes)][-window:]
        if scores := [*batch.scores, *(self.score_range or ())]:
            self.score_range = min(scores), max(scores)
        for slot, number in batch.next_episodes.items():
            # A slot's previous env runner may report after the slot has moved on.
            self.next_episodes[slot] = max(number, self.next_episodes.get(slot, 0))

    def budget_spent(self, stop: StopSettings) -> float:
        """Return the share that has been used of the step limit or the time limit, whichever is nearer its end."""
        of_steps = self.steps / stop.steps if stop.steps else 0
        of_seconds = self.seconds / stop.seconds if stop.seconds else 0
        return min(1, max(of_steps, of_seconds))

    def reason_to_stop(self, stop: StopSettings) -> str | None:
        """Return the name of the `stop` setting whose limit has been reached, if one has."""
        if _reaches(self.recent_scores, stop.score, stop.window):
            return "score"
        if _reaches(self.recent_successes, stop.success, stop.window):
            return "success"
        if stop.steps and self.steps >= stop.steps:
            return "steps"
        if stop.seconds and self.seconds >= stop.seconds:
            return "seconds"
        return None


def _reaches(recent: Sequence[float], target: float | None, window: int) -> bool:
    return target is not None and len(recent) >= window and sum(recent[-window:]) / window >= target


class Update(NamedTuple):
    """The event that the learner has learnt from one batch."""

    steps: int
    measures: dict[str, float]  # `updates` so far, losses, and scheduled settings


@dataclass
class Report:
    """What one call of the training loop reports to the driver."""

    progress: Progress
    reason_to_stop: str | None
    measures: dict[str, float]  # the latest losses, count of updates and the like
    lag: int = 0  # the largest policy lag during the call
    seconds: dict[str, float] = field(default_factory=dict)  # by stage
    faults: list[str] = field(default_factory=list)
    events: list[Episode | Update] = field(default_factory=list)
