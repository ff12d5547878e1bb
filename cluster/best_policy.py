"""The best policy so far, judged by the training episodes that follow it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from mentee.cluster.progress import Progress
from mentee.core.messages import Episode, mean_of_known
from mentee.core.spaces import Arrays
from mentee.learner.learner import DeviceWeights

_FEWEST_EPISODES = 20


class PolicyCandidate(NamedTuple):
    """A policy's weights that compete to be kept as the run's best."""

    arrays: Arrays
    steps: int  # the run's step count when this policy began to act
    score: float | None = None


@dataclass
class _Trial:
    """A policy, and the scores of the episodes that began after it did."""

    weights: DeviceWeights
    steps: int
    scores: list[float] = field(default_factory=list)

    @property
    def score(self) -> float:
        return sum(self.scores) / len(self.scores)


class BestPolicy:
    """Finds the best policy from training episodes, by putting one policy at a time on trial.

    Only episodes that began after a policy did count for it. Earlier ones would credit a policy that has collapsed
    with the good start that an earlier policy made.
    """

    def __init__(self, slots: int) -> None:
        self._slots = slots
        self._trial: _Trial | None = None
        self._best: _Trial | None = None

    def observe(self, acting: DeviceWeights, steps: int, episodes: Iterable[Episode]) -> None:
        """Record the episodes that ended in a batch. `acting` was sent out for that batch, after `steps` steps."""
        trial = self._trial = self._trial or _Trial(acting, steps)
        for episode in episodes:
            began_at = episode.steps - episode.length * self._slots
            if began_at >= trial.steps:
                trial.scores.append(episode.score)
        if len(trial.scores) >= _episodes_per_trial(self._slots):
            if self._best is None or trial.score >= self._best.score:
                self._best = trial
            self._trial = None

    def take(self) -> PolicyCandidate | None:
        """Return the best policy whose trial has ended since the last call, if any has."""
        best, self._best = self._best, None
        return PolicyCandidate(best.weights.arrays, best.steps, best.score) if best else None


def newest_score(progress: Progress, slots: int) -> float | None:
    """Estimate the newest policy's score. It has had no trial, so the episodes that led to it stand in for one."""
    return mean_of_known(progress.recent_scores[-_episodes_per_trial(slots) :])


def _episodes_per_trial(slots: int) -> int:
    return max(_FEWEST_EPISODES, 2 * slots)
