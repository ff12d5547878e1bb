"""What passes between the learner and the actors, besides rollouts."""

from dataclasses import dataclass, field
from typing import NamedTuple

from mentee.core.rollout import Rollout
from mentee.core.spaces import Arrays


class Weights(NamedTuple):
    version: int
    arrays: Arrays


@dataclass
class Harvest:
    """The outcome of collecting: experience, and an account of how it was made."""

    rollouts: list[Rollout] = field(default_factory=list)
    steps: int = 0
    frames: int = 0
    scores: list[float] = field(default_factory=list)  # of the whole games that ended
    practice: list[bool] = field(default_factory=list)  # whether each practice episode that ended got through
    next_episodes: dict[int, int] = field(default_factory=dict)  # by slot, the first episode number not yet used
    seconds: dict[str, float] = field(default_factory=dict)  # by stage, summed over actors
    faults: list[str] = field(default_factory=list)  # one line for each emulator that had to be rebuilt
    lag: int = 0

    def absorb(self, other: "Harvest") -> None:
        self.rollouts += other.rollouts
        self.steps += other.steps
        self.frames += other.frames
        self.scores += other.scores
        self.practice += other.practice
        self.next_episodes |= other.next_episodes
        for stage, seconds in other.seconds.items():
            self.seconds[stage] = self.seconds.get(stage, 0) + seconds
        self.faults += other.faults
        self.lag = max(self.lag, other.lag)
