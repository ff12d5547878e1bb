"""Sweeps, on a real Ray Tune."""

import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

import mentee
from mentee import MenteeError
from mentee.api.grid import points, split_grid
from mentee.run.folder import RunFolder
from tests.conftest import ROOT
from tests.envs import Countdown
from tests.support.demos import CARRY
from tests.support.live_run import until
from tests.support.reports import Page
from tests.support.runs import BATCH, files, rows, state, tiny, train
from tests.support.teachers import carry, demonstrate


def test_commas_split_values_but_not_lists_or_quotes():
    fixed, grid = split_grid(["a=1e-3,2", "b=[1,2],[3]", "c=[4,5]", "expert.demos=it's.npz,[a.npz,b.npz]", "d='x,y'"])
    assert fixed == ["c=[4,5]", "d='x,y'"]
    assert grid == {"a": [0.001, 2], "b": [[1, 2], [3]], "expert.demos": ["it's.npz", ["a.npz", "b.npz"]]}


def test_each_point_has_one_safe_name_of_its_own():
    names = points({"seed": [0], "expert.demos": ["../a/b", "../a b", "é" * 300]})
    assert len(names) == 3
    assert all(name == Path(name).name and len(name.encode()) < 255 for name in names)
    assert list(points({"seed": [0], "algo.rate": [0.1]})) == ["algo.rate=0.1,seed=0"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("seed=1", "needs a setting with several values"),
        ("seed=1,", "a value after each comma"),
        ("seed=1,1", "a value twice"),
        ("seed=1,2 algo.gamma=0.9,2", "algo.gamma: should be less than or equal to 1"),
        ("seed=1,2 actors.count=auto", "must be a number"),
    ],
)
def test_a_mistake_at_any_point_is_refused_before_any_runs(tmp_path, arguments, message):
    with pytest.raises(MenteeError, match=message):
        mentee.sweep("CartPole-v1", *arguments.split())
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_an_interrupted_sweep_goes_on_and_feeds_the_report(cli):
    Path("mine.py").write_text("from tests.envs import Countdown")
    sweep = ["sweep", "mine:Countdown", "algo.rate=0.01,1e-3", "--run-dir", "my sweep"]
    first = subprocess.Popen(
        [sys.executable, "-m", "mentee", *sweep, "stop.steps=1e9", "checkpoint.seconds=0.5", "--parallel", "1"]
    )
    try:
        until(lambda: any(path.stat().st_size for path in Path().glob("my sweep/*/metrics.jsonl")))
        first.send_signal(signal.SIGINT)
        assert first.wait(60) == 130
    finally:
        first.kill()
    (begun,) = Path().glob("my sweep/*/metrics.jsonl")
    earlier = rows(begun.parent)[0]
    assert "2 of 2" in cli(*sweep, "stop.steps=100").stdout
    assert rows(begun.parent)[0] == earlier
    assert {"algo.rate=0.01", "algo.rate=0.001"} <= set(Page("my sweep/report.html").texts)


@pytest.mark.slow
def test_a_sweeps_runs_choose_from_their_demonstrations_as_train_does(shared_ray):
    settings = {"expert.demos": demonstrate(CARRY, carry, 5), "expert.cloning": 5, "stop.steps": 1, "algo.noise": 0.2}
    alone = mentee.train(CARRY, settings, "actors.count=0", "learner.threads=1", run_dir="alone", quiet=True)
    for _ in range(2):
        sweep = mentee.sweep(CARRY, settings, grid={"seed": [0]}, run_dir="sweep", parallel=1, quiet=True)
        assert RunFolder(sweep.runs["seed=0"]).read_config() == RunFolder(alone).read_config()


def test_a_sweep_of_an_earlier_release_goes_on():
    shutil.copytree(ROOT / "tests/stored/0.2.0/taxi-ppo", "sweep/seed=0")
    settings = yaml.safe_load(Path("sweep/seed=0/config.yaml").read_text())
    del settings["format_version"]
    sweep = mentee.sweep(settings["env"]["id"], settings, grid={"seed": [0]}, run_dir="sweep", quiet=True)
    assert list(sweep.runs) == ["seed=0"]


@pytest.mark.slow
def test_a_sweep_trains_what_train_would_and_only_what_is_missing(shared_ray):
    def make(length=3):
        if length == 0:
            return type("Broken", (Countdown,), {"_reward": lambda *_: np.nan})()
        return Countdown([length])

    def sweep(*more, **grid):
        return mentee.sweep(
            make, tiny("ppo"), {"stop.steps": 2 * BATCH}, *more, grid=grid, run_dir="sweep", parallel=1, quiet=True
        )

    first = sweep(seed=[0, 1])
    np.testing.assert_equal(state(first.runs["seed=1"]), state(train(make, "ppo", "seed=1")))
    before = files(Path("sweep"))
    assert list(sweep(seed=[0, 1, 2]).runs) == ["seed=0", "seed=1", "seed=2"]
    assert before.items() < files(Path("sweep")).items()
    with pytest.raises(MenteeError, match=r"was trained with algo\.gamma=0\.99, not 0\.5"):
        sweep("algo.gamma=0.5", seed=[0, 1])
    with pytest.raises(MenteeError, match=r"1 of 2 runs failed, such as env\.kwargs\.length=0: .* NaN"):
        sweep("actors.count=1", **{"env.kwargs.length": [0, 4]})
    assert mentee.status("sweep/env.kwargs.length=4").items() >= {"score": 4, "actors": 1, "state": "finished"}.items()
    with pytest.raises(MenteeError, match="was trained with seed=0, not 5"):
        sweep("actors.count=1", "seed=5", **{"env.kwargs.length": [4]})
