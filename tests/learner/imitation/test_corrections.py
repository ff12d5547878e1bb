"""What corrections say, on a demonstration whose hand carries one thing towards another, past a third."""

import numpy as np
import pytest
import torch

from mentee.core.batches import SequenceBatch
from mentee.core.spaces import VECTOR
from mentee.learner.imitation.corrections import corrected

POINTS = [[0, 1], [2, 3], [4, 5], [6, 7]]
SPEED, ACTION, COUNT = 0.01, [0.3, 0.4, -1], 4000


@pytest.fixture(scope="module")
def examples():
    before = torch.tensor([0, 0, 0.01, 0, 0.06, 0.08, 1, 1, 7])
    after = before + SPEED * torch.tensor([*ACTION[:2], *ACTION[:2], 0, 0, 0, 0, 0])
    states = torch.stack([before, after])[:, None, None].expand(2, COUNT, 1, -1)
    ones = torch.ones(1, COUNT)
    steps = SequenceBatch({VECTOR: states}, torch.tensor(ACTION).expand(1, COUNT, -1), ones, ones, 0 * ones, 0 * ones)
    examples = corrected(steps, POINTS, 72, np.random.default_rng(0))
    return (examples.states[VECTOR][:, 0] - before).numpy(), examples.actions.numpy()


def test_the_action_undoes_the_hands_offset_from_its_target(examples):
    shifts, actions = examples
    offsets = shifts[:, :2] - shifts[:, 4:6]
    np.testing.assert_allclose(actions[:, :2], (ACTION[:2] - offsets / (12 * SPEED)).clip(-1, 1), atol=1e-4)
    assert offsets.std() == pytest.approx(SPEED + 0.3 * 0.1, rel=0.1)


def test_what_is_carried_stays_in_the_hand_and_the_rest_has_no_bearing(examples):
    shifts, actions = examples
    np.testing.assert_allclose(shifts[:, 2:4], shifts[:, :2], atol=1e-6)
    bystander = shifts[:, 6] - shifts[:, 4]
    assert bystander.std() == pytest.approx(12 * SPEED, rel=0.1)
    assert abs(np.corrcoef(bystander, actions[:, 0])[0, 1]) < 0.05
    assert (shifts[:, 8] == 0).all() and (actions[:, 2] == -1).all()
