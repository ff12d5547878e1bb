"""Faults in a run without Ray."""

import signal
import subprocess
import sys
from itertools import count
from pathlib import Path

import numpy as np
import psutil
import pytest

import mentee
from mentee import MenteeError
from mentee.actors.envs.factory import describe_env
from mentee.actors.vector.slots import Slot
from mentee.core.messages import SampleResult
from mentee.core.settings import EnvSettings
from mentee.learner.algorithms import ALGORITHMS
from mentee.run import checkpoint
from tests.support import fault_checks as checks
from tests.support import stand_in
from tests.support.fault_checks import ENDLESS, checkpoints
from tests.support.live_run import REDIS, LiveRun, until


def train(folder, orders, *settings):
    recipe = stand_in.recipe(orders=orders)
    return mentee.train(*recipe, *stand_in.ON_POLICY, "actors.count=0", *settings, run_dir=folder, quiet=True)


@pytest.mark.parametrize("fault", ["step.raise", "reset.raise", "step.sleep", "reset.sleep"])
def test_an_environment_that_fails_once_is_rebuilt(tmp_path, orders, fault):
    (orders / fault).touch()
    result = train(tmp_path / "run", orders, "actors.timeout=0.4", f"stop.score={stand_in.TARGET}")
    assert (result.summary["reason"], result.summary["restarts"]) == ("score", 1)
    checks.assert_only_whole_games_were_scored(result.path)


@pytest.mark.parametrize("fault", ["step.raise", "reset.raise", "step.sleep"])
def test_an_environment_that_always_fails_ends_the_run_with_its_traceback(tmp_path, orders, fault):
    (orders / f"always.{fault}").touch()
    with pytest.raises(MenteeError, match=r'(?s)failed in 3 episodes in a row.*stand_in\.py", line \d+, in misbehave'):
        train(tmp_path / "run", orders, "actors.timeout=0.4")


def test_an_environment_that_can_no_longer_be_made_ends_the_run_with_its_traceback(orders):
    settings = describe_env(EnvSettings(id="tests.support.stand_in:Match-v0", kwargs={"orders": str(orders)})).settings
    slot = Slot(settings, run_seed=0, index=0, first_episode=0)
    (orders / "step.raise").touch()
    (orders / "always.make.raise").touch()
    with pytest.raises(MenteeError, match=r"(?s)in __init__.*the engine fell over"):
        for _ in range(stand_in.LENGTH):
            slot.step(0, SampleResult())


def test_a_killed_doom_engine_is_rebuilt_and_its_episode_is_not_scored():
    others = set(psutil.Process().children())
    slot, account = Slot(describe_env(EnvSettings(id="VizdoomBasic-v1")).settings, 0, 0, 0), SampleResult()
    slot.step(0, account)
    (engine,) = set(psutil.Process().children()) - others
    files = [area.path for area in engine.memory_maps() if area.path.startswith("/dev/shm/")]
    engine.kill()
    cut = slot.step(0, account)
    assert (cut.truncated, cut.terminated, cut.reward, account.scores) == (True, False, 0, [])
    assert len(slot.failures.take_faults()) == 1
    while not account.scores:
        slot.step(0, account)
    slot.close()
    assert files
    assert not [file for file in files if Path(file).exists()]
    assert set(psutil.Process().children()) <= others


@pytest.mark.parametrize("accident", ["an error", "a NaN"])
def test_a_broken_update_never_replaces_a_good_checkpoint(tmp_path, orders, monkeypatch, accident):
    folder = train(tmp_path / "run", orders, "stop.steps=256").path
    good = checkpoints(folder).load()

    def learn(self, rollouts, steps):
        self.weights[0].data.add_(1 if accident == "an error" else np.nan)
        if accident == "an error":
            raise ArithmeticError("half way")
        return {}

    monkeypatch.setattr(ALGORITHMS["ppo"], "learn", learn)
    with pytest.raises((ArithmeticError, MenteeError), match=r"half way|diverged"):
        mentee.resume(folder, ENDLESS, quiet=True)
    after = checkpoints(folder).load()
    assert after.manifest.progress == good.manifest.progress
    np.testing.assert_equal(after.state, good.state)


@pytest.mark.parametrize("failing_write", [5, 6], ids=["replay", "state"])
def test_the_save_that_follows_a_failed_one_holds_the_whole_replay(tmp_path, monkeypatch, failing_write):
    writes, write = count(1), checkpoint.write_atomically

    def write_or_fail(path, data, **options):
        if next(writes) == failing_write:
            raise MenteeError("The disk hiccuped.")
        write(path, data, **options)

    monkeypatch.setattr(checkpoint, "write_atomically", write_or_fail)
    settings = [*stand_in.OFF_POLICY, "actors.count=0", "checkpoint.seconds=0.001", ENDLESS]
    with pytest.raises(MenteeError, match="hiccuped"):
        mentee.train(*stand_in.recipe(continuous=True), *settings, run_dir=tmp_path / "run", quiet=True)
    assert checkpoints(tmp_path / "run").manifest().progress.steps >= 256
    checks.assert_replay_is_whole(tmp_path / "run")


@pytest.mark.slow
def test_a_run_is_watched_loses_its_redis_and_is_stopped(tmp_path, needs_redis):
    demonstrations = f"expert.demos={stand_in.write_demonstrations(tmp_path / 'expert.npz')}"
    settings = [*stand_in.OFF_POLICY, demonstrations, "actors.count=0", "checkpoint.seconds=1.5", ENDLESS]
    with LiveRun.train(folder := tmp_path / "run", *stand_in.recipe(continuous=True), *settings) as run:
        run.next_row()
        assert mentee.status(folder)["state"] == "training"
        with pytest.raises(MenteeError, match=r"actors\.count=0"):
            mentee.scale(folder, 2)
        checks.suffer(run, lambda: run.kill_one(REDIS), actors=0)
        assert checks.reach_target(run)["expert_steps"] == 200
        assert run.command("stop").stdout == f"Stopped {folder}.\n"
        assert (run.driver.wait(), run.leftovers()) == (0, [])
        assert "finished (stopped), 0 actors, 1 restarts" in run.command("status").stdout
    assert not mentee.stop(folder)
    with pytest.raises(MenteeError, match="is not training"):
        mentee.scale(folder, 2)
    checks.assert_updates_keep_pace(checks.summary(folder))
    checks.assert_replay_is_whole(folder)


def test_the_replay_actor_and_the_commands_start_without_pytorch():
    modules = "mentee.cluster.replay_service, mentee.cluster.ray.managed_actor, mentee.api.operate"
    assert (
        subprocess.check_output([sys.executable, "-c", f"import sys, {modules}; print('torch' in sys.modules)"])
        == b"False\n"
    )


def test_status_refuses_a_folder_that_holds_no_run(tmp_path):
    with pytest.raises(MenteeError, match="not a run's folder"):
        mentee.status(tmp_path)
    with pytest.raises(MenteeError, match="give the run's name and --address"):
        mentee.status("s3://bucket/run")


@pytest.mark.parametrize(("ending", "status"), [(signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_a_signal_leaves_a_checkpoint_to_resume(tmp_path, ending, status):
    interval = f"checkpoint.seconds={600 if ending == signal.SIGTERM else 0.1}"
    settings = [*stand_in.ON_POLICY, "actors.count=0", interval, ENDLESS]
    with LiveRun.train(folder := tmp_path / "run", *stand_in.recipe(), *settings) as run:
        until(
            (folder / "metrics.jsonl" if ending == signal.SIGTERM else folder / "checkpoints/latest.safetensors").exists
        )
        run.driver.send_signal(ending)
        assert run.driver.wait() == status
    steps = checkpoints(folder).manifest().progress.steps
    assert mentee.status(folder)["state"] == ("finished" if ending == signal.SIGTERM else "broken off")
    assert mentee.resume(folder, f"stop.steps={steps + 1}", quiet=True).summary["steps"] == steps + 128 > 128


@pytest.mark.slow
def test_a_full_disk_leaves_the_last_checkpoint_whole(tmp_path):
    if subprocess.run("unshare --map-root-user --mount true", shell=True, check=False).returncode:
        pytest.skip("needs a mount namespace, for a small disk")
    (tmp_path / "disk").mkdir()
    script = 'mount -t tmpfs -o size=400k none disk && { "$@"; status=$?; cp -r disk/run .; exit $status; }'
    settings = [*stand_in.OFF_POLICY, "actors.count=0", "checkpoint.seconds=0.2", ENDLESS, "--run-dir", "disk/run"]
    command = [sys.executable, "-m", "mentee", "train", *stand_in.recipe(continuous=True), *settings]
    done = subprocess.run(
        ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh", *command],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 1
    assert "No space left on device" in done.stderr
    assert "Traceback" not in done.stderr
    checks.assert_replay_is_whole(folder := tmp_path / "run")
    steps = checkpoints(folder).manifest().progress.steps
    assert mentee.resume(folder, f"stop.steps={steps + 1}", quiet=True).summary["replay_steps"] == steps + 128
