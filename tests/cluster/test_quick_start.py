"""A default run starts without Ray, and moves there when it lasts, is slow, or is scaled."""

import signal
import threading
import time

import gymnasium
import numpy as np
import pytest

import mentee
from mentee.cluster import quick_start
from mentee.core import run_files
from tests.support import runs
from tests.support.live_run import ACTOR, LiveRun

AUTO = {"actors.count": None, "stop.score": 1e9}


@pytest.fixture
def moving_after_four_batches(monkeypatch):
    monkeypatch.setattr(quick_start, "_VECTOR_STEPS", 4 * runs.BATCH * 2)
    monkeypatch.setattr(quick_start, "usable_cores", lambda: 2)
    monkeypatch.setattr(quick_start, "_SLOW_STEP_SECONDS", 1)


def same_state(first, second):
    first, second = runs.state(first), runs.state(second)
    return all(np.array_equal(first[name], second[name]) for name in first)


@pytest.mark.parametrize("name", ["ppo", "sac"])
def test_a_short_run_is_the_same_as_one_without_ray(name, moving_after_four_batches):
    default = runs.train("Pendulum-v1", name, AUTO, run_dir="default", batches=4)
    assert default.summary["actors"] == 0
    assert same_state(default, runs.train("Pendulum-v1", name, run_dir="local", batches=4))
    assert not (default.path / run_files.MOVE_REQUEST).exists()


@pytest.mark.slow
def test_a_long_run_moves_at_a_fixed_step_with_its_replay(moving_after_four_batches, capsys):
    settings = runs.tiny("sac"), AUTO, {"stop.steps": 8 * runs.BATCH}
    first, second = (mentee.train("Pendulum-v1", *settings, run_dir=folder) for folder in ("first", "second"))
    printed = capsys.readouterr()
    assert (printed.out + printed.err).count(f"Moving to Ray at step {4 * runs.BATCH}.") == 2
    assert "Ray dashboard" in printed.out + printed.err
    assert first.summary["actors"] > 0
    assert (first.summary["replay_steps"], first.summary["updates"]) == (8 * runs.BATCH, runs.BATCH)
    assert same_state(first, second)


@pytest.mark.slow
def test_a_slow_environment_moves_after_its_first_batch(capsys):
    def make():
        return gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), lambda paid: time.sleep(0.01) or paid)

    result = mentee.train(make, runs.tiny("ppo"), AUTO, {"stop.steps": 3 * runs.BATCH})
    printed = capsys.readouterr()
    assert f"Moving to Ray at step {runs.BATCH}." in printed.out + printed.err
    assert result.summary["actors"] > 0


@pytest.mark.slow
def test_a_run_that_ray_cannot_take_goes_on_without_it(moving_after_four_batches, capsys):
    lock = threading.Lock()

    def make():
        with lock:
            return gymnasium.make("CartPole-v1")

    summary = mentee.train(make, runs.tiny("ppo"), AUTO, {"stop.steps": 8 * runs.BATCH}).summary
    printed = capsys.readouterr()
    assert "The run stays in this process. Ray cannot send" in printed.out + printed.err
    assert (summary["steps"], summary["actors"]) == (8 * runs.BATCH, 0)


@pytest.mark.slow
def test_a_default_run_can_be_scaled_and_then_stopped_by_a_signal(tmp_path):
    settings = "stop.score=1e9", "stop.steps=1e9", "env.count=3", "algo.steps=4"
    with LiveRun.train(tmp_path / "run", "CartPole-v1", *settings) as run:
        before = run.next_row()
        assert not run.processes("raylet")
        assert run.command("scale", 3).returncode == 0
        assert run.next_row(lambda row: row["actors"] == 3)["steps"] > before["steps"]
        assert len(run.processes(ACTOR)) == 3
        run.driver.send_signal(signal.SIGTERM)
        assert run.driver.wait(120) == 143
        assert run.leftovers() == []
    assert mentee.status(run.folder)["state"] == "finished"
