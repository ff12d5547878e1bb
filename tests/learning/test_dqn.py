"""DQN and DQfD learn from their defaults."""

import pytest

import mentee

pytestmark = pytest.mark.slow

DQN = "algo.name=dqn", "actors.count=0"


def test_dqn_solves_cartpole():
    run = mentee.train("CartPole-v1", *DQN, run_dir="run", quiet=True)
    assert run.summary["reason"] == "score"
    assert mentee.evaluate(run)["mean"] >= 475


def test_dqn_learns_from_pixels(score_after):
    """Guessing scores 2.5 of 5."""
    assert score_after("tests.envs:Lamp-v0", "dqn", 4.7, steps=10_000) > 4.2


def test_dqn_alone_does_not_open_the_lock(score_after):
    """With one demonstration it does: see `test_one_demonstration_opens_the_lock`."""
    assert score_after("tests.learning.envs:CodeLock-v0", "dqn", 0.95, steps=20_000) == 0
