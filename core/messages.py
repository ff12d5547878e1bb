"""The messages that pass between the learner and the env runners."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mentee.core.rollout import Rollout
from mentee.core.spaces import Arrays

Row = dict[str, Any]  # one row of metrics, by name


def mean_of_known(values: Iterable[float | None]) -> float | None:
    """Return the mean of the values that are not None, or None if there are none."""
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None


class Weights(NamedTuple):
    """The policy's parameters and buffers as the env runners receive them, with their version number."""

    version: int
    arrays: Arrays  # empty for a runner that acts through the learner's inference server


class Episode(NamedTuple):
    """The statistics of one finished training episode."""

    score: float
    length: int
    info: dict[str, float]  # the episode's last value for each key in `env.metrics`
    steps: int = 0  # the run's step count after the batch in which it ended; the learner fills this in
    success: bool | None = None  # None unless the environment reports it


class TeacherScore(NamedTuple):
    """How well the demonstrations themselves do, as far as that is known."""

    score: float | None = None  # their mean score
    success: float | None = None  # the share of them that succeed


@dataclass
class SampleResult:
    """The result of sampling: rollouts, and statistics on how they were collected."""

    rollouts: list[Rollout] = field(default_factory=list)
    steps: int = 0
    frames: int = 0
    episodes: list[Episode] = field(default_factory=list)
    curriculum: list[bool] = field(default_factory=list)  # whether each finished curriculum episode succeeded
    next_episodes: dict[int, int] = field(default_factory=dict)  # by slot, the first episode number not yet used
    seconds: dict[str, float] = field(default_factory=dict)  # by stage, summed over env runners
    faults: list[str] = field(default_factory=list)  # one line for each emulator that had to be rebuilt
    lag: int = 0  # how many versions old the weights that acted are

    @property
    def scores(self) -> list[float]:
        return [episode.score for episode in self.episodes]

    def merge(self, other: SampleResult) -> None:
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
