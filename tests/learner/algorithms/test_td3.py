"""The gradients that TD3 really takes against the slow formulas, its noise, and which episodes it imitates."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

from mentee.core.rollout import Rollout
from mentee.core.spaces import VECTOR
from mentee.learner.algorithms.td3 import TD3, TD3Settings
from tests.support import slow
from tests.support.algorithms import GAMMA, build, random_rollout, vector_spaces
from tests.support.probes import assert_gradients, intercept_gradients, scramble, watch
from tests.support.slow import assert_followed, discounted, mean, pi, q_values

SPACES = vector_spaces(continuous=True)


def add_episodes(replay, scores):
    """Each has 5 steps, and observes its own number."""
    for number, score in enumerate(scores):
        frames, last = {VECTOR: np.full((6, 3), number, np.float32)}, np.arange(5) == 4
        replay.add(Rollout.of_episode(frames, 1, np.zeros((5, 2), np.float32), score * last, last))


def test_its_gradients():
    demonstrations = random_rollout(SPACES, seed=9)
    # Actions on the bounds, and a policy that goes past them, so that both special cases occur.
    demonstrations = replace(demonstrations, actions=(3 * demonstrations.actions).clip(-1, 1))
    td3 = scramble(build("td3", SPACES, {"expert.batch": 32}, demonstrations))
    td3.trained_policy.head.weight.data *= 4
    td3.replay.add(random_rollout(SPACES, length=20))
    batches, examples, found = watch(td3, "mixed_batch"), watch(td3, "good_examples"), intercept_gradients(td3)
    acting, target = copy.deepcopy(td3.policy), copy.deepcopy(td3.target)
    td3.update()

    def q(critics, state, action):
        return [q_values(critics, member, state, action, layer_norm=True) for member in range(2)]

    critic_terms, actions, slopes = [], [], []
    for path in slow.transitions(*batches):
        first, last = path[0], path[-1]
        following = min(q(target, last.successor, pi(acting, last.successor).mean.clamp(-1, 1))).item()
        y = discounted([*(step.reward for step in path), 0 if last.terminated else following], GAMMA)
        critic_terms.append(mean([(guess - y) ** 2 for guess in q(td3.critics, first.state, first.action)]))
        actions.append(pi(td3.trained_policy, first.state).mean)
        played = actions[-1].detach().clamp(-1, 1).requires_grad_()
        (slope,) = torch.autograd.grad(mean(q(td3.critics, first.state, played)), played)
        slopes.append(slope / slope.norm() * len(slope) ** 0.5)
    assert_gradients(found, mean(critic_terms), td3.critics.parameters())

    actions, slopes = torch.cat(actions), torch.cat(slopes)
    stride = 0.25 * 0.2
    ascent = [-2 * stride * g * a + 0.05 * max(abs(a) - 1, 0) ** 2 for a, g in zip(actions, slopes, strict=True)]
    guesses = torch.cat([pi(td3.trained_policy, state).mean for state in examples[0].states[VECTOR]])
    pairs = list(zip(guesses, examples[0].actions.flatten(), strict=True))
    errors = [0 if abs(shown) == 1 and guess * shown > 1 else (guess - shown) ** 2 for guess, shown in pairs]
    assert 0 in errors and actions.abs().max() > 1
    assert_gradients(found, mean(ascent) + mean(errors), td3.policy_optimiser.weights)
    assert_followed(td3.target, target, td3.critics)
    assert_followed(td3.policy.head, acting.head, td3.trained_policy.head)


@pytest.mark.parametrize(
    ("updates", "scores", "stride"),
    [(0, [0], 0.01), (1500, [0], 0.025), (4500, [0], 0.12), (9000, [0], 0.2), (9000, [0, 1], 0.08), (9000, [1], 0.04)],
)
def test_its_stride_grows_with_the_critics_age_and_while_it_is_stuck(updates, scores, stride):
    td3 = build("td3", SPACES, teacher=1, stride=0.04, warm_up=10**6)
    add_episodes(td3.replay, scores)
    td3.learn([], 0)
    td3.updates = updates
    assert td3.stride == pytest.approx(stride)


@pytest.mark.parametrize(("failures", "share"), [(0, 1), (4, 0.5), (8, 0), (12, 0)])
def test_its_stride_shrinks_after_a_setback(failures, share):
    td3 = build("td3", SPACES, teacher=1, stride=0.2, warm_up=10**6)
    add_episodes(td3.replay, [0] * 10 + [1] * 50 + [0] * failures)
    td3.learn([], 0)
    td3.updates = 9000
    assert td3.stride == pytest.approx(0.2 * share, abs=1e-9)


def test_its_noise_is_held_and_has_heavy_tails():
    rng = np.random.default_rng(0)
    noise = TD3.exploration(TD3Settings(name="td3")).noise(vector_spaces(continuous=True).actions, rng, 40_002)
    assert (noise.shape, noise.dtype) == ((40_002, 2), np.float32)
    np.testing.assert_array_equal(noise[:40_000:4], noise[3::4])
    assert (noise[4::4] != noise[:40_000:4]).all()
    # A standard normal times e to the power of another has a mean size of √(2/π) × √e.
    assert np.abs(noise).mean() == pytest.approx(np.sqrt(2 / np.pi * np.e), rel=0.05)


@pytest.mark.parametrize(
    ("scores", "teacher", "good"),
    [
        ([0, 1, 0, 1], 1, [1, 3]),
        ([-3, -2.5, -3.2], 90, []),
        ([-50, -49, -20], np.nan, [2]),
        ([1, 1, 1], 1, [0, 1, 2]),
        ([1, 1, 1], 0.8, [0, 1, 2]),
        ([0, 0, 0], 1, []),
        ([0, 9, 3, 8, 4], 5, [1, 3, 4]),
        ([0, 5, 5, 5, 5, 5], 1, [2, 3, 4, 5]),
    ],
    ids=[
        "successes",
        "near the floor",
        "no teacher",
        "all succeed",
        "all pass the teacher",
        "all fail",
        "the better half",
        "the newest",
    ],
)
def test_good_episodes_are_those_that_got_somewhere(scores, teacher, good):
    replay = build("td3", SPACES).replay
    add_episodes(replay, scores)
    steps = replay.good_episodes(20, teacher, quantile=0.5).steps
    assert sorted(replay.examples_at(steps).states[VECTOR][:, 0, 0].tolist()) == sorted(5 * good)
