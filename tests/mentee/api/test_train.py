"""A run in the user's own program leaves that as it was."""

import gc
import os
import random
import subprocess
import sys
import threading
import weakref

import numpy as np
import pytest
import torch

import mentee
from mentee.learner.learner import Learner
from tests.support.demos import saved
from tests.support.runs import resume, train

BESIDE_THE_USERS_RUN = """
import mentee, wandb
mine = wandb.init(project="mine")
mentee.train("CartPole-v1", "actors.count=0", "stop.steps=1", "wandb.project=theirs", quiet=True)
assert wandb.run is mine and "score" not in dict(mine.summary)
mine.log({"still": 1})
mine.finish()
"""


def process_state():
    generators = random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()
    return generators, torch.backends.cudnn.deterministic, torch.get_num_threads(), torch.tensor(1e-40).item()


@pytest.mark.parametrize("name", ["acktr", "sac"])
def test_no_generator_flag_thread_or_memory_is_left_changed(monkeypatch, record, name):
    algorithms, save = [], Learner.state
    monkeypatch.setattr(Learner, "state", lambda self: algorithms.append(weakref.ref(self.algorithm)) or save(self))
    settings = {"expert.demos": saved(record("CartPole-v1")), "actors.inference": "batched"}
    before, threads = process_state(), set(threading.enumerate())
    gc.disable()
    try:
        run = resume(train("CartPole-v1", name, settings), batches=16)
        assert [algorithm() for algorithm in algorithms] == [None, None]
    finally:
        gc.enable()
    mentee.evaluate(run, episodes=1)
    mentee.load(run).make_env().close()
    np.testing.assert_equal(process_state(), before)
    assert set(threading.enumerate()) <= threads


def test_doom_neither_changes_the_current_folder_nor_litters_it(monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        patch.setattr(os, "chdir", lambda path: pytest.fail(f"It went to {path}."))
        train("VizdoomBasic-v1", "a2c", "env.count=1", batches=1)
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


@pytest.mark.slow
def test_the_users_own_wandb_run_is_left_alone(tmp_path):
    offline = os.environ | {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
    subprocess.run([sys.executable, "-c", BESIDE_THE_USERS_RUN], env=offline, check=True)
    assert len(list(tmp_path.glob("runs/*/wandb/offline-run-*"))) == 1
