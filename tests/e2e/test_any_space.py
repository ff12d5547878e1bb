"""Whatever the spaces, a run trains, resumes, evaluates and exports, or is refused at once by name."""

import tempfile
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st

import mentee
from mentee import MenteeError
from tests.support.exported import assert_export_acts_as_load_does
from tests.support.runs import resume, train

shapes = st.lists(st.integers(1, 3), max_size=3).map(tuple)
sides = st.integers(36, 50) | st.integers(129, 170)
discrete = st.builds(spaces.Discrete, st.integers(1, 5), start=st.integers(-3, 3))
counts = st.lists(st.integers(1, 4), min_size=1, max_size=3)
multi = counts.map(lambda nvec: spaces.MultiDiscrete(nvec, start=np.arange(len(nvec)) - 1)) | counts.map(
    spaces.MultiBinary
)
bounds = st.sampled_from([(-1, 1), (2, 5), (-0.1, 0.3), (0, np.inf), (-np.inf, np.inf)])
floats = st.builds(
    lambda ends, *rest: spaces.Box(*ends, *rest), bounds, shapes, st.sampled_from([np.float32, np.float64])
)
integers = st.builds(spaces.Box, st.just(-2), st.just(3), shapes, st.sampled_from([np.int8, np.int64]))


@st.composite
def images(draw):
    height, width, channels = draw(sides), draw(sides), draw(st.sampled_from([1, 3, 6]))
    layouts = (height, width), (height, width, channels), (channels, height, width), (2, height, width, channels)
    high, dtype = draw(st.sampled_from([(255, np.uint8), (1, np.float32)]))
    return spaces.Box(0, high, draw(st.sampled_from(layouts[dtype != np.uint8 :])), dtype)


def nested(members):
    keys = st.sampled_from(["a", "b c", "state", "é"])
    return st.lists(members, min_size=1, max_size=3).map(spaces.Tuple) | st.dictionaries(
        keys, members, min_size=1, max_size=3
    ).map(spaces.Dict)


class Anything(gymnasium.Env):
    def __init__(self, observations, actions, masked):
        self.observation_space, self.action_space = observations, actions
        self._masked = masked and isinstance(actions, spaces.Discrete)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        self._steps = 0
        return self._observe()

    def step(self, action):
        assert np.asarray(action) in self.action_space
        assert not self._masked or self._mask[action - self.action_space.start]
        self._steps += 1
        observation, info = self._observe()
        return observation, float(np.sum(action)), self._steps == 5, False, info

    def _observe(self):
        if self._masked:
            self._mask = self.np_random.permutation(self.action_space.n) < 2
        return self.observation_space.sample(), {"action_mask": self._mask} if self._masked else {}


@settings(
    max_examples=14,
    deadline=None,
    derandomize=True,
    database=None,
    phases=[Phase.explicit, Phase.generate],
    suppress_health_check=list(HealthCheck),
)
@given(
    observations=st.recursive(discrete | multi | floats | integers | images(), nested, max_leaves=4),
    actions=discrete | multi | floats | integers,
    name=st.sampled_from(["ppo", "acktr", "impala", "trpo", "sac", "pcl"]),
    masked=st.booleans(),
    extra=st.sampled_from(
        ["seed=1", "env.frame_stack=3", "network.memory=4", "network.encoder=tests.support.encoders:Flatten"]
    ),
)
@example(spaces.Dict(words=spaces.Text(5), n=spaces.Discrete(2)), spaces.Discrete(4, start=-1), "sac", True, "seed=1")
@example(spaces.Box(0, 255, (6, 140, 37), np.uint8), spaces.MultiBinary(2), "pcl", False, "network.memory=4")
def test_it_trains_resumes_evaluates_and_exports(observations, actions, name, masked, extra):
    def make():
        return Anything(observations, actions, masked)

    with tempfile.TemporaryDirectory() as folder:
        try:
            run = train(make, name, extra, run_dir=Path(folder, "run"), batches=1)
        except MenteeError as refusal:
            unbounded = isinstance(actions, spaces.Box) and not actions.is_bounded()
            several = not isinstance(actions, spaces.Discrete) and actions.dtype.kind != "f"
            assert (name == "sac" and (unbounded or several)) or (name in ("sac", "trpo") and "memory" in extra)
            assert str(refusal).startswith(f"{name} cannot train")
            assert not Path(folder, "run").exists()
            return
        summary = resume(run, batches=2).summary
        assert (summary["steps"], summary["restarts"]) == (64, 0)
        assert len(mentee.evaluate(run, episodes=2)["scores"]) == 2
        assert_export_acts_as_load_does(run, make(), Path(folder, "policy.onnx"))


@pytest.mark.parametrize(
    ("observations", "actions", "message"),
    [
        (spaces.Sequence(spaces.Discrete(2)), spaces.Discrete(2), "Sequence observations are not supported"),
        (spaces.Text(4), spaces.Discrete(2), "holds no numbers"),
        (spaces.Discrete(10**9), spaces.Discrete(2), "over the limit of 1,048,576"),
        (spaces.Discrete(2), spaces.Tuple([spaces.Discrete(2)]), r"action space Tuple\(Discrete\(2\)\) is not"),
        (spaces.Discrete(2), spaces.Box(0, 2**40, (1,), np.int64), "actions of .* over the limit"),
    ],
)
def test_other_spaces_are_refused_by_name(observations, actions, message):
    with pytest.raises(MenteeError, match=message):
        train(lambda: Anything(observations, actions, False), "ppo")
