"""What the networks read when they learn from demonstrations: fitted features, and shifted images."""

import numpy as np
import pytest
import torch

from mentee.core.actions import DiscreteActions
from mentee.core.nn.features import Features, feature_width
from mentee.core.settings import NetworkSettings
from mentee.core.spaces import Image, Numbers, Spaces
from mentee.learner.imitation.augmentation import shift_images

ACTIONS = DiscreteActions(count=2)


def fitted(parts, samples, **network):
    spaces, network = Spaces(vector_parts=parts, actions=ACTIONS), NetworkSettings(fitted=True, **network)
    features = Features(spaces, network)
    features.fit(torch.tensor(samples))
    assert len(features.noise) == feature_width(spaces, network)
    return features


def test_numbers_and_differences_are_standardised_with_a_floor():
    features = fitted((Numbers(shape=(3,)),), [[1.0, 0.5, 7], [5, 2.5, 7.002]], differences=[(0, 1)])
    expected = [(7 - 3) / 2, (1 - 1.5) / 1, (7.101 - 7.001) / 0.05, (6 - 1.5) / 1]
    assert features(torch.tensor([7, 1, 7.101])).tolist() == pytest.approx(expected, rel=1e-3)
    assert features.noise.tolist() == pytest.approx([1, 1, 0.1, 0.1])


def test_an_observation_on_a_small_scale_is_not_flattened():
    features = fitted((Numbers(shape=(1,)),), [[-1e-4], [1e-4]])
    assert features(torch.tensor([2e-4])).item() == pytest.approx(2)


def test_a_number_that_never_moved_has_the_others_scale_and_far_values_stay_apart():
    features = fitted((Numbers(shape=(2,)),), [[20.0, 61], [60, 61]])
    read = features(torch.tensor([[0.0, 11], [0, 261], [0, 361], [0, 461]]))[:, 1]
    assert read.tolist() == pytest.approx([-2.5, 10, 10 + np.arcsinh(5), 10 + np.arcsinh(10)])


def test_a_shift_moves_a_stack_together_and_repeats_its_edges():
    spaces = Spaces(images=(Image(shape=(42, 84, 3)),), actions=ACTIONS, stack=2)
    frames = np.random.default_rng(0).integers(256, size=(300, 2, 42, 84, 3), dtype=np.uint8)
    shifted = shift_images({"image": torch.tensor(frames)}, spaces, np.random.default_rng(0))["image"].numpy()
    padded, found = np.pad(frames, [(0, 0), (0, 0), (2, 2), (4, 4), (0, 0)], "edge"), set()
    for before, after in zip(padded, shifted, strict=True):
        (move,) = ((y, x) for y, x in np.ndindex(5, 9) if np.array_equal(before[:, y : y + 42, x : x + 84], after))
        found.add(move)
    assert len(found) == 45
