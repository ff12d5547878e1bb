"""Prioritised replay against plain cumulative sums."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mentee.learner.priorities import PrioritisedSampler, SumTree


@settings(derandomize=True, max_examples=50, deadline=None)
@given(size=st.integers(1, 3000), seed=st.integers(0, 100))
def test_the_tree_finds_what_a_cumulative_sum_does(size, seed):
    rng, tree, plain = np.random.default_rng(seed), SumTree(size), np.zeros(size)
    for _ in range(3):
        indices = rng.permutation(size)[: size // 3 + 1]
        plain[indices] = rng.integers(0, 4, len(indices))
        plain[indices[0]] = 1
        tree.set(indices, plain[indices])
    quantiles = np.r_[0, rng.random(100)]
    expected = np.searchsorted(plain.cumsum(), quantiles * plain.sum(), side="right")
    np.testing.assert_array_equal(tree.find(quantiles), expected)
    assert plain[tree.find(np.ones(1))] > 0


def test_steps_are_drawn_by_their_errors_and_weighed_against_that():
    replay = SimpleNamespace(capacity=4, step_numbers=range(4))
    sampler = PrioritisedSampler(replay, exponent=0.5, rng=np.random.default_rng(0))
    sampler.sample(4, correction=1)
    sampler.update(np.arange(4), np.array([1, -4, 9, 16.0]))
    steps, weights = sampler.sample(10_000, correction=1)
    assert np.bincount(steps) / len(steps) == pytest.approx([0.1, 0.2, 0.3, 0.4], abs=0.002)
    np.testing.assert_allclose(weights, 1 / (steps + 1), rtol=1e-3)

    # Steps 0 and 1 leave. Step 4 takes the place of the first, at the highest priority so far.
    replay.step_numbers = range(2, 5)
    steps, _ = sampler.sample(11_000, correction=1)
    assert np.bincount(steps) / len(steps) == pytest.approx([0, 0, 3 / 11, 4 / 11, 4 / 11], abs=0.002)
