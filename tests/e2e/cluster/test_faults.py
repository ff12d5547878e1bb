"""The slow tests of faults on one machine."""

import shutil

import pytest

from mentee.replay.store.server import find_server
from tests.support import fault_checks as checks
from tests.support import stand_in
from tests.support.fault_checks import ENDLESS, checkpoints, suffer
from tests.support.live_run import ACTOR, LEARNER, REPLAY, LiveRun, OwnRedis, until

pytestmark = pytest.mark.timeout(900)


@pytest.mark.parametrize("lag", [0, 2])
@pytest.mark.parametrize("off_policy", [False, True])
def test_scaling_up_and_down_loses_no_step_and_no_update(tmp_path, off_policy, lag):
    algorithm = stand_in.OFF_POLICY if off_policy else stand_in.ON_POLICY
    recipe = stand_in.recipe(continuous=off_policy, pause=0.002)
    with LiveRun.train(
        folder := tmp_path / "run", *recipe, *algorithm, "actors.count=1", f"actors.lag={lag}", ENDLESS
    ) as run:
        run.next_row()
        for actors in (4, 2):
            assert f"training, {actors} actors" in run.command("scale", actors).stdout
            until(lambda actors=actors: len(run.processes(ACTOR)) == actors)
        checks.reach_target(run)
        run.command("stop").check_returncode()
        assert all(row["steps_per_second"] > 0 and row["lag"] <= lag for row in run.rows())
    summary = checks.summary(folder)
    assert summary["restarts"] == 0
    if off_policy:
        checks.assert_updates_keep_pace(summary)
        checks.assert_replay_is_whole(folder)
        # All that is stored and not yet counted is still in flight.
        assert 0 <= summary["replay_steps"] - summary["steps"] <= lag * 128


@pytest.mark.parametrize("fault", ["step.sleep", "reset.crash", "step.raise"])
def test_an_environment_that_always_fails_ends_the_run_with_its_traceback(tmp_path, fault):
    (orders := tmp_path / "orders").mkdir()
    settings = [*stand_in.ON_POLICY, "actors.count=2", "actors.timeout=4", ENDLESS]
    with LiveRun.train(tmp_path / "run", *stand_in.recipe(orders=orders, pause=0.001), *settings) as run:
        steps = run.next_row()["steps"]
        (orders / f"always.{fault}").touch()
        assert (run.driver.wait(), run.leftovers()) == (1, [])
        error = run.output.rpartition("\nError: ")[2]
    assert "in a row" in error
    assert "in misbehave" in error
    assert checkpoints(tmp_path / "run").manifest().progress.steps >= steps


@pytest.mark.parametrize("store", ["private", "embedded"])
def test_a_lost_replay_actor_loses_no_demonstration_and_no_replay(tmp_path, store):
    demonstrations = f"expert.demos={stand_in.write_demonstrations(tmp_path / 'expert.npz')}"
    settings = [*stand_in.OFF_POLICY, demonstrations, "actors.count=1", "checkpoint.seconds=5", ENDLESS]
    (tools := tmp_path / "bin").mkdir()
    for tool in ["rm", "bash", *([find_server()] if store == "private" else [])]:
        (tools / tool.rpartition("/")[2]).symlink_to(shutil.which(tool))
    recipe = stand_in.recipe(continuous=True, pause=0.002)
    with LiveRun.train(folder := tmp_path / "run", *recipe, *settings, PATH=str(tools)) as run:
        run.next_row(lambda row: row["seconds"] > 6)
        assert ("embedded store" in run.output) == (store == "embedded")
        held = suffer(run, lambda: run.kill_one(REPLAY), actors=1)["replay_steps"]
        # A new learner knows only what the new store holds.
        assert suffer(run, lambda: run.kill_one(LEARNER), actors=1)["replay_steps"] > held
        assert checks.reach_target(run)["expert_steps"] == 200
        run.command("stop").check_returncode()
    checks.assert_replay_is_whole(folder)


def test_a_run_waits_for_the_users_redis_to_come_back(tmp_path):
    def restart():
        server.kill()
        until(lambda: "recovering" in run.command("status").stdout)
        server.restart()

    with OwnRedis(tmp_path) as server:
        settings = [*stand_in.OFF_POLICY, "actors.count=1", f"replay.url={server.url}", ENDLESS]
        with LiveRun.train(tmp_path / "run", *stand_in.recipe(continuous=True, pause=0.002), *settings) as run:
            run.next_row()
            suffer(run, restart, actors=1)
            checks.reach_target(run)
            run.command("stop").check_returncode()
    checks.assert_replay_is_whole(tmp_path / "run")


def test_fast_image_actors_wait_for_a_slow_learner(tmp_path):
    settings = [*stand_in.ON_POLICY, "algo.epochs=8", "actors.count=2", "actors.lag=3", ENDLESS]
    with LiveRun.train(tmp_path / "run", *stand_in.recipe(frame=84), *settings) as run:
        run.next_row(lambda row: row["steps"] > 1000)
        before = run.memory()
        # By now 100 MB of frames have passed.
        row = run.next_row(lambda row: row["steps"] > 6000)
        assert row["time/update"] > row["time/waiting"]
        assert max(row["lag"] for row in run.rows()) == 3
        assert run.memory() < before + 80
        assert not run.has_spilled()


def test_nothing_outlives_a_killed_driver(tmp_path):
    settings = ["algo.name=sac", "algo.warm_up=1e9", "replay.capacity=10000", "env.count=2", "actors.count=2", ENDLESS]
    with LiveRun.train(tmp_path / "run", "VizdoomBasic-v1", *settings) as run:
        run.next_row()
        assert (len(run.processes("vizdoom")), len(run.processes("redis-server"))) == (2, 1)
        files = run.shared_memory()
        run.driver.kill()
        assert run.leftovers() == []
        assert "broken off" in run.command("status").stdout
    assert any("ViZDoom" in file.name for file in files)
    assert not [file for file in files if file.exists()]
