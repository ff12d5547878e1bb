"""The gradient that SAC and the PCL family really take, against the slow formulas."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

from mentee.learner.losses import trajectory_kl
from tests.support import slow
from tests.support.algorithms import GAMMA, build, either_actions, random_rollout, train, vector_spaces
from tests.support.probes import assert_gradients, intercept_gradients, scramble, watch
from tests.support.slow import assert_followed, discounted, inputs, mean, pi, q_values


def prepared(variant, continuous, /, sections=None, **algo):
    spaces = vector_spaces(continuous)
    algorithm = scramble(build(variant, spaces, sections, expert=random_rollout(spaces, seed=9), **algo))
    algorithm.replay.add(random_rollout(spaces, length=20))
    return algorithm, watch(algorithm, "mixed_batch"), watch(algorithm, "draw_examples")


def expectation(policy, state, noise, function):
    """Of a function of an action and its log-probability: exact, or from one reparameterised sample."""
    distribution = pi(policy, state)
    if policy.discrete:
        return sum(distribution.probs[a] * function(a, distribution.log_prob(a)) for a in torch.arange(3))
    action = (distribution.base_dist.mean + distribution.base_dist.stddev * noise).tanh()
    return function(action, distribution.log_prob(action))


@either_actions
@pytest.mark.parametrize(
    "algo",
    [
        {"variant": "automatic"},
        {"variant": "fixed", "horizon": 3, "entropy_in_target": False},
        {"variant": "original", "horizon": 2},
        {"variant": "automatic", "horizon": 4, "critics": 5, "layer_norm": True, "entropy_in_target": False},
    ],
    ids=["automatic", "n-step", "original", "ensemble"],
)
def test_sac(algo, continuous):
    sac, batches, examples = prepared("sac", continuous, **algo)
    settings, policy, target = sac.settings, sac.policy, copy.deepcopy(sac.target)
    noises, found, chosen, update = watch(sac, "noise"), intercept_gradients(sac), [], sac.update_critics
    sac.update_critics = lambda *arguments: chosen.append(arguments[2]) or update(*arguments)
    sac.update()
    everyone, alpha = range(settings.critics), sac.log_temperature.exp().item()
    members = chosen[0].tolist() if settings.critics > 2 else everyone
    assert len(set(members)) == 2

    def q(critics, who, state, action):
        return [q_values(critics, member, state, action, settings.layer_norm) for member in who]

    def soft_value(critics, state, noise):
        bonus = alpha * settings.entropy_in_target
        return expectation(policy, state, noise, lambda a, log_pi: min(q(critics, members, state, a)) - bonus * log_pi)

    critic_terms, policy_terms, entropies = [], [], []
    for path, policy_noise, *critic_noises in zip(slow.transitions(*batches), *noises[0], strict=True):
        first, combine, original = path[0], mean if settings.critics > 2 else min, settings.variant == "original"
        term = 0
        if original:
            wanted = soft_value(sac.critics, first.state, critic_noises[0]).item()
            term = (sac.value(inputs(first.state))[0] - wanted) ** 2
        # Retrace, from the path's end backwards.
        correction = 0
        for step, noise in reversed(list(zip(path, critic_noises, strict=False))):
            following = target(inputs(step.successor)) if original else soft_value(target, step.successor, noise)
            y = step.reward + GAMMA * (0 if step.terminated else following.item() + correction)
            ratio = (pi(policy, step.state).log_prob(step.action) - step.acting_log_prob).exp().item()
            guess = min(q(sac.critics if original else target, members, step.state, step.action)).item()
            correction = min(1, ratio) * (y - guess)
        term += sum((guess - y) ** 2 for guess in q(sac.critics, everyone, first.state, first.action))
        critic_terms.append(term / 2)

        def regret(action, log_pi, state=first.state, combine=combine):
            return alpha * log_pi - combine(q(sac.critics, everyone, state, action))

        policy_terms.append(expectation(policy, first.state, policy_noise, regret))
        entropies.append(expectation(policy, first.state, policy_noise, lambda _, log_pi: -log_pi).item())
    assert_gradients(found, mean(critic_terms), sac.critic_optimiser.weights)
    assert_gradients(found, mean(policy_terms) + slow.expert_term(sac, *examples), policy.parameters())
    if settings.variant == "automatic":
        assert_gradients(found, sac.log_temperature.exp() * (mean(entropies) - 0.4), [sac.log_temperature])
    else:
        assert sac.log_temperature not in found
    assert_followed(sac.target, target, sac.value or sac.critics)


@pytest.mark.parametrize(("target_entropy", "rises"), [(1.09, True), (0.1, False)])
def test_sacs_temperature_rises_when_entropy_is_short(target_entropy, rises):
    sac, _, _ = prepared("sac", False, target_entropy=target_entropy)
    before = sac.log_temperature.item()
    sac.update()
    assert (sac.log_temperature.item() > before) == rises


def test_sac_can_update_its_policy_less_often_than_its_critics():
    sac, batches, policy_updates = prepared("sac", True, policy_every=3, updates_per_step=0.5)
    sac.learn([], 24)
    assert (len(batches), len(policy_updates)) == (12, 4)


@either_actions
@pytest.mark.parametrize(
    ("variant", "shared"), [("pcl", False), ("pcl:unified", True), ("trust-pcl", False), ("trust-pcl", True)]
)
def test_path_consistency(variant, shared, continuous):
    algorithm, batches, examples = prepared(variant, continuous, {"network.shared": shared})
    networks, trusting, found = algorithm.networks, variant == "trust-pcl", intercept_gradients(algorithm)
    lagged, penalty = (copy.deepcopy(algorithm.lagged), 0.7) if trusting else (networks, 0)
    if trusting:
        algorithm.penalty.fill_(penalty)
    algorithm.update()

    terms = []
    for window in [path[t : t + 3] for path in slow.transitions(*batches) for t in range(len(path))]:
        log_pis = [pi(networks[0], step.state).log_prob(step.action) for step in window]
        soft_rewards = [
            step.reward - (0.1 + penalty) * log_pi + penalty * pi(lagged[0], step.state).log_prob(step.action)
            for step, log_pi in zip(window, log_pis, strict=True)
        ]
        following = 0 if window[-1].terminated else GAMMA ** len(window) * slow.value(lagged, window[-1].successor)
        gap = slow.value(networks, window[0].state) - following
        c = (discounted(soft_rewards, GAMMA) - gap).item()
        c = min(max(c, -1), 1) if trusting else c
        # Its descent is the paper's Δθ and Δφ. A critic of its own has the ratio in its rate instead.
        terms.append(-c * (discounted(log_pis, GAMMA) + (0.5 if shared else 1) * gap))
    assert_gradients(found, mean(terms) + slow.expert_term(algorithm, *examples), algorithm.weights)
    if not shared:
        assert algorithm.value_optimiser.rate == 0.5 * algorithm.policy_optimiser.rate
    if trusting:
        assert_followed(algorithm.lagged, lagged, torch.nn.ModuleList(networks))


def test_trust_pcls_penalty_settles_where_the_divergence_meets_its_budget():
    algorithm, _, _ = prepared("trust-pcl", False, lag_rate=0.9, updates_per_step=0.5)
    algorithm.learn([], 24)
    returns, lengths = algorithm.replay.latest_episodes(20)
    assert trajectory_kl(returns, algorithm.penalty.item()) == pytest.approx(0.002 * lengths.mean(), rel=0.01)


@pytest.mark.parametrize("variant", ["sac", "pcl", "trust-pcl"])
def test_the_experts_share_of_each_batch(variant):
    spaces = vector_spaces()
    rollout = random_rollout(spaces)
    algorithm = build(variant, spaces, expert=replace(rollout, rewards=np.full_like(rollout.rewards, 7)))
    algorithm.replay.add(rollout)
    batches = watch(algorithm, "mixed_batch")
    algorithm.update()
    assert sorted(batches[0].rewards[0] == 7) == [False] * 9 + [True] * 3


@pytest.mark.parametrize(("steps", "ratio"), [(1, 0.1), (7, 1 / 3), (25, 0.07), (5, 1.5)])
def test_the_ratio_of_updates_to_steps_is_exact_at_any_batch_size(monkeypatch, steps, ratio):
    monkeypatch.setattr("mentee.learner.algorithms.sac.SAC.update", lambda self: {})
    feed = train("sac", "Countdown", {}, 700, steps=steps, updates_per_step=ratio, warm_up=100)
    assert feed.learner.algorithm.updates == round(600 * ratio)
