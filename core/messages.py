"""What passes between the learner and the actors, besides rollouts."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mentee.core.rollout import Rollout
from mentee.core.spaces import Arrays

Row = dict[str, Any]  # of metrics


def mean_of_known(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None


class Weights(NamedTuple):
    version: int
    arrays: Arrays


class Episode(NamedTuple):
    """A whole game that was played in training."""

    score: float
    length: int
    info: dict[str, float]  # the last value of each key in `env.metrics` that it had
    steps: int = 0  # the run's, once the learner has counted the batch in which it ended
    success: bool | None = None  # if the environment says


class TeacherScore(NamedTuple):
    """How the demonstrations themselves do, as far as that is known."""

    score: float | None = None  # their mean
    success: float | None = None  # the share of them that succeed


@dataclass
class SampleResult:
    """The outcome of collecting: experience, and an account of how it was made."""

    rollouts: list[Rollout] = field(default_factory=list)
    steps: int = 0
    frames: int = 0
    episodes: list[Episode] = field(default_factory=list)
    curriculum: list[bool] = field(default_factory=list)  # whether each practice episode that ended got through
    next_episodes: dict[int, int] = field(default_factory=dict)  # by slot, the first episode number not yet used
    seconds: dict[str, float] = field(default_factory=dict)  # by stage, summed over actors
    faults: list[str] = field(default_factory=list)  # one line for each emulator that had to be rebuilt
    lag: int = 0

    @property
    def scores(self) -> list[float]:
        return [episode.score for episode in self.episodes]

    def merge(self, other: "SampleResult") -> None:
        self.rollouts += other.rollouts
        self.steps += other.steps
        self.frames += other.frames
        self.episodes += other.episodes
        self.curriculum += other.curriculum
        self.next_episodes |= other.next_episodes
        for stage, seconds in other.seconds.items():
            self.seconds[stage] = self.seconds.get(stage, 0) + seconds
        self.faults += other.faults
        self.lag = max(self.lag, other.lag)
