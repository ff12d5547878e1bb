"""Whole runs on a Ray of their own, scaled and harmed from outside. Ray is slow to start, so each suffers much."""

import json
import os
import signal

import pytest

from tests.support import fault_checks as checks
from tests.support import stand_in
from tests.support.fault_checks import ENDLESS, suffer
from tests.support.live_run import ACTOR, LEARNER, REDIS, LiveRun, until

pytestmark = pytest.mark.slow


def test_an_on_policy_run_scales_and_outlives_a_hung_environment(tmp_path, orders):
    settings = [*stand_in.ON_POLICY, "env.count=12", "actors.count=3", "actors.lag=0", "actors.timeout=4", ENDLESS]
    with LiveRun.train(folder := tmp_path / "run", *stand_in.recipe(orders=orders, pause=0.003), *settings) as run:
        run.next_row()
        refusal = run.command("scale", 13)
        assert refusal.returncode == 1
        assert "13 actors cannot share 12 environments in lock-step" in refusal.stderr
        (orders / "step.spin").touch()
        until(lambda: "Lost actor" in run.output)
        assert "training, 4 actors, 1 restarts" in run.command("scale", 4).stdout
        checks.reach_target(run)
        run.driver.terminate()
        assert (run.driver.wait(), run.leftovers()) == (143, [])
    assert checks.checkpoints(folder).manifest().progress.steps == checks.summary(folder)["steps"]
    checks.assert_only_whole_games_were_scored(folder)
    seeds = (orders / "seeds").read_text().split()
    assert len(set(seeds)) == len(seeds)


def test_an_off_policy_run_outlives_each_of_its_processes(tmp_path, needs_redis):
    demonstrations = f"expert.demos={stand_in.write_demonstrations(tmp_path / 'expert.npz')}"
    settings = [*stand_in.OFF_POLICY, demonstrations, "actors.count=1", "actors.lag=2", "checkpoint.seconds=3", ENDLESS]
    with LiveRun.train(folder := tmp_path / "run", *stand_in.recipe(continuous=True, pause=0.0005), *settings) as run:
        run.next_row()
        suffer(run, lambda: run.kill_one(ACTOR), actors=1)
        suffer(run, lambda: run.kill_one(REDIS), actors=1)
        held = run.rows()[-1]["replay_steps"]
        after = suffer(run, lambda: run.kill_one(LEARNER), actors=1)
        assert after["replay_steps"] > held
        assert checks.reach_target(run)["expert_steps"] == 200
        status = json.loads(run.command("status", "--json").stdout)
        assert (status["state"], status["actors"], status["restarts"]) == ("training", 1, 3)
        run.command("stop").check_returncode()
        assert (run.driver.wait(), run.leftovers()) == (0, [])
        steps = [row["steps"] for row in run.rows()]
    assert steps == sorted(steps)
    checks.assert_updates_keep_pace(checks.summary(folder))
    checks.assert_replay_is_whole(folder)


def test_no_doom_engine_outlives_its_actor_or_a_ctrl_c(tmp_path):
    settings = ["env.count=2", "actors.count=1", "algo.steps=16", "algo.epochs=1", ENDLESS]
    with LiveRun.train(tmp_path / "run", "VizdoomBasic-v1", *settings) as run:
        run.next_row()
        engines, files = run.processes("vizdoom"), run.shared_memory()
        assert len(engines) == 2
        suffer(run, lambda: run.kill_one(ACTOR), actors=1)
        assert not set(engines) & set(run.processes())
        files |= run.shared_memory()
        os.killpg(run.driver.pid, signal.SIGINT)
        assert (run.driver.wait(), run.leftovers()) == (130, [])
        assert "with a checkpoint" in run.output
    assert any("ViZDoom" in file.name for file in files)
    assert not [file for file in files if file.exists()]
