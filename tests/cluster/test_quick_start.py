"""A default run starts without Ray, and moves there when it lasts, is slow, or is scaled."""

import signal
import threading
import time
from contextlib import nullcontext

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


@pytest.mark.parametrize(
    ("arguments", "at_once"),
    [
        ("CartPole-v1", False),
        ("CartPole-v1 stop.steps=1e7", True),
        ("CartPole-v1 stop.steps=1e7 stop.seconds=5", False),
        ("CartPole-v1 actors.count=1", True),
        ("tests.envs:Lamp-v0 stop.score=9", False),
        ("pong", True),
    ],
)
def test_a_run_that_is_sure_to_be_long_starts_on_ray(arguments, at_once, monkeypatch):
    def refuse(*_):
        raise InterruptedError

    monkeypatch.setattr("mentee.api.train.ray_session", refuse)
    outcome = pytest.raises(InterruptedError) if at_once else nullcontext()
    with outcome, mentee.start(*arguments.split(), "learner.device=cpu", quiet=True) as run:
        assert run.step(0)["actors"] == 0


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
def test_the_move_closes_its_environments_and_then_has_gauges(moving_after_four_batches, monkeypatch, tmp_path):
    class Exclusive(gymnasium.Wrapper):
        def __init__(self):
            super().__init__(gymnasium.make("CartPole-v1"))
            (tmp_path / "licence").touch(exist_ok=False)

        def close(self):
            (tmp_path / "licence").unlink()

    published = []
    monkeypatch.setattr("mentee.cluster.ray.metrics.Gauges.publish", lambda _, row: published.append(row["steps"]))
    result = runs.train(Exclusive, "ppo", AUTO, {"env.count": 1, "algo.steps": runs.BATCH}, batches=8)
    assert (result.summary["actors"], result.summary["restarts"]) == (1, 0)
    assert published[-1] == 8 * runs.BATCH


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
