"""A run's folder is moved, deleted and damaged."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import mentee
from mentee import MenteeError
from mentee.reporting.groups import read_runs
from mentee.run.folder import RunFolder
from tests.envs import Bounded, Countdown
from tests.support.fault_checks import checkpoints
from tests.support.runs import BATCH, files, resume, rows, state, tiny, train

COUNTDOWN = "tests.envs:Countdown-v0"


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Meddler(mentee.Callback):
    """Acts once, at the first checkpoint."""

    def __init__(self, act):
        self._acts = [act]

    def on_checkpoint(self, run, steps):
        while self._acts:
            self._acts.pop()()


def meddled_with(act):
    settings = {"actors.count": 0, "stop.steps": 8 * BATCH, "checkpoint.seconds": 1e-4}
    return mentee.train(COUNTDOWN, tiny("sac"), settings, run_dir="run", callbacks=Meddler(act), quiet=True)


def test_a_run_follows_its_folder_and_leaves_its_successor_alone():
    successors = []

    def move_and_replace():
        Path("run").rename("moved")
        successors.append(files(train("CartPole-v1", "ppo").path))

    run = meddled_with(move_and_replace)
    assert files(Path("run")) == successors[0]
    assert run.path == Path("moved").absolute()
    assert resume("moved", batches=9).summary["replay_steps"] == 9 * BATCH


def test_a_run_whose_folder_is_deleted_ends_with_a_checkpoint_beside_it():
    with pytest.raises(MenteeError, match="folder was deleted"):
        meddled_with(lambda: shutil.rmtree("run"))
    (rescued,) = Path().iterdir()
    assert checkpoints(rescued).manifest().progress.steps > 0
    assert resume(rescued, batches=9).summary["steps"] == 9 * BATCH


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """Three checkpoints, each with a row of metrics and a file of replay."""
    run = train(COUNTDOWN, "sac", run_dir=tmp_path_factory.mktemp("whole") / "run")
    for batches in (3, 4):
        resume(run, batches=batches)
    return run.path


def flipped(data, rng):
    place = rng.integers(len(data))
    return data[:place] + bytes([data[place] ^ 0x80]) + data[place + 1 :]


DAMAGES = {
    "removed": None,
    "emptied": lambda data, rng: b"",
    "cut": lambda data, rng: data[: rng.integers(len(data) * 3 // 4)],
    "ending in NULs": lambda data, rng: data[: (kept := len(data) // 2)] + bytes(len(data) - kept),
    "with a flipped bit": flipped,
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_each_file_may_be_damaged_and_nothing_whole_is_lost(whole, damage, caplog):
    rng, names = np.random.default_rng(0), sorted(file.relative_to(whole) for file in files(whole))
    assert len(names) == 12
    for number, name in enumerate(names):
        run = Path(shutil.copytree(whole, f"run-{number}"))
        if harm := DAMAGES[damage]:
            (run / name).write_bytes(harm((run / name).read_bytes(), rng))
        else:
            (run / name).unlink()
        before = files(run)
        caplog.clear()
        for command in (
            lambda run=run: mentee.evaluate(run, episodes=1),
            lambda run=run: mentee.evaluate(run, episodes=1, best=True),
            lambda run=run: read_runs([run]),
            lambda run=run: mentee.status(run),
            lambda run=run: resume(run, batches=5),
        ):
            try:
                command()
            except MenteeError as error:
                assert name.name in ("config.yaml", "best.safetensors") and name.name in str(error)
        if name.name == "config.yaml":
            assert files(run) == before
            continue
        is_replay, is_latest = name.parent.name == "replay", name.name == "latest.safetensors"
        summary = json.loads((run / "summary.json").read_text())
        assert summary["steps"] == 5 * BATCH
        assert summary["replay_steps"] >= (3 if is_replay else 5) * BATCH
        assert name.name in caplog.text or not (is_replay or is_latest)
        after, kept_rows = files(run), b"".join(file.read_bytes() for file in run.glob("metrics*"))
        assert all(content in after.values() for file, content in before.items() if "replay" in file.parts)
        assert all(line in kept_rows for line in before.get(run / "metrics.jsonl", b"").split(b"\n")[:-1])
        assert [row["steps"] for row in rows(run)] == sorted({row["steps"] for row in rows(run)})


def test_without_any_checkpoint_a_finished_run_is_left_as_it_is(whole):
    run = Path(shutil.copytree(whole, "run"))
    for name in ("latest", "previous"):
        (run / f"checkpoints/{name}.safetensors").unlink()
    before = files(run)
    with pytest.raises(MenteeError, match=r"latest\.safetensors is missing"):
        resume(run, batches=5)
    assert files(run) == before


def test_a_run_that_never_had_a_checkpoint_starts_again_and_keeps_its_rows(trained, caplog):
    run = trained(COUNTDOWN, "ppo")
    shutil.rmtree(run / "checkpoints")
    (run / "summary.json").unlink()
    earlier = (run / "metrics.jsonl").read_text()
    assert resume(run, batches=1).summary["steps"] == BATCH
    assert (run / "metrics.undone.jsonl").read_text() == earlier
    assert "starts from step 0" in caplog.text


@pytest.mark.slow
def test_the_best_policy_keeps_up_with_learning_and_outlasts_a_collapse_without_any_evaluation():
    def best_and_last(run):
        return [mentee.evaluate(run, episodes=20, best=best)["mean"] for best in (True, False)]

    run = mentee.train("CartPole-v1", "actors.count=0", "learner.threads=1", "stop.steps=12000", quiet=True)
    best, last = best_and_last(run)
    assert best == last > 100
    run = mentee.resume(run, "stop.steps=45000", "schedule.algo.rate=[[0,1e-3],[35e3,1e-3],[35001,30]]", quiet=True)
    best, last = best_and_last(run)
    assert best > 200 > 5 * last


def test_the_request_of_a_stop_that_was_killed_does_not_end_the_next_resume(trained):
    run = trained(COUNTDOWN, "ppo")
    (run / "stop").touch()
    assert resume(run, "checkpoint.seconds=0.001", batches=6).summary["reason"] == "steps"


def test_demonstrations_that_have_changed_are_used_only_when_named_again(caplog):
    def write(name, action):
        np.savez(f"games/{name}", observations=np.zeros((3, 2)), actions=[action] * 3)

    Path("games").mkdir()
    write("first", 0)
    run = train(COUNTDOWN, "ppo", "expert.demos=games")
    write("second", 1)
    assert resume(run, batches=3).summary["expert_steps"] == 6
    assert "new since the last checkpoint: second.npz" in caplog.text
    write("first", 1)
    with pytest.raises(MenteeError, match=r"first\.npz has changed or gone"):
        resume(run, batches=4)
    resume(run, "expert.demos=games", batches=4)
    assert resume(run, batches=5).summary["steps"] == 5 * BATCH


@pytest.mark.parametrize(
    ("kind", "space", "edited", "difference"),
    [
        (
            Bounded,
            "action_space",
            Box(-10, 10, (2,)),
            r"actions were from \[2, -0.1\] to \[5, 0.3\], and are now from \[-10",
        ),
        (Countdown, "action_space", Discrete(2, start=1), "actions were the integers from 0 to 1"),
        (Countdown, "observation_space", Discrete(2), r"observations were numbers of shape \(2,\)"),
    ],
)
def test_no_use_of_weights_survives_an_edit_of_the_spaces(monkeypatch, cli, kind, space, edited, difference):
    run = train(env_id := f"tests.envs:{kind.__name__}-v0", "ppo").path
    before = files(run)
    monkeypatch.setattr(kind, space, edited)
    for use in (
        lambda: resume(run, batches=3),
        lambda: mentee.evaluate(run),
        lambda: train(env_id, "ppo", "network.weights=run", "env.masks=false", run_dir="heir"),
        lambda: mentee.load(run).make_env(),
    ):
        with pytest.raises(MenteeError, match=difference):
            use()
    assert "other observations or actions" in cli("demos", "generate", run, "games.json", status=1).stderr
    assert files(run) == before


def test_an_edit_of_the_networks_settings_is_refused_too(trained):
    config = RunFolder(run := trained(COUNTDOWN, "ppo")).config
    before = state(run)
    config.write_text(config.read_text().replace("activation: tanh", "activation: relu"))
    with pytest.raises(MenteeError, match=r"has network\.activation=tanh"):
        resume(run, batches=3)
    np.testing.assert_equal(state(run), before)
