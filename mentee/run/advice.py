"""Advice for a run that finishes no episode, has found no reward, or is stuck at its teacher's score."""

import math

from mentee.cluster.progress import Progress
from mentee.core.messages import TeacherScore
from mentee.core.settings import Config
from mentee.learner.algorithms import find_algorithm
from mentee.run.display import figure

_FEWEST_EPISODES = 20
_FEWEST_STEPS = 100  # of each environment
# A score is near the teacher's within this share of the teacher's score, or of the run's range if that is smaller.
_NEAR = 0.05
_SOLVED = 0.9
_PATIENCE_STEPS = 50_000
_ENDLESS_STEPS = 2000  # of each environment


class Advisor:
    """Decides when advice is shown during training: once, and only after it has held for a while.

    Every agent passes through its teacher's score on its way up, for instance, which calls for none.
    """

    def __init__(self, config: Config, teacher: TeacherScore) -> None:
        self._config = config
        self._teacher = teacher
        self._due: float = _PATIENCE_STEPS
        self._said_endless = False

    def advice_due(self, progress: Progress, stopping: bool) -> str | None:
        """Return the advice to show now, if any."""
        advice = advise(progress, self._config, self._teacher)
        if not advice:
            self._due = max(self._due, progress.steps + _PATIENCE_STEPS)
        elif not progress.episodes:
            if progress.steps >= _ENDLESS_STEPS * self._config.env.count and not self._said_endless:
                self._said_endless = True
                return advice
        elif progress.steps >= self._due and not stopping:
            self._due = math.inf
            return advice
        return None


def advise(progress: Progress, config: Config, teacher: TeacherScore) -> str | None:
    """Return what seems to be holding the run back and how to remedy it, or None if nothing does."""
    steps = progress.steps // config.env.count
    if not progress.episodes and steps >= _FEWEST_STEPS:
        return (
            f"No episode has ended in {steps:,} steps of each environment, so there is no score. "
            "If this task never ends, set env.max_steps."
        )
    if progress.episodes < _FEWEST_EPISODES or progress.score is None or progress.score_range is None:
        return None
    lowest, highest = progress.score_range
    teacher_did_better = teacher.score is not None and teacher.score > highest
    # A constant score other than 0 that matches or beats the teacher's may simply be the most there is.
    may_do_better = teacher.score is None or teacher_did_better or highest == 0
    if lowest == highest and not progress.success and may_do_better:
        remedy = _way_to_reward(config, teacher_did_better)
        return f"The agent has found no reward: every episode has scored {highest:,g}. {remedy}"
    # Where no episode beats the teacher, or nearly all succeed, there may be nothing better to find.
    if teacher.score is None or highest <= teacher.score or (progress.success or 0) >= _SOLVED:
        return None
    if abs(progress.score - teacher.score) <= _NEAR * min(abs(teacher.score), highest - lowest):
        return f"The agent is held at its teacher's score of {figure(teacher.score)}. {_way_past_teacher(config)}"
    return None


def _way_to_reward(config: Config, teacher_did_better: bool) -> str:
    if not config.expert.demos:
        return "Give it a few demonstrations that do, in expert.demos."
    more = "more demonstrations" if teacher_did_better else "demonstrations that succeed"
    if config.expert.starts:
        return f"Train for longer, or add {more}."
    return f"Add {more}, or use a curriculum that starts from the states of action logs, with expert.starts=0.5."


def _way_past_teacher(config: Config) -> str:
    if not find_algorithm(config.algo.name).releases:
        return "Cloning goes no further: leave algo.name out, to learn from rewards too."
    if not config.expert.release:
        return "If it could do better, train with expert.release=true, or a lower expert.weight."
    return "The pull has let go, so the teacher may be near the best. If not, train for longer, or with more noise."
