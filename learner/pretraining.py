"""What comes before any algorithm's own training: the policy clones the expert, and the values learn its returns."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from mentee.core.batches import ExpertBatch, SequenceBatch
from mentee.learner.algorithm import Algorithm, Stats
from mentee.learner.losses import path_returns
from mentee.learner.optimisers import Adam, minimise

# Steps of reward before the values bootstrap. Whole returns would be wrong for episodes that ran out of time.
_VALUE_HORIZON = 16


class Pretraining:
    """Its optimisers are not saved: a run that resumes in the middle gathers the moments again."""

    def __init__(self, algorithm: Algorithm[Any]) -> None:
        assert algorithm.context.expert
        self._algorithm, self._expert = algorithm, algorithm.context.expert
        self._settings = algorithm.context.expert_settings
        self._optimiser = Adam(algorithm.policy.parameters(), self._settings.cloning_rate)
        self._graphed_step = algorithm.graphed(self._step)
        self._value_optimiser = None
        if algorithm.critic and algorithm.release and not math.isnan(algorithm.context.teacher):
            self._value_optimiser = Adam(algorithm.critic.parameters(), self._settings.cloning_rate)

    def update(self, done: int) -> Stats:
        left = 1 - done / self._settings.cloning
        self._optimiser.scale_rate(left)
        examples = self._algorithm.demonstrated(self._settings.batch)
        self._algorithm.update_batch_norms(examples.states)
        stats = self._graphed_step(self._algorithm.augmented(examples))
        if self._value_optimiser and done % 2:
            self._value_optimiser.scale_rate(left)
            minimise(
                self._value_loss(self._expert.windows(self._settings.batch, _VALUE_HORIZON)), self._value_optimiser
            )
        if done + 1 == self._settings.cloning:
            if self._settings.release and not self._algorithm.spaces.discrete:
                self._algorithm.policy.set_deviation(self._settings.noise)
            self._algorithm.sync_targets()
        return stats

    def _step(self, examples: ExpertBatch) -> Stats:
        stats: Stats = {}
        minimise(self._algorithm.expert_term(examples, "simple", stats), self._optimiser)
        return stats

    def _value_loss(self, paths: SequenceBatch) -> torch.Tensor:
        algorithm = self._algorithm
        first, last = (algorithm.values(algorithm.policy.normalise(paths.states_at(end))) for end in (0, -1))
        returns, discounts = path_returns(paths, algorithm.reward_normaliser(paths.rewards), algorithm.settings.gamma)
        return (first - returns - discounts * last.detach()).square().mean()


@contextmanager
def policy_held(algorithm: Algorithm[Any], steps: int) -> Iterator[None]:
    """Undo what an update does to the policy within `expert.hold`, and a falling part of it within `expert.ramp`.

    Young values point beyond what they have seen, and the first failures that correct them come a whole episode later.
    """
    settings = algorithm.expert_settings
    algorithm.holding = steps <= settings.hold
    share = 0 if algorithm.holding else (steps - settings.hold) / max(settings.ramp, 1)
    named = algorithm.policy.named_parameters() if share < 1 else ()
    kept = [(weight, weight.detach().clone()) for name, weight in named if not name.startswith("value_head")]
    yield
    for weight, before in kept:
        weight.data.copy_(before.lerp(weight, share) if share else before)
