"""Environments that bend or break Gymnasium's contract."""

import random
import sys
import time

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete

import mentee
from mentee import MenteeError
from mentee.actors.envs.factory import describe_env, make_emulator
from mentee.core.settings import EnvSettings
from mentee.core.spaces import VECTOR
from tests.envs import Countdown
from tests.support.runs import state, train

PAIR, TRIPLE, PICTURE = Box(0, 9, (2,)), Box(0, 9, (3,)), Box(0, 255, (36, 36, 3), np.uint8)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def scripted(space=PAIR, limit=None, reset=None, step=lambda steps, answer: answer):
    """Episodes of 3 steps. `reset` is its answer, and `step` may alter the answer to each step since it was made."""

    class Scripted(gymnasium.Env):
        observation_space, action_space, steps = space, Discrete(2), 0

        def reset(self, *, seed=None, options=None):
            return (space.sample(), {}) if reset is None else reset

        def step(self, action):
            self.steps += 1
            return step(self.steps, (space.sample(), 1.0, self.steps % 3 == 0, False, {}))

    return lambda: gymnasium.wrappers.TimeLimit(Scripted(), limit) if limit else Scripted()


def replacing(position, value, at=None):
    return lambda steps, answer: (*answer[:position], value, *answer[position + 1 :]) if at in (None, steps) else answer


def emulator_of(make):
    return make_emulator(describe_env(EnvSettings(id=make)).settings)


@pytest.mark.parametrize("limit", [None, 50], ids=["bare", "under a time limit"])
@pytest.mark.parametrize(
    ("script", "sentence"),
    [
        ({"reset": np.float32([1, 2])}, r"reset should return \(observation, info\).* an array of shape \(2,\)"),
        ({"reset": (1.0, 2.0)}, r"reset should return \(observation, info\)"),
        ({"reset": (np.zeros(4), {}), "space": TRIPLE}, r"its reset that has shape \(4,\), where its space has \(3,\)"),
        ({"reset": (0.5, {})}, r"has shape \(\), where its space has \(2,\)"),
        ({"reset": (np.zeros((3, 2)), {}), "space": Box(0, 1, (2, 3))}, r"has shape \(3, 2\)"),
        ({"reset": (np.full((36, 36, 3), 0.9), {}), "space": PICTURE}, "float64 pixels from 0.9 to 0.9, where"),
        ({"reset": (np.ones((36, 36, 3)), {}), "space": PICTURE}, "float64 pixels from 1 to 1, where"),
        ({"reset": (np.full((36, 36, 3), 0.4), {}), "space": Box(0, 255, (36, 36, 3))}, "has floats from 0 to 255"),
        ({"reset": (np.zeros((3, 36, 36), "u1"), {}), "space": PICTURE}, r"has shape \(3, 36, 36\)"),
        ({"reset": (np.full((36, 36, 3), 200), {}), "space": Box(0, 1, (36, 36, 3))}, "has floats from 0 to 1"),
        ({"reset": ({"a": 0}, {}), "space": Dict(a=Discrete(2), b=PAIR)}, "has no part b"),
        ({"step": lambda _, answer: answer[:3] + answer[4:]}, r"four values, as in the old Gym API: return \(obs"),
        ({"step": lambda _, answer: None}, "step returned None"),
        ({"step": replacing(0, None, at=3)}, "its last step that is not an array of numbers"),
        ({"step": replacing(0, np.zeros(1), at=8)}, r"its step that has shape \(1,\)"),
        ({"step": replacing(0, [0, np.nan], at=8)}, "holds NaN or infinity"),
        ({"step": replacing(0, 7, at=8), "space": Discrete(3)}, "is 7, where its space has the integers from 0 to 2"),
        ({"step": replacing(0, np.full((36, 36, 3), 0.5), at=8), "space": PICTURE}, "float64 pixels"),
        ({"step": replacing(1, np.ones(2))}, r"an array of shape \(2,\) as a reward"),
        ({"step": replacing(1, None, at=8)}, "None as a reward"),
        ({"step": replacing(2, None)}, "None as `terminated`"),
        ({"step": replacing(4, [1])}, r"\[1\] as its info"),
    ],
)
def test_a_mistake_is_named_in_one_sentence(script, sentence, limit):
    with pytest.raises(MenteeError, match=sentence) as refusal:
        train(scripted(limit=limit, **script), "ppo")
    assert "\n" not in str(refusal.value)


def test_a_reset_without_a_seed_is_the_old_api():
    with pytest.raises(MenteeError, match=r"old Gym API: write reset\(self, \*, seed"):
        train(type("Old", (Countdown,), {"reset": lambda self: np.zeros(2)}), "ppo")


@pytest.mark.parametrize("limit", [None, 50])
@pytest.mark.parametrize(
    "answer",
    [
        ([1, 2], np.array([0.5]), np.array([True]), 0, None),
        (np.float64([[1, 2]]), [0.5], np.True_, np.False_, {}),
        ((1, 2), torch.tensor([0.5]), 1.0, False, {}),
    ],
)
def test_what_has_one_plain_meaning_is_accepted(answer, limit):
    with emulator_of(scripted(limit=limit, step=lambda *_: answer)) as emulator:
        emulator.reset(0)
        step = emulator.step(0)
    assert (step.observation[VECTOR].tolist(), step.reward) == ([1, 2], 0.5)
    assert step.terminated is True and step.truncated is False


@pytest.mark.parametrize(
    ("endings", "limit", "terminal"),
    [
        ({5: (True, True), 7: (True, False), 12: (True, True)}, None, [False, True, False]),
        ({5: (True, True), 7: (True, True)}, 50, [False, True]),
        ({5: (True, False)}, 5, [True]),
    ],
    ids=["both at a time-out", "both at every ending", "a real ending at the time limit"],
)
def test_both_flags_mean_what_their_author_meant(endings, limit, terminal):
    make = scripted(limit=limit, step=lambda steps, answer: (*answer[:2], *endings.get(steps, (False, False)), {}))
    with emulator_of(make) as emulator:
        for expected in terminal:
            emulator.reset(0)
            while not ((step := emulator.step(0)).terminated or step.truncated):
                pass
            assert step.terminated == expected


def test_both_flags_from_outside_the_time_limit_are_a_time_out():
    class Done(gymnasium.Wrapper):
        def step(self, action):
            observation, reward, terminated, truncated, info = self.env.step(action)
            return observation, reward, terminated or truncated, truncated, info

    with emulator_of(lambda: Done(scripted(limit=1)())) as emulator:
        emulator.reset(0)
        assert emulator.step(0)[3:5] == (False, True)


def test_an_environment_that_exits_has_failed():
    make = scripted(step=lambda steps, answer: sys.exit(0) if steps == 12 else answer)
    assert train(make, "ppo").summary["restarts"] == 4
    with pytest.raises(MenteeError, match=r"(?s)failed in 3 episodes in a row.*called sys\.exit\(0\)"):
        train(scripted(step=lambda *_: sys.exit(0)), "ppo", run_dir="always")
    assert mentee.load("always").act([0, 0]) in (0, 1)


class Careless(Countdown):
    """It draws from everything but its own generator."""

    def __init__(self):
        super().__init__()
        self.action_space, self._bias = Discrete(2), np.random.rand()

    def _reward(self, action):
        return self._bias + np.random.rand() + random.random() + torch.rand(()).item() + self.action_space.sample()


def test_one_seed_gives_one_result_whatever_the_environment_draws_from():
    runs, scores = [], []
    for number in range(2):
        np.random.seed(number)
        random.seed(number)
        runs.append(train(Careless, "ppo", run_dir=str(number)))
        scores.append(mentee.evaluate(runs[0], episodes=10)["scores"])
    np.testing.assert_equal(*map(state, runs))
    assert scores[0] == scores[1] == mentee.evaluate(runs[0], "env.count=1", episodes=10)["scores"]
    assert len(set(scores[0])) == 10


def test_an_evaluation_does_not_wait_for_ever():
    pauses = [0]
    run = train(scripted(step=lambda _, answer: time.sleep(pauses[-1]) or answer), "ppo")
    pauses.append(60)
    with pytest.raises(MenteeError, match=r"hung: no answer within actors\.timeout"):
        mentee.evaluate(run, "actors.timeout=0.2")
