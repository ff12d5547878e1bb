"""Every algorithm learns from its defaults, as judged on episodes that it did not train on."""

import numpy as np
import pytest

from tests.learning.envs import Lock

pytestmark = pytest.mark.slow

LEARNERS = [
    "reinforce",
    "a2c",
    "acktr",
    "trpo",
    "ppo",
    "ppo algo.variant=kl",
    "impala",
    "sac",
    "sac algo.variant=original",
    "pcl",
    "pcl algo.variant=unified",
    "trust-pcl",
]


@pytest.mark.parametrize("algorithm", LEARNERS)
def test_it_balances_a_pole_five_times_as_long_as_chance(score_after, algorithm):
    assert score_after("CartPole-v1", algorithm, 140) > 110


@pytest.mark.parametrize("algorithm", LEARNERS)
def test_it_learns_continuous_actions(score_after, algorithm):
    assert score_after("tests.learning.envs:Steer-v0", algorithm, -3.5) > -5


@pytest.mark.parametrize("algorithm", ["acktr", "ppo", "sac", "pcl", "pcl algo.variant=unified", "trust-pcl"])
def test_it_learns_from_pixels(score_after, algorithm):
    """Guessing scores 2.5 of 5."""
    assert score_after("tests.envs:Lamp-v0", algorithm, 4.7, steps=60_000) > 4.2


@pytest.mark.parametrize(("seed", "kwargs"), [*((seed, {}) for seed in range(5)), (0, {"shown": "number"})])
def test_acktr_aims_at_a_cue_in_lopsided_bounds(score_after, seed, kwargs):
    settings = {"seed": seed, "env.kwargs": kwargs}
    assert score_after("tests.learning.envs:Aim", "acktr", 9.5, settings, steps=1_000_000) >= 9.3


@pytest.mark.parametrize("algorithm", [*LEARNERS, "dqn", "bc"])
def test_one_demonstration_opens_the_lock(score_after, algorithm, tmp_path):
    last = np.arange(len(Lock.CODE)) == len(Lock.CODE) - 1
    np.savez(
        demonstration := tmp_path / "opening.npz",
        observations=np.eye(len(last), len(last) + 1, dtype=np.float32),
        actions=Lock.CODE,
        rewards=last.astype(float),
        terminations=last,
        truncations=np.zeros_like(last),
    )
    assert (
        score_after("tests.learning.envs:CodeLock-v0", algorithm, 0.95, f"expert.demos={demonstration}", steps=20_000)
        > 0.75
    )


def test_the_lock_stays_shut_without_one(score_after):
    assert score_after("tests.learning.envs:CodeLock-v0", "ppo", 0.95, steps=20_000) == 0
