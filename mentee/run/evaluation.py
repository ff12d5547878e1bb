"""Evaluation during training."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, wait
from functools import partial
from typing import Any

from mentee.actors.evaluation import EvaluatedEpisode, Evaluator, mean_score, success_entry
from mentee.actors.process_pool import ProcessPool
from mentee.cluster.best_policy import PolicyCandidate
from mentee.cluster.spec import RunSpec
from mentee.core.errors import MenteeError
from mentee.core.nn.policy import PolicySpec
from mentee.core.seeds import FIRST_INTERIM_EPISODE
from mentee.core.settings import Config
from mentee.core.spaces import Arrays
from mentee.run.trained import policy_to_play
from mentee.run.worker import Unavailable, Worker

# Training waits while more evaluations than this are unfinished, since each holds a copy of the weights.
MOST_PENDING = 8
_ATTEMPTS = 2

_Outcome = list[EvaluatedEpisode] | str  # the episodes, or the error that ended them


class Evaluations:
    """A run's queue of policies to score. Another process plays them in turn, while training goes on."""

    def __init__(self, spec: RunSpec) -> None:
        self._spec = spec
        self._play = partial(_play, spec.policy_spec, spec.config)
        self._worker = Worker(self._play)
        self._pending: deque[tuple[PolicyCandidate, Future[_Outcome]]] = deque()
        self._plays_here = False

    @property
    def pending(self) -> int:
        """The number of evaluations whose results have not been taken."""
        return len(self._pending)

    def submit(self, candidate: PolicyCandidate) -> None:
        self._pending.append((candidate, self._worker.submit(candidate.arrays)))

    def wait_if_full(self, seconds: float) -> bool:
        """Return whether the queue is too long for training to go on. If so, first wait a while for the oldest."""
        if self.pending <= MOST_PENDING:
            return False
        wait([self._pending[0][1]], seconds)
        return True

    def results(self, wait_for_all: bool) -> Iterator[tuple[PolicyCandidate, dict[str, Any]]]:
        """Yield each policy that has been scored, oldest first, with the result that `Callback.on_evaluation` gets."""
        while self._pending and (wait_for_all or self._plays_here or self._pending[0][1].done()):
            candidate, future = self._pending.popleft()
            episodes = self._outcome(candidate, future)
            if isinstance(episodes, str):
                self._spec.announce(f"An evaluation was given up after {episodes}")
                episodes = []
            mean = mean_score(episodes, self._spec.config.eval.ceiling)
            scores = [episode.score for episode in episodes]
            result = {"steps": candidate.steps, "mean": mean, "scores": scores, **success_entry(episodes)}
            yield candidate._replace(score=mean), result

    def close(self) -> None:
        self._worker.close()

    def _outcome(self, candidate: PolicyCandidate, future: Future[_Outcome]) -> _Outcome:
        try:
            return future.result()
        except Unavailable as obstacle:
            if not self._plays_here:
                self._spec.announce(f"Training waits for evaluations, which cannot run in another process: {obstacle}")
                self._plays_here = True
            return self._play(candidate.arrays)
        except (MenteeError, OSError) as error:
            return str(error)


def check_can_evaluate(spec: RunSpec) -> None:
    """Raise an error if evaluation's environments cannot run beside training's. Some allow only one instance."""
    config = spec.config
    one_step = config.eval.model_copy(update={"max_steps": 1, "episodes": min(config.eval.episodes, config.env.count)})
    for _ in range(_ATTEMPTS):
        outcome = _play(spec.policy_spec, config.model_copy(update={"eval": one_step}), arrays=None)
        if not isinstance(outcome, str):
            return
    raise MenteeError(
        f"eval.every needs more instances of {config.env.id} beside training's, and one failed with {outcome}. "
        "Leave it out: the best policy is kept without it."
    )


def _play(policy_spec: PolicySpec, config: Config, arrays: Arrays | None) -> _Outcome:
    """Play one evaluation. All play the same seeds, so that less of the difference between two is due to chance."""
    numbers = range(FIRST_INTERIM_EPISODE, FIRST_INTERIM_EPISODE + config.eval.episodes)
    try:
        policy = policy_to_play(policy_spec)
        if arrays:
            policy.load_arrays(arrays)
        # On one core, which leaves the others to training.
        return Evaluator.of(policy, config).play(numbers, pool=ProcessPool(1))
    except Exception as error:  # Training survives an environment's errors, so it survives them here too.
        return f"{type(error).__name__}: {error}"
