"""Processes that freeze, fork, lose their terminal or go back in time."""

import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest

import mentee
from tests.support import fault_checks as checks
from tests.support import stand_in
from tests.support.fault_checks import ENDLESS, checkpoints, suffer
from tests.support.live_run import ACTOR, LEARNER, REDIS, REPLAY, LiveRun, OwnRedis, until

pytestmark = pytest.mark.slow

FORKING = """
import os, subprocess, time
from tests.envs import Countdown

class Forking(Countdown):
    def __init__(self):
        super().__init__()
        self._helper = subprocess.Popen(["sleep", "600"], start_new_session=True)
        if not (pid := os.fork()):
            time.sleep(600)
            os._exit(0)
        self._pid = pid

    def close(self):
        self._helper.kill()
        os.kill(self._pid, 9)
"""


def test_frozen_processes_are_replaced_and_a_stop_ends_the_run_all_the_same(tmp_path, needs_redis):
    settings = [*stand_in.OFF_POLICY, "actors.count=1", "actors.timeout=4", "checkpoint.seconds=1", ENDLESS]
    with LiveRun.train(folder := tmp_path / "run", *stand_in.recipe(continuous=True, pause=0.001), *settings) as run:
        run.next_row()
        suffer(run, lambda: run.freeze_one(ACTOR), actors=1)
        suffer(run, lambda: run.freeze_one(REDIS), actors=1)
        run.freeze_one(LEARNER)
        until(lambda: "not responding (learner)" in run.command("status").stdout, 30)
        suffer(run, lambda: None, actors=1)
        assert "learner has not answered for 10 s" in run.output
        run.freeze_one(ACTOR)
        run.command("stop").check_returncode()
        assert (run.driver.wait(), run.leftovers()) == (0, [])
    checks.assert_replay_is_whole(folder)


def test_sigterm_ends_a_run_whose_learner_is_frozen_even_without_a_timeout(tmp_path):
    """Its Ray is in a folder for its owner alone, whatever the length of TMPDIR."""
    (temporary := tmp_path / ("long" * 15)).mkdir()
    settings = [*stand_in.ON_POLICY, "actors.count=1", "actors.timeout=null", "checkpoint.seconds=1", ENDLESS]
    with LiveRun.train(tmp_path / "run", *stand_in.recipe(pause=0.001), *settings, TMPDIR=str(temporary)) as run:
        run.next_row()
        home = run.ray_session().parents[1]
        assert home.stat().st_mode & 0o077 == 0
        run.freeze_one(LEARNER)
        run.driver.terminate()
        assert (run.driver.wait(60), run.leftovers()) == (143, [])
    assert not home.exists()


def test_a_replay_actor_is_replaced_although_the_users_own_redis_needs_none(tmp_path, redis_url):
    settings = [*stand_in.OFF_POLICY, "actors.count=1", "actors.timeout=4", f"replay.url={redis_url}", ENDLESS]
    with LiveRun.train(tmp_path / "run", *stand_in.recipe(continuous=True, pause=0.01), *settings) as run:
        run.next_row()
        suffer(run, lambda: run.freeze_one(REPLAY), actors=1)


def test_a_frozen_driver_is_shown_and_stopped_with_a_checkpoint(tmp_path):
    with LiveRun.train(folder := tmp_path / "run", *stand_in.recipe(), "actors.count=0", ENDLESS) as run:
        run.next_row()
        run.driver.send_signal(signal.SIGSTOP)
        until(lambda: mentee.status(folder)["state"] == "not responding", 15)
        assert mentee.stop(folder)
        assert (run.driver.wait(), checks.summary(folder)["reason"]) == (0, "stopped")


def test_a_stop_kills_a_run_that_hangs_in_compiled_code(tmp_path, orders, monkeypatch, caplog):
    monkeypatch.setattr("mentee.api.operate._FROZEN_SECONDS", 1)
    settings = "actors.count=0", "checkpoint.seconds=0.5", ENDLESS
    with LiveRun.train(folder := tmp_path / "run", *stand_in.recipe(orders=orders), *settings) as run:
        run.next_row()
        (orders / "step.spin").touch()
        until(lambda: mentee.status(folder)["state"] == "not responding", 15)
        assert mentee.stop(folder)
        assert run.driver.wait() == -signal.SIGKILL
    assert "was killed. Its last checkpoint stands" in caplog.text


@pytest.mark.parametrize("actors", [0, 1])
def test_a_closed_terminal_leaves_a_checkpoint(tmp_path, actors):
    terminal, its_other_end = pty.openpty()
    command = [sys.executable, "-m", "mentee", "train", *stand_in.recipe(), f"actors.count={actors}", ENDLESS]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), its_other_end)
    # Tests that run under nohup would pass on its order to ignore the signal.
    heeding = partial(signal.signal, signal.SIGHUP, signal.SIG_DFL)
    command += ["--run-dir", folder := tmp_path / "run"]
    driver = subprocess.Popen(command, start_new_session=True, preexec_fn=heeding, **streams)
    try:
        os.set_blocking(terminal, False)
        until(
            lambda: _drain(terminal) or ((folder / "metrics.jsonl").exists() and (folder / "metrics.jsonl").read_text())
        )
        os.close(terminal)
        for _ in range(2):
            os.killpg(driver.pid, signal.SIGHUP)
        assert driver.wait(60) == 129
    finally:
        driver.kill()
        os.close(its_other_end)
    assert checkpoints(folder).manifest().progress.steps == checks.summary(folder)["steps"] > 0


def _drain(terminal):
    with suppress(BlockingIOError):
        os.read(terminal, 2**16)


def test_a_redis_that_restarts_from_an_old_snapshot_is_refilled(tmp_path, needs_redis):
    with OwnRedis(tmp_path) as server:
        settings = [*stand_in.OFF_POLICY, "actors.count=0", f"replay.url={server.url}", ENDLESS]
        with LiveRun.train(folder := tmp_path / "run", *stand_in.recipe(continuous=True), *settings) as run:
            run.next_row()
            server.take_snapshot()
            run.next_row()
            # While the run sleeps, so that it never finds the server away.
            run.driver.send_signal(signal.SIGSTOP)
            server.restart()
            suffer(run, lambda: run.driver.send_signal(signal.SIGCONT), actors=0)
            run.command("stop").check_returncode()
    assert checks.summary(folder)["replay_steps"] == checks.summary(folder)["steps"]
    checks.assert_replay_is_whole(folder)


@pytest.mark.parametrize("actors", [0, 1])
def test_an_environments_children_do_not_outlive_a_killed_driver(tmp_path, monkeypatch, needs_redis, actors):
    monkeypatch.chdir(tmp_path)
    Path("forking.py").write_text(FORKING)
    settings = "algo.name=sac", "env.count=2", f"actors.count={actors}", "checkpoint.seconds=1", ENDLESS
    with LiveRun.train(folder := tmp_path / "run", "forking:Forking", *settings) as run:
        run.next_row()
        assert len(run.processes("sleep")) == 2
        run.driver.kill()
        assert run.leftovers() == []
    steps = checkpoints(folder).manifest().progress.steps
    with LiveRun(folder, "resume", folder, "actors.count=0", f"stop.steps={steps + 1}") as run:
        assert run.driver.wait() == 0
