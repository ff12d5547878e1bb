"""Small tasks that cannot be solved without one feature each."""

import numpy as np
import pytest

from mentee import MenteeError
from tests.learning.envs import Recall
from tests.support.teachers import demonstrate

pytestmark = pytest.mark.slow

RECALL, DOORS, DIALS, CUE = (f"tests.learning.envs:{name}" for name in ("Recall", "Doors", "Dials", "Cue-v0"))


@pytest.mark.parametrize("algorithm", ["ppo", "impala", "acktr", "pcl", "trust-pcl"])
def test_memory_recalls_a_sign(score_after, algorithm):
    assert score_after(RECALL, algorithm, 1, "network.memory=16") > 0.85


def test_without_memory_the_sign_is_lost(score_after):
    assert score_after(RECALL, "ppo", 1, steps=20_000) < 0.75


def test_memory_is_learnt_from_demonstrations_alone(score_after, tmp_path):
    signs, time = np.arange(20).repeat(Recall.LENGTH) % 2, np.tile(np.arange(Recall.LENGTH), 20)
    last = time == Recall.LENGTH - 1
    observations = np.float32([(2 * signs - 1) * (time == 0), last]).T
    np.savez(file := tmp_path / "games.npz", observations=observations, actions=signs * last, terminations=last)
    assert score_after(RECALL, "bc", 1, "network.memory=16", f"expert.demos={file}", steps=10_000) > 0.85


@pytest.mark.parametrize(
    ("algorithm", "through"),
    [
        ("ppo", "info"),
        ("ppo", "method"),
        ("ppo", "observation"),
        *((name, "info") for name in ("acktr", "trpo", "pcl")),
    ],
)
def test_masks_keep_to_the_open_doors(score_after, algorithm, through):
    """Chance scores 0.25 among the open ones, and a shut one raises."""
    assert score_after(DOORS, algorithm, 0.92, f"env.kwargs.through={through}") > 0.8


def test_sac_keeps_to_the_open_doors(score_after):
    assert score_after(DOORS, "sac", 0.85, "env.kwargs.through=observation") > 0.8


def test_without_masks_a_shut_door_is_tried(score_after):
    with pytest.raises(MenteeError, match="that door is shut"):
        score_after(DOORS, "ppo", 0.9, "env.masks=false")


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("algorithm", ["reinforce", "a2c", "acktr", "trpo", "ppo", "impala", "pcl", "trust-pcl"])
def test_each_part_of_an_action_is_learnt(score_after, algorithm, binary):
    # A batch holds hundreds of these episodes.
    assert score_after(DIALS, algorithm, 0.96, f"env.kwargs.binary={binary}", "stop.window=500") > 0.9


@pytest.mark.parametrize("algorithm", ["ppo", "acktr", "trpo", "sac"])
def test_an_encoder_of_the_users_own_learns(score_after, algorithm):
    assert score_after("CartPole-v1", algorithm, 140, "network.encoder=tests.support.encoders:Mixed") > 110


def test_a_cue_of_a_millionth_is_learnt(score_after):
    assert score_after(CUE, "ppo", 3.9, "env.kwargs.scale=1e-6", steps=20_000) > 3.7


def test_a_cue_of_a_millionth_is_cloned(score_after, tmp_path):
    demos = demonstrate(CUE, lambda observation: int(observation[0] > 0), 10, folder=tmp_path, scale=1e-6)
    assert score_after(CUE, "bc", 4, "env.kwargs.scale=1e-6", f"expert.demos={demos}", steps=1) > 3.7


@pytest.mark.parametrize("algorithm", ["ppo", "acktr"])
def test_the_resnet_learns_from_pixels(score_after, algorithm):
    small = "network.encoder=impala", "network.channels=[4,4]", "env.size=[12,12]"
    assert score_after("tests.envs:Lamp-v0", algorithm, 4.7, *small, steps=60_000) > 4.2
