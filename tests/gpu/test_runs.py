"""Whole runs with the learner on a GPU."""

import numpy as np
import pytest

import mentee
from mentee import MenteeError
from mentee.learner.learner import DeviceWeights
from tests.support.runs import BATCH, resume, state, train

LAMP = "tests.envs:Lamp-v0"
BATCHED = "learner.device=cuda", "actors.inference=batched"


def test_weights_for_batched_inference_stay_on_the_gpu_until_the_best_are_saved(monkeypatch):
    downloaded, download = [], DeviceWeights.arrays.func

    def recorded(weights):
        downloaded.append({tensor.device.type for tensor in weights.tensors.values()})
        return download(weights)

    monkeypatch.setattr(DeviceWeights, "arrays", property(recorded))
    run = train(LAMP, "ppo", *BATCHED, batches=12)
    assert run.summary["steps"] == 12 * BATCH
    assert downloaded == [{"cuda"}]


def test_weights_that_diverge_on_the_gpu_end_the_run():
    with pytest.raises(MenteeError, match="diverged"):
        train("Pendulum-v1", "ppo", *BATCHED, "algo.rate=1e30", batches=12)


@pytest.mark.parametrize("name", ["ppo", "acktr", "sac"])
@pytest.mark.parametrize(("first", "second"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_a_run_goes_on_from_a_checkpoint_of_the_other_device(name, first, second):
    run = train(LAMP, name, f"learner.device={first}", batches=6)
    before = state(run.path)
    assert resume(run.path, f"learner.device={second}", batches=12).summary["updates"] == 2 * run.summary["updates"]
    assert not np.array_equal(state(run.path)["policy.head.weight"], before["policy.head.weight"])


@pytest.mark.parametrize("inference", ["batched", "local"])
def test_actors_on_ray_learn_from_a_learner_on_the_gpu(inference):
    settings = {"learner.device": "cuda", "actors.count": 2, "actors.inference": inference}
    run = mentee.train(LAMP, settings, "stop.score=4.8", "stop.steps=20000", quiet=True)
    assert run.summary["reason"] == "score"
