"""What an earlier release stored still opens whole. `stored/VERSION` was written by that release, and never changes."""

import shutil

import pytest

import mentee
from mentee.demos.converting import inspect
from mentee.run_folder import RunFolder
from tests.conftest import ROOT

STORED = ROOT / "tests" / "stored" / "0.1.0"
# What that release's own `evaluate` gave.
SCORES = {
    "lamp-ppo": [2, 1, 2, 4],
    "pole-acktr": [19, 18, 38, 24],
    "pendulum-sac": [-968.8217, -1176.4862, -1028.2693, -1547.9621],
}


@pytest.fixture(params=SCORES)
def run(request, tmp_path):
    return shutil.copytree(STORED / request.param, tmp_path / request.param)


def test_a_run_plays_as_it_did(run):
    assert mentee.evaluate(run, "eval.greedy=false", episodes=4)["scores"] == pytest.approx(SCORES[run.name], rel=1e-3)


def test_a_run_trains_on_with_its_own_network_and_replay(run):
    checkpoints = RunFolder(run).checkpoints
    before, replay = checkpoints.load().state, list(checkpoints.replay_chunks())
    assert mentee.resume(run, "stop.steps=128", quiet=True).summary["steps"] == 128
    assert checkpoints.load().state.keys() == before.keys()
    assert list(checkpoints.replay_chunks())[: len(replay)] == replay
    assert RunFolder(run).read_config()["network"]["centre"] is False


@pytest.mark.parametrize("name", ["mountain-car.json", "mountain-car.npz"])
def test_a_demonstration_still_fits(name):
    facts = inspect(STORED / name, "mountain-car-sac")
    assert (facts["steps"], facts["scores"], facts["misfits"]) == ([78], [pytest.approx(92.2)], [])
