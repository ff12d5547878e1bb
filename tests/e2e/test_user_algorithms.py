"""Algorithms of the user's own: the one in the manual, by name and as a class."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import mentee
from mentee import MenteeError
from mentee.actors.inference.local import LocalInference
from mentee.api.train import configure
from mentee.cluster.env_runner import EnvRunnerSpec
from mentee.cluster.ray.runtime_env import users_files
from mentee.core import user_code
from mentee.core.messages import Weights
from mentee.core.nn.policy import Policy
from mentee.core.settings import Adjustable, Fraction
from mentee.demos.add import add_to_run
from mentee.learner.algorithms import ALGORITHMS
from mentee.learner.algorithms.ppo import PPO
from tests.conftest import ROOT
from tests.support.exported import Exported
from tests.support.runs import state

GUIDE = (ROOT / "docs" / "guides" / "algorithm.md").read_text()
AWR, STICKY = (re.search(rf"```python\n(# {name}.py\n.*?)```", GUIDE, re.DOTALL)[1] for name in ("awr", "sticky"))
BRIEFLY = "actors.count=0", "stop.steps=512"


@pytest.fixture(autouse=True)
def module(tmp_path, monkeypatch):
    Path("awr.py").write_text(AWR)
    Path("sticky.py").write_text(STICKY)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(user_code, "given", {})
    yield
    for name in ("awr", "sticky"):
        sys.modules.pop(name, None)


def assert_usable_without_its_class(cli, run):
    """In new processes, which could not import it."""
    Path("awr.py").unlink()
    score = json.loads(cli("eval", run, "--episodes", 20, "--json", env=os.environ).stdout)["mean"]
    cli("export", run, "policy.onnx", "--greedy", env=os.environ)
    observations = [gymnasium.make("CartPole-v1").reset(seed=seed)[0] for seed in range(20)]
    actions = [mentee.load(run, greedy=True).act(observation) for observation in observations]
    assert list(map(Exported("policy.onnx").act, observations)) == actions
    return score


@pytest.mark.slow
def test_the_manuals_example_learns_on_ray_actors_resumes_and_is_exported(cli):
    settings = "algo.name=awr:AWR", "algo.epochs=6", "actors.count=2", "stop.steps=1e4"
    assert "2 actors" in cli("train", "CartPole-v1", *settings, "--run-dir", "run", env=os.environ).stdout
    cli("resume", "run", "stop.steps=4e4", "actors.count=0", env=os.environ)
    assert assert_usable_without_its_class(cli, "run") > 110
    assert "cannot import awr" in cli("resume", "run", status=1, env=os.environ).stderr


@pytest.mark.slow
def test_a_class_in_the_main_program_reaches_ray_with_its_settings_and_exploration(cli):
    training = """
import mentee

class Both(AWR):
    exploration = Sticky.exploration

settings = {"algo.name": Both, "algo.epochs": 3, "actors.count": 1, "schedule.algo.temperature": [[0, 2], [1e3, 1]]}
mentee.train("CartPole-v1", settings, "stop.steps=512", run_dir="run")
assert mentee.resume("run", "stop.steps=1024", "actors.count=0").summary["updates"] == 6
"""
    subprocess.run([sys.executable, "-c", AWR + STICKY + training], check=True)
    assert assert_usable_without_its_class(cli, "run") > 5


def test_by_name_as_a_class_or_from_the_table_it_trains_the_same(monkeypatch):
    import awr

    monkeypatch.setitem(ALGORITHMS, "awr", awr.AWR)
    first, *others = (
        state(mentee.train("CartPole-v1", {"algo.name": name}, *BRIEFLY, run_dir=str(number), quiet=True))
        for number, name in enumerate(["awr:AWR", awr.AWR, "awr"])
    )
    np.testing.assert_equal(others, [first, first])


def test_a_class_without_a_name_resumes_when_it_is_given_again():
    def make():
        return type("Mine", (PPO,), {"evaluates_greedily": True})

    run = mentee.train("CartPole-v1", {"algo.name": make()}, *BRIEFLY, run_dir="run", quiet=True)
    user_code.given.clear()
    assert mentee.evaluate(run, episodes=1)["mode"] == "greedy"
    with pytest.raises(MenteeError, match=r"algo\.name: Mine@\w+ was given from Python"):
        mentee.resume(run, "stop.steps=1024")
    assert mentee.resume(run, {"algo.name": make()}, "stop.steps=1024", quiet=True).summary["steps"] == 1024


def test_it_may_declare_an_inherited_setting_anew():
    class Annealed(PPO):
        class Settings(PPO.Settings):
            gamma: Adjustable[Fraction] = 0.9

    schedule = {"algo.name": Annealed, "schedule.algo.gamma": [[0, 0.9], [512, 0.99]]}
    run = mentee.train("CartPole-v1", schedule, *BRIEFLY, run_dir="run", quiet=True)
    assert len(mentee.evaluate(run, episodes=1)["scores"]) == 1
    assert mentee.resume(run, {"algo.name": Annealed}, "stop.steps=1024", quiet=True).summary["steps"] == 1024


def test_demonstrations_are_added_to_its_run_without_its_class():
    settings = {"algo.name": type("Mine", (PPO,), {}), "expert.demos": "mountain-car-script", "expert.cloning": 1}
    mentee.train("MountainCarContinuous-v0", settings, *BRIEFLY, run_dir="run", quiet=True)
    user_code.given.clear()
    assert add_to_run("run", ROOT / "tests" / "stored" / "0.1.0" / "mountain-car.json") > 0


def test_its_exploration_is_what_the_actors_use():
    config, policy_spec, _ = configure("Pendulum-v1", ["algo.name=sticky:Sticky", "env.count=1"])
    collector = EnvRunnerSpec.of(config, policy_spec).make_collector()
    collector.assign({0: 0}, LocalInference(policy_spec))
    weights = {name: np.zeros_like(tensor.numpy()) for name, tensor in Policy(policy_spec).state_dict().items()}
    actions = collector.collect(Weights(0, weights)).rollouts[0].actions[:8, 0, 0]
    assert len(set(actions[:4])) == len(set(actions[4:])) == 1 < len(set(actions))


def test_its_module_is_sent_to_a_clusters_nodes():
    assert Path("awr.py") in users_files(configure("CartPole-v1", ["algo.name=awr:AWR"]).config)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["algo.name=awr:AWRSettings"], "awr:AWRSettings is not a subclass of Algorithm"),
        (["algo.name=awr:AWS"], "Did you mean AWR"),
        (["algo.name=absent:AWR"], "cannot import absent"),
        (["algo.name=AWR"], "For your own, write module:Class"),
        ([{"algo.name": print}], "is not a subclass of Algorithm"),
        (["algo.name=awr:AWR", "algo.epoch=2"], "Did you mean algo.epochs"),
        (["algo.name=awr:AWR", "algo.temperature=-1"], "algo.temperature: should be greater than 0"),
        (["algo.name=awr:AWR", "network.memory=8"], "does not learn from sequences"),
    ],
)
def test_a_mistake_is_named_before_anything_starts(settings, message):
    with pytest.raises(MenteeError, match=message):
        mentee.train("CartPole-v1", *settings, run_dir="run")
    assert not Path("run").exists()
