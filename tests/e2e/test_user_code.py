"""Environments, wrappers and encoders of the user's own, by name and from Python."""

import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch

import mentee
from mentee import MenteeError
from mentee.core import user_code
from mentee.demos.create.generate import generate_from_run
from mentee.demos.info import inspect
from mentee.run.folder import RunFolder
from mentee.run.trained import open_trained
from tests.envs import Countdown
from tests.learning.envs import Doors
from tests.support.demos import resolved
from tests.support.encoders import Mixed
from tests.support.runs import resume, state, train

NOTEBOOK = """
import threading, gymnasium, torch, mentee
from tests.envs import Countdown

class Scaled(gymnasium.RewardWrapper):
    def reward(self, reward):
        return factor * reward

class Encoder(torch.nn.Linear):
    def __init__(self, shape):
        super().__init__(shape[0], 3)

factor, lock = 2, threading.Lock()
settings = {"actors.count": 1, "env.count": 2, "stop.steps": 64, "network.encoder": Encoder, "env.wrappers": Scaled}
gymnasium.register("Taxi-v4", Countdown, kwargs={"lengths": [5]})
import ray
ray.init("local", num_cpus=2, include_dashboard=False)
for env in (lambda: Countdown([4]), "Taxi-v4"):
    run = mentee.train(env, settings, quiet=True)
    print(run.summary["score"], mentee.evaluate(run, episodes=1)["mean"], mentee.load(run).act([0, 0]) in (0, 1))
try:
    mentee.train(lambda: lock and Countdown(), settings)
except mentee.MenteeError as error:
    print(error)
"""


@pytest.mark.slow
def test_what_a_notebook_defines_reaches_rays_processes():
    lines = subprocess.check_output([sys.executable, "-c", NOTEBOOK], text=True).splitlines()
    assert lines[:2] == ["8.0 8.0 True", "10.0 10.0 True"]
    assert lines[2].startswith("Ray cannot send your environment")


def test_each_run_keeps_its_own_lambda_and_a_new_program_gives_it_again(monkeypatch):
    runs = [train(lambda n=n: Countdown([n]), "ppo", run_dir=f"run-{n}") for n in (2, 7)]
    assert [mentee.evaluate(run, episodes=1)["mean"] for run in runs] == [2, 7]
    monkeypatch.setattr(user_code, "given", {})
    assert mentee.load(runs[0]).act([0, 0]) in (0, 1)
    with pytest.raises(MenteeError, match=r"lambda@\w+ was given from Python, and this program lacks it"):
        mentee.evaluate(runs[0])
    assert resume(runs[0], {"env.id": lambda: Countdown([2])}, batches=3).summary["score"] == 2


def test_a_function_in_a_file_is_found_again_by_the_command(cli):
    Path("maker.py").write_text("from tests.envs import Countdown\n\ndef make(n):\n    return Countdown([n])\n")
    cli("train", "maker:make", "env.kwargs.n=4", "actors.count=0", "stop.steps=1", "--run-dir", "run", env=os.environ)
    assert mentee.evaluate("run", "env.kwargs.n=6", episodes=1)["mean"] == 6


def test_wrappers_apply_in_order_with_their_kwargs():
    clip = {"name": "ClipReward", "kwargs": {"max_reward": 0.25}}
    wrappers = [clip, lambda env: gymnasium.wrappers.TransformReward(env, lambda reward: 10 * reward)]
    assert train("tests.envs:Countdown-v0", "ppo", {"env.wrappers": wrappers}).summary["score"] == 7.5


def test_an_installed_package_is_asked_to_register_its_ids(tmp_path, monkeypatch):
    (info := tmp_path / "mazes-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: mazes\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[gymnasium.envs]\n__root__ = mazes:register\n")
    (tmp_path / "mazes.py").write_text(
        "import gymnasium\ndef register():\n    gymnasium.register('Maze-v3', 'tests.envs:Countdown')"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert train("Maze-v3", "ppo").summary["score"] == 3


def test_an_encoder_gets_the_parts_in_their_own_shapes():
    run = train("tests.envs:Nested-v0", "ppo", "network.encoder=tests.support.encoders:Flatten", "env.frame_stack=2")
    shapes = mentee.load(run)._policy.encoder.own.module.shapes
    assert shapes == {"camera": (6, 40, 40), "parts/0": (2, 2, 2), "parts/1": (2, 3)}


def test_a_module_is_copied_and_its_frozen_part_stays(monkeypatch):
    module = Mixed((4,))
    before = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    saved = state(run := train("CartPole-v1", "acktr", {"network.encoder": module}))
    changed = {
        name.partition(".")[0]
        for name in before
        if (saved[f"policy.encoder.own.module.{name}"] != before[name].numpy()).any()
    }
    assert changed == {"positions", "lift", "twice", "norm", "batch_norm"}
    torch.testing.assert_close(module.state_dict(), before)
    monkeypatch.setattr(user_code, "given", {})
    with pytest.raises(MenteeError, match=r"Give it again as network\.encoder"):
        mentee.load(run)
    with pytest.raises(MenteeError, match="Has the encoder's code changed"):
        mentee.load(run, encoder=Mixed((4,), width=3))
    assert len({mentee.load(run, greedy=True, encoder=Mixed).act(np.ones(4)) for _ in range(20)}) == 1


def test_a_masked_policy_asks_for_its_mask_and_its_episodes_are_demonstrations():
    agent = mentee.load(run := train("Taxi-v4", "ppo", "env.max_steps=9"))
    assert {agent.act(7, mask=[0, 1, 0, 0, 1, 0]) for _ in range(50)} == {1, 4}
    with pytest.raises(MenteeError, match="trained with action masks"):
        agent.act(7)
    with pytest.raises(MenteeError, match=r"trained with env\.masks=true"):
        mentee.evaluate(run, "env.masks=false")
    generate_from_run(open_trained(run, []), Path("games.json"), None)
    log = json.loads(Path("games.json").read_text())
    # Into a wall, twice, wherever the taxi starts.
    log["games"] = [{"seed": 0, "score": -6, "actions": [0] * 6}]
    Path("games.json").write_text(json.dumps(log))
    assert (
        train("Taxi-v4", "ppo", "expert.demos=games.json", "expert.smoothing=0.1", run_dir="taught").summary[
            "expert_loss"
        ]
        < 2
    )


@pytest.mark.parametrize("file", ["games.json", "games.npz", "games-v0"])
def test_episodes_with_several_action_parts_are_demonstrations(file):
    dials = "tests.learning.envs:Dials"
    log = generate_from_run(open_trained(train(dials, "ppo"), []), Path(file), None)
    assert inspect(Path(file), dials)["scores"] == pytest.approx([game.score for game in log.games])
    taught = train(dials, "bc", f"expert.demos={file}", "algo.rate=0.05", run_dir="taught", batches=30)
    assert taught.summary["expert_loss"] < 2


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"env.id": "os:getcwd"}, "os:getcwd is not a subclass of Env or VectorEnv, or a function of your own"),
        ({"env.id": "yaml:safe_dump"}, "yaml:safe_dump is not a subclass of Env"),
        ({"env.wrappers": "subprocess:Popen"}, "is not a subclass of Wrapper"),
        ({"env.wrappers": "ClipRewards"}, "Did you mean ClipReward?"),
        ({"env.wrappers": "NormalizeObservation"}, "no checkpoint would hold"),
        ({"env.wrappers": "ClipAction"}, "ClipAction does not fit CartPole-v1"),
        ({"env.id": "ALE/Pong-v5", "env.wrappers": "ClipReward"}, "env.wrappers does not apply"),
        ({"env.id": "Pendulum-v1", "env.masks": True}, "env.masks needs discrete actions"),
        ({"network.encoder": "os:system"}, "is not a subclass of Module"),
        ({"network.encoder": "impalla"}, "Did you mean impala?"),
        ({"network.encoder": "impala"}, "CartPole-v1 has none"),
        ({"network.encoder": torch.nn.Linear(3, 3)}, r"fails on observations of shape \(4,\)"),
        ({"network.encoder": torch.nn.Flatten(0)}, "a row for each observation"),
        ({"network.encoder": Mixed, "network.kwargs.width": threading.Lock()}, "cannot be saved"),
        ({"network.memory": 8, "algo.name": "sac"}, r"sac cannot .*network\.memory.* a2c, acktr, ppo, impala, pcl"),
    ],
)
def test_what_does_not_fit_is_refused_by_name(setting, message):
    with pytest.raises(MenteeError, match=message):
        mentee.train("CartPole-v1", setting, run_dir="run")


def test_no_file_names_the_code_that_runs():
    log = {
        "env": {"id": "CartPole-v1", "wrappers": ["this:Wrapper"]},
        "games": [{"seed": 0, "score": 1, "actions": [0]}],
    }
    Path("games.json").write_text(json.dumps({"format": "mentee-action-log"} | log))
    with pytest.raises(MenteeError, match=r"env\.wrappers ask for code"):
        inspect(Path("games.json"), None)
    checkpoints = RunFolder(run := train("CartPole-v1", "ppo")).checkpoints
    manifest, arrays = checkpoints.load()
    network = manifest.policy_spec.network.model_copy(update={"encoder": "this:Encoder"})
    policy_spec = manifest.policy_spec.model_copy(update={"network": network})
    checkpoints.save(manifest.model_copy(update={"blueprint": policy_spec}), arrays, [], 1)
    assert mentee.load(run).act(np.zeros(4)) in (0, 1)
    assert "this" not in sys.modules


def test_one_object_for_all_slots_is_refused():
    env = Countdown()
    with pytest.raises(MenteeError, match="returns the same object each time"):
        train(lambda: env, "ppo")


def test_kwargs_come_back_as_they_were_given():
    kwargs = {"goal": (1, (2, 3)), "limit": float("inf"), "name": "1e3", "twice": [(), ()]}
    run = train(lambda **given: Countdown([3 if given == kwargs else 9]), "ppo", {"env.kwargs": kwargs})
    assert (
        run.summary["score"] == mentee.evaluate(run, episodes=1)["mean"] == resume(run, batches=3).summary["score"] == 3
    )


def test_a_lambda_that_is_made_again_has_the_same_name():
    first, second, other = (user_code.name_of(lambda n=n: Countdown([n])) for n in (2, 2, 3))
    assert first == second != other


def test_a_constant_must_be_a_buffer_and_may_be_infinite():
    class Projected(torch.nn.Module):
        def __init__(self, shape, kept):
            super().__init__()
            self.register_buffer("directions", torch.randn(shape[0], 3), persistent=kept)
            self.register_buffer("mask", torch.tensor([0, 0, -torch.inf]))

        def forward(self, observations):
            return (observations @ self.directions + self.mask).softmax(-1)

    with pytest.raises(MenteeError, match="same state_dict give different results"):
        train("CartPole-v1", "ppo", {"network.encoder": Projected, "network.kwargs.kept": False})
    run = train("CartPole-v1", "ppo", {"network.encoder": Projected, "network.kwargs.kept": True})
    assert mentee.load(run).act(np.zeros(4)) in (0, 1)


def test_no_code_is_imported_from_a_runs_folder():
    config = train("CartPole-v1", "ppo", run_dir="runs/theirs").path / "config.yaml"
    Path("runs/theirs/code.py").write_text("open('ran', 'w')")
    config.write_text(config.read_text().replace("encoder: plain", "encoder: runs.theirs.code:Net"))
    with pytest.raises(MenteeError, match="lies in a run's folder"):
        mentee.load("runs/theirs")
    assert not Path("ran").exists()


def test_an_installed_package_is_found_by_the_beginning_of_its_ids(tmp_path, monkeypatch):
    files = {
        "gym_hedge_maze-1.dist-info/METADATA": "Name: gym-hedge-maze\nVersion: 1\nRequires-Dist: gymnasium>=1\n",
        "gym_hedge_maze-1.dist-info/RECORD": "hedge_maze/__init__.py,,\n",
        "hedge_maze/__init__.py": "import gymnasium\ngymnasium.register('HedgeMazeBig-v0', 'tests.envs:Countdown')",
    }
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    assert train("HedgeMazeBig-v0", "ppo").summary["score"] == 3


def test_masks_are_found_after_a_reset_that_hangs():
    pauses = [60]

    class Slow(Doors):
        def reset(self, **options):
            time.sleep(pauses.pop() if pauses else 0)
            return super().reset(**options)

    assert train(Slow, "ppo", "actors.timeout=0.5").summary["restarts"] == 0


def test_trpo_trains_an_encoder_with_attention():
    assert train("CartPole-v1", "trpo", "network.encoder=tests.support.encoders:Attending").summary["kl"] > 0


@pytest.mark.parametrize("name", ["ppo", "sac"])
def test_a_fresh_batch_norm_gets_statistics_and_a_trained_one_keeps_its_own(name):
    fresh, used = torch.nn.BatchNorm1d(2), torch.nn.BatchNorm1d(2)
    used(torch.randn(9, 2))
    means = []
    for encoder in (fresh, used):
        run = train(
            "tests.envs:Countdown-v0",
            name,
            {"network.encoder": encoder, "network.normalise": False},
            run_dir=str(len(means)),
        )
        means.append([array for key, array in state(run).items() if key.endswith("running_mean")])
    assert len(means[0]) > 1
    np.testing.assert_allclose(np.array(means[0])[:, 1], 1, atol=0.1)
    np.testing.assert_array_equal(means[1], [used.running_mean] * len(means[1]))


@pytest.mark.parametrize("env_id", ["ALE/Pong-v5", "VizdoomBasic-v1"])
def test_a_game_from_a_function_is_preprocessed(env_id):
    by_id = resolved(env_id)
    assert resolved(lambda: gymnasium.make(env_id)) == by_id
    config, spaces = resolved(lambda: gymnasium.wrappers.ClipReward(gymnasium.make(env_id), -1, 1))
    assert (config.env.frame_skip, spaces.stack) == ((1, 4) if "ALE" in env_id else (4, 1))
