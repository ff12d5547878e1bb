"""How far a run has come, and whether that is far enough."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pydantic import BaseModel

from mentee.core.messages import Episode, SampleResult, mean_of_known
from mentee.core.settings import StopSettings


class Progress(BaseModel):
    steps: int = 0
    frames: int = 0
    episodes: int = 0
    episode_steps: int = 0  # the lengths of those episodes, summed
    seconds: float = 0
    cloned: int = 0  # updates of the warm start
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
            # A slot's last holder may report after the slot has moved on.
            self.next_episodes[slot] = max(number, self.next_episodes.get(slot, 0))

    def budget_spent(self, stop: StopSettings) -> float:
        """The share of the step or time limit, whichever is nearer its end."""
        return min(
            1, max(self.steps / stop.steps if stop.steps else 0, self.seconds / stop.seconds if stop.seconds else 0)
        )

    def reason_to_stop(self, stop: StopSettings) -> str | None:
        if _reaches(self.recent_scores, stop.score, stop.window):
            return "score"
        if _reaches(self.recent_successes, stop.success, stop.window):
            return "success"
        if stop.steps and self.steps >= stop.steps:
            return "steps"
        return "seconds" if stop.seconds and self.seconds >= stop.seconds else None


def _reaches(recent: Sequence[float], mark: float | None, window: int) -> bool:
    return mark is not None and len(recent) >= window and sum(recent[-window:]) / window >= mark


class Update(NamedTuple):
    """The learner has learnt from one batch."""

    steps: int
    measures: dict[str, float]  # `updates` so far, losses, and scheduled settings


@dataclass
class Report:
    """On one stretch of training."""

    progress: Progress
    reason_to_stop: str | None
    measures: dict[str, float]  # as they last stood: losses, updates and the like
    lag: int = 0  # the most in this stretch
    seconds: dict[str, float] = field(default_factory=dict)  # by stage
    faults: list[str] = field(default_factory=list)
    events: list[Episode | Update] = field(default_factory=list)
