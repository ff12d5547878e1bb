"""The best policy so far, judged by the training episodes that follow it."""

from collections.abc import Iterable
from typing import NamedTuple

from mentee.cluster.progress import Progress
from mentee.core.messages import Episode, mean_of_known
from mentee.core.spaces import Arrays

_FEWEST_EPISODES = 20


class PolicyCandidate(NamedTuple):
    arrays: Arrays
    steps: int  # of the run, when it began to act
    score: float | None = None


class BestPolicy:
    """Only episodes that began after a policy count for it. Earlier ones would credit a wreck with their good start."""

    def __init__(self, slots: int) -> None:
        self._slots = slots
        self._on_trial: PolicyCandidate | None = None
        self._scores: list[float] = []
        self._best: PolicyCandidate | None = None

    def observe(self, acting: PolicyCandidate, episodes: Iterable[Episode]) -> None:
        """The policy that was given a batch to play, and the episodes that ended in that."""
        trial = self._on_trial = self._on_trial or acting
        self._scores += [game.score for game in episodes if game.steps - game.length * self._slots >= trial.steps]
        if len(self._scores) >= _episodes_per_trial(self._slots):
            score = sum(self._scores) / len(self._scores)
            if self._best is None or self._best.score is None or score >= self._best.score:
                self._best = trial._replace(score=score)
            self._on_trial, self._scores = None, []

    def take(self) -> PolicyCandidate | None:
        """The best since the last call."""
        best, self._best = self._best, None
        return best


def newest_score(progress: Progress, slots: int) -> float | None:
    """The newest policy has had no trial, so the episodes that led to it stand in for one."""
    return mean_of_known(progress.recent_scores[-_episodes_per_trial(slots) :])


def _episodes_per_trial(slots: int) -> int:
    return max(_FEWEST_EPISODES, 2 * slots)
