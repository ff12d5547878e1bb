"""Masks and several action parts, against PyTorch's own distributions."""

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.distributions import Categorical, kl_divergence
from torch.testing import assert_close

from mentee.core.actions import DiscreteActions, MultiActions
from mentee.core.nn.policy import Policy, PolicySpec
from mentee.core.settings import NetworkSettings
from mentee.core.spaces import MASK, VECTOR, Numbers, Spaces
from tests.support.probes import scramble


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(st.lists(st.integers(1, 5), min_size=1, max_size=4), st.integers(0, 100))
def test_masked_parts_are_independent_choices_among_what_is_allowed(counts, seed):
    actions = MultiActions(parts=[DiscreteActions(count=n) for n in counts], shape=(len(counts),), dtype="int64")
    spaces = Spaces(vector_parts=(Numbers(shape=(3,)),), actions=actions, masked=True)
    torch.manual_seed(seed)
    policy, rng = (
        scramble(Policy(PolicySpec(spaces=spaces, network=NetworkSettings(hidden=[])))),
        np.random.default_rng(seed),
    )
    mask = rng.random((50, sum(counts))) < 0.5
    np.put_along_axis(mask, actions.columns(rng.integers(counts, size=(50, len(counts)))), True, axis=1)
    mask, found, expected = torch.tensor(mask), [], []
    for vectors in torch.randn(2, 50, 3):
        found.append(policy({VECTOR: vectors[:, None], MASK: mask[:, None]})[0])
        logits = policy.head(vectors).masked_fill(~mask, -torch.inf).split(counts, dim=1)
        expected.append([Categorical(logits=part) for part in logits])
    drawn, log_probs = found[0].sample(torch.tensor(actions.noise(rng, 50)))
    assert mask.gather(1, torch.tensor(actions.columns(drawn.numpy()))).all()
    assert_close(log_probs, sum(part.log_prob(column) for part, column in zip(expected[0], drawn.T, strict=True)))
    assert_close(found[0].entropy(), sum(part.entropy() for part in expected[0]))
    assert_close(found[0].kl(found[1]), sum(map(kl_divergence, *expected, strict=True)))
    means = [part.logits.where(part.logits.isfinite(), torch.nan).nanmean(1) for part in expected[0]]
    assert_close(found[0].mean_log_prob(), sum(means))
