"""Distributions, optimisers, running moments and the pure functions, against PyTorch, NumPy and known values."""

import numpy as np
import pytest
import torch
from torch import distributions as td
from torch.testing import assert_close

from mentee.core.nn.distributions import Categorical, Gaussian, Squashed
from mentee.core.nn.normalisers import RunningMoments
from mentee.core.rollout import Rollout, returns_to_go
from mentee.core.settings import AlgorithmSettings
from mentee.core.spaces import VECTOR
from mentee.learner.losses import adapt_kl_weight, smallest_penalty, subtract_group_baseline, trajectory_kl, vtrace
from mentee.learner.optimisers import Adam, RMSProp, minimise
from mentee.learner.rewards import RewardNormaliser
from tests.support.algorithms import build, random_rollout, vector_spaces


def categorical():
    logits = 2 * torch.randn(6, 4, dtype=torch.float64)
    return Categorical(logits.log_softmax(-1)), td.Categorical(logits=logits)


def gaussian():
    mean, log_std = 0.5 * torch.randn(2, 6, 3, dtype=torch.float64)
    return Gaussian(mean, log_std), td.Independent(td.Normal(mean, log_std.exp()), 1)


@pytest.mark.parametrize("make", [categorical, gaussian])
def test_distributions_agree_with_pytorchs(make):
    (ours, theirs), (other, their_other) = make(), make()
    actions, log_probs = ours.sample(torch.randn_like(ours[0]))
    assert_close((log_probs, ours.log_prob(actions)), (theirs.log_prob(actions),) * 2)
    assert_close(ours.entropy(), theirs.entropy())
    assert_close(ours.kl(other), td.kl_divergence(theirs, their_other))
    assert_close(ours.sample(torch.zeros_like(ours[0]))[0], theirs.mode)


def test_the_squashed_gaussian_agrees_with_pytorchs_and_is_finite_at_the_bounds():
    inner, theirs = gaussian()
    ours, theirs = Squashed(inner), td.TransformedDistribution(theirs, td.TanhTransform())
    actions, log_probs = ours.sample(0.5 * torch.randn_like(inner.mean))
    assert_close((log_probs, ours.log_prob(actions)), (theirs.log_prob(actions),) * 2)
    assert ours.log_prob(actions.sign()).isfinite().all()
    assert ours.sample(torch.full_like(inner.mean, 1e3))[1].isfinite().all()


def test_sampled_actions_have_the_right_frequencies():
    chances, noise = torch.tensor([0.7, 0.1, 0.2]), vector_spaces().actions.noise(np.random.default_rng(0), 50_000)
    actions = Categorical(chances.log().expand(50_000, 3)).sample(torch.tensor(noise))[0]
    assert_close(actions.bincount() / 50_000, chances, atol=0.01, rtol=0)


@pytest.mark.parametrize("max_norm", [None, 0.5, 1e6])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda weights, norm: Adam(weights, 0.01, norm, 1e-3), lambda weights: torch.optim.Adam(weights, eps=1e-3)),
        (lambda weights, norm: RMSProp(weights, 0.01, norm), lambda weights: torch.optim.RMSprop(weights, eps=1e-5)),
    ],
    ids=["adam", "rmsprop"],
)
def test_optimisers_agree_with_pytorchs(ours, theirs, max_norm):
    start = [torch.randn(2, 3, 2, 2).contiguous(memory_format=torch.channels_last), torch.randn(5)]
    our_weights, their_weights = ([weight.clone().requires_grad_() for weight in start] for _ in range(2))
    ours, theirs = ours(our_weights, max_norm), theirs(their_weights)
    for step in range(20):
        goals = [torch.randn(weight.shape) for weight in start]

        def loss(weights, goals=goals):
            return sum((weight - goal).square().sum() for weight, goal in zip(weights, goals, strict=True))

        ours.scale_rate(1 - step / 20)
        minimise(loss(our_weights), ours)
        theirs.param_groups[0]["lr"] = 0.01 * (1 - step / 20)
        theirs.zero_grad()
        loss(their_weights).backward()
        torch.nn.utils.clip_grad_norm_(their_weights, max_norm or float("inf"))
        theirs.step()
    assert_close(our_weights, their_weights)


def test_vtrace_equals_plain_returns_on_policy():
    rewards, values, bootstraps = torch.randn(3, 30, 4, dtype=torch.float64)
    terminated, truncated = torch.rand(2, 30, 4) < 0.1
    continues, discounts = ~(terminated | truncated), 0.9 * (~terminated).double()
    continues[-1] = False
    returns = torch.zeros(31, 4, dtype=torch.float64)
    for t in reversed(range(30)):
        returns[t] = rewards[t] + discounts[t] * torch.where(continues[t], returns[t + 1], bootstraps[t])
    found = vtrace(rewards, discounts, continues, values, bootstraps, torch.ones_like(values), trace=1)
    assert_close(found, (returns[:-1], returns[:-1] - values))


@pytest.mark.parametrize(("kl", "factor"), [(0.0066, 0.5), (0.0067, 1), (0.0149, 1), (0.0151, 2)])
def test_the_kl_weight_adapts_outside_its_band(kl, factor):
    assert adapt_kl_weight(torch.tensor(4.0), torch.tensor(kl), target=0.01) == 4 * factor


def test_trust_pcls_divergence_and_its_inverse():
    returns = np.array([0.0, 1.0])
    # The weights are (1, e) / (1 + e), and the divergence is the sum of w log 2w.
    assert trajectory_kl(returns, penalty=1) == pytest.approx(0.110944, abs=1e-6)
    assert smallest_penalty(returns, 0.110944, floor=1e-3) == pytest.approx(1, rel=2e-3)
    assert trajectory_kl(1e8 * returns, penalty=1e-3) == pytest.approx(np.log(2))


@pytest.mark.parametrize(("returns", "budget"), [([3.0, 3.0], 0.01), ([0.0, 1.0], 0.7)])
def test_the_penalty_stops_at_its_floor(returns, budget):
    assert smallest_penalty(np.array(returns), budget, floor=0.05) == pytest.approx(0.05, rel=2e-3)


def test_running_moments_equal_those_of_all_the_samples():
    samples = torch.randn(500, 3) * torch.tensor([0.1, 50, 0]) + torch.tensor([100, -3, 7.3])
    moments = RunningMoments(3)
    for part in samples.split([1, 2, 97, 400]):
        moments.update(part)
    variance, mean = torch.var_mean(samples.double(), dim=0, correction=0)
    assert_close((moments.mean.double(), moments.variance.double()), (mean, variance), rtol=1e-3, atol=0)
    assert_close(moments(samples).std(0, correction=0), torch.tensor([1.0, 1, 0]), rtol=1e-3, atol=0)


def test_rewards_are_divided_by_the_deviation_of_the_running_return():
    shaper = RewardNormaliser(AlgorithmSettings(name="any", gamma=0.9, rewards="normalised"))
    carried, returns = np.zeros(3), []
    for seed in range(3):
        rollout = random_rollout(vector_spaces(), seed)
        rollout.elapsed[:] = carried != 0
        shaper.observe(rollout)
        for rewards, ended in zip(rollout.rewards, rollout.ended, strict=True):
            returns.append(0.9 * carried + rewards)
            carried = returns[-1] * ~ended
    assert shaper(torch.tensor(1.0)) == pytest.approx(1 / np.std(returns), rel=1e-4)


def test_a_rare_reward_is_worth_the_same_to_the_agent_and_in_the_experts_return():
    rewards = np.arange(400) == 399
    game = Rollout.of_episode({VECTOR: np.zeros((401, 3), "f")}, 1, np.zeros(400, int), rewards, rewards)
    algorithm = build("ppo", vector_spaces(), expert=game, rewards="normalised")
    algorithm.reward_normaliser.observe(game)
    last_step = algorithm.context.expert.examples_at(np.array([399]))
    term = algorithm.expert_term(last_step, "reward", {}) / algorithm.expert_term(last_step, "simple", {})
    assert [term.item(), algorithm.reward_normaliser(torch.tensor(1.0)).item()] == pytest.approx([10, 10])


@pytest.mark.parametrize("scale", [1e-30, 1e-6, 1, 1e30])
def test_numbers_of_any_scale_are_standardised(scale):
    policy = (algorithm := build("ppo", vector_spaces(), {"network.normalise": True})).policy
    rollout = random_rollout(vector_spaces())
    rollout.observations[VECTOR][..., 0] *= scale
    algorithm.observe_states(rollout)
    inputs = policy.normalise({VECTOR: torch.tensor(rollout.observations[VECTOR][:-1]).flatten(0, 1)})
    assert_close(inputs[VECTOR].std(0, correction=0), torch.ones(3))


@pytest.mark.parametrize("length", [1, 2, 7, 64, 100])
def test_returns_are_each_episodes_discounted_sums(length):
    rollout = random_rollout(vector_spaces(), length=length)
    expected = np.zeros((length + 1, 3))
    for t in reversed(range(length)):
        expected[t] = rollout.rewards[t] + 0.9 * ~rollout.ended[t] * expected[t + 1]
    np.testing.assert_allclose(returns_to_go(rollout.rewards, rollout.ended, 0.9), expected[:-1], atol=1e-6)


def test_a_baseline_takes_away_what_a_steps_age_predicts_and_keeps_its_own_part():
    rollout = random_rollout(vector_spaces(), length=200, width=20)
    rollout.elapsed[:] = ages = np.arange(20) % 4
    for t, ended in enumerate(rollout.ended):
        assert rollout.episode_steps()[t].tolist() == ages.tolist()
        ages = (ages + 1) * ~ended
    groups, own = torch.tensor(rollout.episode_steps().ravel().clip(max=9)), torch.randn(4000)
    cleaned = subtract_group_baseline(own + 5 * groups, groups)
    assert (cleaned - cleaned.mean() - own).std() < 0.1
