"""Cloning before any algorithm's own training, so that its first steps are already like the expert's."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mentee.core.batches import Examples
from mentee.learner.algorithm import Algorithm, Stats
from mentee.learner.optimisers import Adam, minimise


class WarmStart:
    """Its optimiser is not saved: a run that resumes in the middle gathers the moments again."""

    def __init__(self, algorithm: Algorithm[Any]) -> None:
        assert algorithm.context.expert
        self._algorithm, self._expert = algorithm, algorithm.context.expert
        self._settings = algorithm.context.config.expert
        self._optimiser = Adam(algorithm.policy.parameters(), self._settings.cloning_rate)
        self._graphed_step = algorithm.graphed(self._step)

    def update(self, done: int) -> Stats:
        self._optimiser.scale_rate(1 - done / self._settings.cloning)
        examples = self._expert.examples(self._settings.batch, self._settings.length)
        stats = self._graphed_step(self._algorithm.augmented(examples))
        if done + 1 == self._settings.cloning:
            if self._settings.release and not self._algorithm.spaces.discrete:
                self._algorithm.policy.set_deviation(self._settings.noise)
            self._algorithm.settle()
        return stats

    def _step(self, examples: Examples) -> Stats:
        stats: Stats = {}
        loss, dense = self._algorithm.expert_term(examples, "simple", stats), self._algorithm.policy.encoder.dense
        if self._settings.sparsity and len(dense):
            loss = loss + self._settings.sparsity * next(dense.parameters()).norm(dim=0).sum()
        minimise(loss, self._optimiser)
        return stats


@contextmanager
def policy_held(algorithm: Algorithm[Any], steps: int) -> Iterator[None]:
    """Within `expert.hold`, undo what an update does to the policy. Untrained values would only lead it astray."""
    algorithm.holding = steps <= algorithm.expert_settings.hold
    named = algorithm.policy.named_parameters() if algorithm.holding else ()
    kept = [(weight, weight.detach().clone()) for name, weight in named if not name.startswith("value_head")]
    yield
    for weight, before in kept:
        weight.data.copy_(before)
