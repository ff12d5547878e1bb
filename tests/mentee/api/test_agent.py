"""A trained policy, in another process and in the user's own loop."""

import json
import os
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
import torch

import mentee
from mentee import MenteeError
from mentee.actors.envs.factory import make_emulator
from mentee.core.spaces import VECTOR
from mentee.learner.learner import Learner
from mentee.run.trained import open_trained
from tests.support.runs import train


def test_a_new_process_acts_as_the_learner_did_on_its_statistics(monkeypatch):
    policies, save = [], Learner.state
    monkeypatch.setattr(Learner, "state", lambda self: policies.append(self.algorithm.policy) or save(self))
    train("Pendulum-v1", "ppo", "network.normalise=true", batches=8)
    policy = policies[-1]
    observations = torch.randn(20, 1, 3)
    with torch.no_grad():
        expected = 2 * policy.decide({VECTOR: observations}, torch.zeros(20, 1)).actions
        unnormalised = 2 * policy({VECTOR: observations})[0].sample(torch.zeros(20, 1))[0]
    program = "import mentee; agent = mentee.load('run', greedy=True); print([agent.act(o).tolist() for o in {}])"
    output = subprocess.check_output([sys.executable, "-c", program.format(observations[:, 0].tolist())])
    np.testing.assert_allclose(json.loads(output), expected, atol=1e-6)
    assert not np.allclose(expected, unnormalised, atol=1e-4)


@pytest.mark.parametrize("env_id", ["tests.envs:Nested-v0", "ALE/Pong-v5", "VizdoomBasic-v1"])
def test_it_plays_the_gymnasium_environment_that_it_was_trained_on(trained, env_id):
    agent = mentee.load(trained(env_id, "a2c", "env.count=2", batches=1), seed=0)
    with agent.make_env() as env:
        observation = env.reset(seed=0)[0]
        actions = [agent.act(observation) for _ in range(60)]
        assert set(actions) == set(range(env.action_space.start, env.action_space.start + env.action_space.n))


@pytest.mark.parametrize("observation", [[0, 0, 0], np.zeros((2, 4)), [0, 0, 0, np.nan], (np.zeros(4), {})])
def test_what_is_not_one_observation_is_refused(observation, trained):
    with pytest.raises(MenteeError, match="This is not one observation of CartPole-v1"):
        mentee.load(trained("CartPole-v1", "a2c")).act(observation)


def test_eval_names_its_protocol_and_says_nothing_else(cli):
    """ALE's bindings complain at exit about any emulator that is still referred to."""
    settings = "actors.count=0", "env.count=2", "algo.steps=8", "stop.steps=16", "env.max_steps=10"
    trained = cli("train", "ALE/Pong-v5", *settings, "--run-dir", "run", env=os.environ)
    evaluated = cli("eval", "run", "eval.greedy=true", "--episodes", 3, "--json", env=os.environ)
    expected = {"mean": 0, "scores": [0, 0, 0], "env": "ALE/Pong-v5", "mode": "greedy", "sticky": 0.25}
    assert json.loads(evaluated.stdout) == expected
    assert "sticky actions 0.25" in trained.stdout
    assert trained.stderr == evaluated.stderr == ""


def test_help_imports_nothing_heavy(cli):
    done = cli("--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "train" in done.stdout
    assert "typer" in imported
    assert not imported & {"torch", "ray", "numpy", "gymnasium", "pydantic"}


@pytest.mark.parametrize(
    ("env_id", "settings"),
    [
        ("ALE/Asteroids-v5", {"env.sticky": 0, "env.noops": 0}),
        ("ALE/Asteroids-v5", {"env.sticky": 0, "env.noops": 0, "env.frame_skip": 1}),
        ("VizdoomMyWayHome-v1", {}),
        ("CartPole-v1", {"env.frame_skip": 2}),
    ],
)
def test_in_the_manuals_loop_the_policy_sees_what_it_saw_in_training(env_id, settings):
    agent = mentee.load(run := train(env_id, "a2c", "env.count=1", settings, batches=1), seed=0)
    with agent.make_env() as env, make_emulator(open_trained(run, []).config.env) as emulator:
        observation, seed = env.reset(seed=0)[0], 0
        if "doom" in env_id:
            seed = env.unwrapped.game.get_seed()
        expected = emulator.reset(seed)
        for _ in range(4 if "Cart" in env_id else 40):
            action = agent.act(observation)
            for name, frame in expected.items():
                np.testing.assert_array_equal(agent._states[name][0, -1], frame)
            observation, expected = env.step(action)[0], emulator.step(action).observation


@pytest.mark.parametrize("env_id", ["ALE/Pong-v5", "VizdoomBasic-v1"])
def test_screens_that_would_mislead_it_are_refused(trained, env_id):
    agent = mentee.load(trained(env_id, "a2c", "env.count=2", batches=1))
    with gymnasium.make(env_id) as env, pytest.raises(MenteeError, match=r"Play in agent\.make_env"):
        agent.act(env.reset(seed=0)[0])
