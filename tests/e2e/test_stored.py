"""What an earlier release stored still opens whole. `stored/VERSION` was written by that release, and never changes."""

import shutil

import pytest

import mentee
from mentee.demos.info import inspect
from mentee.run.folder import RunFolder
from tests.conftest import ROOT

STORED = ROOT / "tests" / "stored"
# What that release's own `evaluate` gave.
SCORES = {
    "0.1.0/lamp-ppo": [2, 1, 2, 4],
    "0.1.0/pole-acktr": [19, 18, 38, 24],
    "0.1.0/pendulum-sac": [-968.8217, -1176.4862, -1028.2693, -1547.9621],
    "0.2.0/car-ppo": [-6.04997, -5.71690, -6.92826, -5.90916],  # with memory and an adaptive weight
    "0.2.0/car-sac": [-4.71029, -4.28848, -5.34110, -4.56155],
    "0.2.0/lamp-ppo": [2, 1, 2, 4],  # with centring
    "0.2.0/taxi-ppo": [-30, -30, -30, -30],  # with masks
}


@pytest.fixture(params=SCORES)
def run(request, tmp_path):
    return shutil.copytree(STORED / request.param, tmp_path / request.param)


def test_a_run_plays_as_it_did(run):
    scores = mentee.evaluate(run, "eval.greedy=false", episodes=4)["scores"]
    assert scores == pytest.approx(SCORES[f"{run.parent.name}/{run.name}"], rel=1e-3)


def test_a_run_trains_on_with_its_own_network_and_replay(run):
    checkpoints = RunFolder(run).checkpoints
    before, replay = checkpoints.load().state, list(checkpoints.replay_chunks())
    assert mentee.resume(run, "stop.steps=128", quiet=True).summary["steps"] == 128
    assert checkpoints.load().state.keys() == before.keys() | {"reward_normaliser.largest"}
    assert list(checkpoints.replay_chunks())[: len(replay)] == replay
    config = RunFolder(run).read_config()
    assert config["network"]["centre"] == (run.parts[-2:] == ("0.2.0", "lamp-ppo"))
    assert not config["algo"].get("time_baseline")
    assert (config["expert"]["release"], config["expert"]["cloning"]) == (False, 0)


@pytest.mark.parametrize("name", ["mountain-car.json", "mountain-car.npz"])
def test_a_demonstration_still_fits(name):
    facts = inspect(STORED / "0.1.0" / name, "mountain-car-sac")
    assert (facts["steps"], facts["scores"], facts["misfits"]) == ([78], [pytest.approx(92.2)], [])


@pytest.mark.parametrize("name", ["td3", "trust-pcl"])
def test_a_checkpoint_of_format_1_with_copies_of_its_policy_trains_on(name, tmp_path):
    """The copies have image normalisers too, whose arrays have other names in format 2."""
    run = shutil.copytree(STORED / "checkpoint-1" / name, tmp_path / name)
    assert mentee.resume(run, "stop.steps=64", quiet=True).summary["steps"] == 64
