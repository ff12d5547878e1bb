"""Relabelled paths against the same steps scored one by one."""

import numpy as np
import pytest
import torch

from mentee.core.actions import ContinuousActions
from mentee.core.spaces import VECTOR, Numbers, Spaces
from mentee.learner.hindsight import Goal, goal_columns, relabel
from tests.support.algorithms import build, random_rollout
from tests.support.probes import watch

PARTS = tuple(Numbers(path=(name,), shape=(1,)) for name in ("achieved_goal", "observation", "desired_goal"))
SPACES = Spaces(vector_parts=PARTS, actions=ContinuousActions(shape=(2,), low=(-1, -1), high=(1, 1)))


@pytest.mark.parametrize("ends", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_each_path_is_what_the_task_would_have_given_for_a_goal_that_it_reached(seed, ends):
    replay, goal = build("td3", SPACES, seed=seed).replay, Goal(radius=0.4, reward=2, otherwise=-1, ends=ends)
    replay.add(random_rollout(SPACES, seed, length=30))
    old = replay.windows(50, 8)
    new = relabel(old, 3, goal, goal_columns(SPACES), np.random.default_rng(seed))
    for path in range(50):
        length, states = int(old.valid[:, path].sum()), new.states[VECTOR][:, path, 0]
        achieved, (desired,) = old.states[VECTOR][1 : length + 1, path, 0, 0].tolist(), set(states[:, 2].tolist())
        assert desired in achieved
        assert torch.equal(states[:, :2], old.states[VECTOR][:4, path, 0, :2])
        rewards, terminated = [], length <= 3 and bool(old.terminated[0, path])
        for place in achieved[:3]:
            rewards.append(2 if abs(place - desired) <= 0.4 else -1)
            if ends and rewards[-1] == 2:
                terminated = True
                break
        padding = [0] * (3 - len(rewards))
        assert new.rewards[:, path].tolist() == rewards + padding
        assert new.valid[:, path].tolist() == [1] * len(rewards) + padding
        assert new.terminated[0, path] == terminated
    assert torch.equal(new.actions, old.actions[:3])


def test_td3_relabels_its_share_and_leaves_the_replay_as_it_was():
    td3 = build("td3", SPACES, goal={"radius": 0.4, "reward": 200, "otherwise": 100}, hindsight=0.75)
    td3.replay.add(rollout := random_rollout(SPACES, length=30))
    batches = watch(td3, "mixed_batch")
    td3.update()
    assert (batches[0].rewards[0] >= 100).sum() == 9
    stored = td3.replay.examples_at(np.arange(30)).states[VECTOR][:, 0]
    np.testing.assert_array_equal(stored, rollout.observations[VECTOR][:30, 0])
