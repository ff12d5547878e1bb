"""The pull towards the demonstrations: when it lets go, and that it never narrows exploration."""

import math

import numpy as np
import pytest
import torch

from mentee.core.rollout import Rollout
from mentee.core.spaces import VECTOR
from mentee.learner.imitation.release import ExpertRelease
from mentee.learner.pretraining import Pretraining, policy_held
from tests.support.algorithms import build, random_rollout, vector_spaces
from tests.support.probes import scramble, watch
from tests.support.slow import mean, pi

SPACES = vector_spaces(continuous=True)


def pull_after(teacher, scores):
    release = ExpertRelease(teacher)
    release.observe(scores)
    assert release.pull.item() == np.float32(release.left)
    return release.left


@pytest.mark.parametrize(
    ("teacher", "scores", "pull"),
    [
        (1, [0], 1),
        (-120, [-200], 1),
        (1, [0, 1], 0.25),
        (1, [1], 0),
        (-80, [-70, -60], 0),
        (-80, [-84], 0.01),
        (math.nan, [0], 1),
        (math.nan, [0, *range(1, 50)], 0),
    ],
)
def test_it_settles_at_the_square_of_the_gap_that_is_left(teacher, scores, pull):
    assert pull_after(teacher, scores * 400) == pytest.approx(pull, abs=0.015)


def test_it_returns_when_the_agent_falls_back():
    assert pull_after(1, [1] * 200) < 1e-4 < 0.9 < pull_after(1, [1] * 200 + [0] * 200)


@pytest.mark.parametrize("seed", range(10))
def test_it_is_a_share_whatever_the_scores_and_their_scale(seed):
    rng = np.random.default_rng(seed)
    teacher, *scores = rng.normal(rng.normal(0, 3), size=100).round(seed % 3).tolist()
    assert 0 <= pull_after(teacher, scores) <= 1
    assert pull_after(1024 * teacher, [1024 * score for score in scores]) == pytest.approx(pull_after(teacher, scores))


def released(name, **settings):
    sections = {"expert.release": True} | {f"expert.{key}": value for key, value in settings.items()}
    return build(name, SPACES, sections, expert=random_rollout(SPACES, seed=9), teacher=1)


def test_the_continuous_term_is_a_squared_error_times_the_pull():
    ppo = scramble(released("ppo", noise=0.5))
    ppo.release.observe([0, 1] * 50)
    examples = ppo.draw_examples()
    pairs = zip(examples.states[VECTOR], examples.actions, strict=True)
    errors = [(pi(ppo.policy, state).mean - action).square().sum() / (2 * 0.5**2) for state, action in pairs]
    (term := ppo.with_expert_term(torch.zeros(()), examples, {})).backward()
    assert term.item() == pytest.approx(0.3 * ppo.pull * mean(errors).item(), rel=1e-4)
    assert ppo.policy.log_std.weight.grad is None


@pytest.mark.parametrize("name", ["ppo", "acktr", "sac", "pcl"])
def test_cloning_leaves_the_policy_its_noise(name):
    algorithm = released(name, cloning=50, noise=0.4)
    start = Pretraining(algorithm)
    losses = [start.update(done)["expert_loss"] for done in range(50)]
    distribution = algorithm.policy({VECTOR: torch.randn(9, 1, 3)})[0]
    deviations = getattr(distribution, "gaussian", distribution).log_std.exp()
    torch.testing.assert_close(deviations, torch.full((9, 2), 0.4))
    assert all(map(torch.isfinite, losses))


@pytest.mark.parametrize(("terminates", "values"), [(True, [2.71, 1.9, 1]), (False, [10, 10, 10])])
def test_the_values_start_at_the_demonstrations_own(terminates, values):
    # The last state is the first again, so an episode that ran out of time would have gone on for ever.
    frames, ending = {VECTOR: np.eye(3, dtype=np.float32)[[0, 1, 2, 0]]}, np.array([False, False, terminates])
    game = Rollout.of_episode(frames, 1, np.zeros((3, 2), np.float32), np.ones(3), ending)
    sections = {"expert.release": True, "expert.cloning": 800, "expert.cloning_rate": 0.05, "expert.batch": 32}
    ppo = build("ppo", SPACES, sections, expert=game, teacher=3)
    start = Pretraining(ppo)
    for done in range(800):
        start.update(done)
    assert ppo.values({VECTOR: torch.eye(3)[:, None]}).tolist() == pytest.approx(values, rel=0.02)


def test_the_demonstrations_share_of_a_batch_falls_with_the_pull():
    sac = released("sac", share=0.5)
    sac.replay.add(random_rollout(SPACES))
    drawn = watch(sac.context.expert, "windows")
    for scores in ([0] * 9, [0, 1, 0, 0] * 200, [1] * 300):
        sac.release.observe(scores)
        sac.update()
    assert [paths.valid.shape[1] for paths in drawn] == [6, 3]


@pytest.mark.parametrize(("steps", "moves"), [(100, False), (101, True)])
def test_a_held_policy_stays_as_it_is_while_its_values_learn(steps, moves):
    ppo = released("ppo", hold=100)
    policy, critic = (network.head.weight.clone() for network in ppo.networks)
    with policy_held(ppo, steps):
        ppo.learn([random_rollout(SPACES)], steps)
    assert (not torch.equal(ppo.policy.head.weight, policy)) == moves
    assert not torch.equal(ppo.critic.head.weight, critic)


@pytest.mark.parametrize(("steps", "share"), [(150, 0.25), (300, 1), (900, 1)])
def test_after_the_hold_it_keeps_a_rising_share_of_each_update(steps, share):
    ppo = released("ppo", hold=100, ramp=200)
    before = ppo.policy.head.weight.clone()
    with policy_held(ppo, steps):
        ppo.policy.head.weight.data += 1
    torch.testing.assert_close(ppo.policy.head.weight, before + share)
