"""Pretraining on demonstrations, and the hold that protects the cloned policy while the values catch up."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from mentee.core.batches import ExpertBatch, SequenceBatch
from mentee.learner.algorithm import Algorithm, Stats
from mentee.learner.losses import n_step_returns
from mentee.learner.optimisers import Adam, minimise

# The n of the critic's n-step targets. Monte Carlo returns would be wrong for truncated episodes.
_VALUE_HORIZON = 16


class Pretraining:
    """Behavioural cloning before an algorithm's own training, while any critic learns the demonstrations' returns.

    Its optimisers are not saved: a run that resumes in the middle estimates Adam's moments again.
    """

    def __init__(self, algorithm: Algorithm[Any]) -> None:
        assert algorithm.context.expert
        self._algorithm = algorithm
        self._expert = algorithm.context.expert
        self._settings = algorithm.context.expert_settings
        self._optimiser = Adam(algorithm.policy.parameters(), self._settings.cloning_rate)
        self._graphed_step = algorithm.graphed(self._step)
        self._value_optimiser = None
        if algorithm.critic and algorithm.release and not math.isnan(algorithm.context.teacher):
            self._value_optimiser = Adam(algorithm.critic.parameters(), self._settings.cloning_rate)

    def update(self, done: int) -> Stats:
        """Take one update, after `done` earlier ones. Every second one also trains the critic."""
        rate_factor = 1 - done / self._settings.cloning
        self._optimiser.scale_rate(rate_factor)
        examples = self._algorithm.sample_demonstrations(self._settings.batch)
        self._algorithm.update_batch_norms(examples.states)
        stats = self._graphed_step(self._algorithm.augmented(examples))
        if self._value_optimiser and done % 2 == 1:
            self._value_optimiser.scale_rate(rate_factor)
            sequences = self._expert.windows(self._settings.batch, _VALUE_HORIZON)
            minimise(self._value_loss(sequences), self._value_optimiser)
        if done + 1 == self._settings.cloning:
            if self._settings.release and not self._algorithm.spaces.discrete:
                self._algorithm.policy.set_deviation(self._settings.noise)
            self._algorithm.sync_targets()
        return stats

    def _step(self, examples: ExpertBatch) -> Stats:
        stats: Stats = {}
        minimise(self._algorithm.expert_term(examples, "simple", stats), self._optimiser)
        return stats

    def _value_loss(self, sequences: SequenceBatch) -> torch.Tensor:
        algorithm = self._algorithm
        first_values = algorithm.values(algorithm.policy.normalise(sequences.states_at(0)))
        last_values = algorithm.values(algorithm.policy.normalise(sequences.states_at(-1)))
        rewards = algorithm.reward_normaliser(sequences.rewards)
        returns, discounts = n_step_returns(sequences, rewards, algorithm.settings.gamma)
        return (first_values - returns - discounts * last_values.detach()).square().mean()


@contextmanager
def policy_held(algorithm: Algorithm[Any], steps: int) -> Iterator[None]:
    """Undo what an update does to the policy within `expert.hold`, and a falling part of it within `expert.ramp`.

    A barely trained critic favours actions that it has not seen, and the first failures that correct it come a whole
    episode later.
    """
    settings = algorithm.expert_settings
    algorithm.holding = steps <= settings.hold
    share_kept = 0 if algorithm.holding else (steps - settings.hold) / max(settings.ramp, 1)
    if share_kept >= 1:
        yield
        return
    snapshot = [
        (weight, weight.detach().clone())
        for name, weight in algorithm.policy.named_parameters()
        if not name.startswith("value_head")
    ]
    yield
    for weight, before in snapshot:
        weight.data.copy_(before.lerp(weight, share_kept) if share_kept else before)
