"""The best policy so far, judged by the training episodes that follow it."""

from collections.abc import Iterable
from typing import NamedTuple

from mentee.cluster.progress import Progress
from mentee.core.messages import Episode, mean_of_known
from mentee.core.spaces import Arrays

_FEWEST_EPISODES = 20


class PolicyCandidate(NamedTuple):
    """A policy's weights that compete to be kept as the run's best."""

    arrays: Arrays
    steps: int  # the run's step count when this policy began to act
    score: float | None = None


class BestPolicy:
    """Finds the best policy from training episodes, by putting one policy at a time on trial.

    Only episodes that began after a policy did count for it. Earlier ones would credit a policy that has collapsed
    with the good start that an earlier policy made.
    """

    def __init__(self, slots: int) -> None:
        self._slots = slots
        self._on_trial: PolicyCandidate | None = None
        self._scores: list[float] = []
        self._best: PolicyCandidate | None = None

    def observe(self, acting: PolicyCandidate, episodes: Iterable[Episode]) -> None:
        """Record the episodes that ended in a batch. `acting` is the policy that was sent out for that batch."""
        if self._on_trial is None:
            self._on_trial = acting
        trial = self._on_trial
        for episode in episodes:
            began_at = episode.steps - episode.length * self._slots
            if began_at >= trial.steps:
                self._scores.append(episode.score)
        if len(self._scores) >= _episodes_per_trial(self._slots):
            score = sum(self._scores) / len(self._scores)
            if self._best is None or self._best.score is None or score >= self._best.score:
                self._best = trial._replace(score=score)
            self._on_trial = None
            self._scores = []

    def take(self) -> PolicyCandidate | None:
        """Return the best policy whose trial has ended since the last call, if any has."""
        best, self._best = self._best, None
        return best


def newest_score(progress: Progress, slots: int) -> float | None:
    """Estimate the newest policy's score. It has had no trial, so the episodes that led to it stand in for one."""
    return mean_of_known(progress.recent_scores[-_episodes_per_trial(slots) :])


def _episodes_per_trial(slots: int) -> int:
    return max(_FEWEST_EPISODES, 2 * slots)
