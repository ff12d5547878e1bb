"""The gradient that each policy-gradient algorithm really takes, against the slow formulas."""

import copy
from dataclasses import replace
from functools import partial

import pytest
import torch
from torch.distributions import kl_divergence
from torch.nn.utils import parameters_to_vector

from tests.support import slow
from tests.support.algorithms import GAMMA, build, either_actions, random_rollout, vector_spaces
from tests.support.probes import assert_gradients, intercept_gradients, scramble, watch
from tests.support.slow import mean, pi


def prepared(variant, continuous, sections=None, **algo):
    spaces = vector_spaces(continuous)
    algorithm = scramble(build(variant, spaces, sections, expert=random_rollout(spaces, seed=9), **algo))
    return algorithm, random_rollout(spaces), watch(algorithm, "draw_examples")


def ratio(policy, step):
    return (pi(policy, step.state).log_prob(step.action) - step.acting_log_prob).exp()


def estimates(networks, rollout, ratio_of=lambda step: 1):
    """All steps, their value targets, and their advantages."""
    stretches, value_of = slow.stretches(rollout), partial(slow.value, networks)
    pairs = [pair for stretch in stretches for pair in slow.vtrace(stretch, value_of, ratio_of, GAMMA, 0.8)]
    return [step for stretch in stretches for step in stretch], *zip(*pairs, strict=True)


@either_actions
@pytest.mark.parametrize(
    ("name", "lag", "advantage", "shared", "standardise"),
    [
        ("a2c", 0, "simple", False, False),
        ("a2c", 1, "reward", True, True),
        ("impala", 2, "critic", False, False),
        ("acktr", 0, "critic", True, False),
    ],
)
def test_actor_critics(name, lag, advantage, shared, standardise, continuous):
    sections = {"expert.advantage": advantage, "network.shared": shared}
    algorithm, rollout, examples = prepared(name, continuous, sections, standardise=standardise)
    algorithm.version, policy, found = lag, algorithm.policy, intercept_gradients(algorithm)
    algorithm.learn([rollout], rollout.steps)

    steps, targets, advantages = estimates(algorithm.networks, rollout, lambda step: ratio(policy, step) if lag else 1)
    advantages = slow.standardised(advantages) if standardise else advantages
    loss = mean(
        -advantage * pi(policy, step.state).log_prob(step.action)
        + 0.4 * (target - slow.value(algorithm.networks, step.state)) ** 2
        - 0.05 * pi(policy, step.state).entropy()
        for step, target, advantage in zip(steps, targets, advantages, strict=True)
    )
    assert_gradients(found, loss + slow.expert_term(algorithm, *examples), algorithm.weights)


@either_actions
@pytest.mark.parametrize("scope", ["batch", "episode"])
def test_reinforce_waits_for_whole_episodes_across_rollouts(scope, continuous):
    algorithm, first, examples = prepared("reinforce", continuous, standardise=scope, episodes=9)
    second = random_rollout(algorithm.spaces, seed=1)
    second = replace(second, elapsed=(~first.ended[-1]).astype(int))
    policy, found = algorithm.policy, intercept_gradients(algorithm)
    algorithm.learn([first], first.steps)
    assert not found
    algorithm.learn([second], 2 * first.steps)

    episodes = []
    columns = [_columns(rollout) for rollout in (first, second)]
    for before, after in zip(*columns, strict=True):
        episode = []
        for step in before + after:
            episode.append(step)
            if step.ended:
                episodes.append(episode)
                episode = []
    returns = [
        [slow.discounted([step.reward for step in episode[t:]], GAMMA) for t in range(len(episode))]
        for episode in episodes
    ]
    if scope == "episode":
        advantages = [number for numbers in returns for number in slow.standardised(numbers)]
    else:
        advantages = slow.standardised([number for numbers in returns for number in numbers])
    loss = mean(
        -min(1, ratio(policy, step).item()) * advantage * pi(policy, step.state).log_prob(step.action)
        - 0.05 * pi(policy, step.state).entropy()
        for step, advantage in zip([step for episode in episodes for step in episode], advantages, strict=True)
    )
    assert_gradients(found, loss + slow.expert_term(algorithm, *examples), algorithm.weights)


def _columns(rollout):
    steps, length = [step for stretch in slow.stretches(rollout) for step in stretch], len(rollout.rewards)
    return [steps[start : start + length] for start in range(0, len(steps), length)]


@either_actions
@pytest.mark.parametrize(("variant", "value_clip"), [("ppo", None), ("ppo", 0.05), ("ppo:kl", None)])
def test_ppo_in_its_second_epoch(variant, value_clip, continuous):
    algorithm, rollout, examples = prepared(variant, continuous, epochs=2, value_clip=value_clip)
    old, policy, found = copy.deepcopy(algorithm.networks), algorithm.policy, intercept_gradients(algorithm)
    intercept = algorithm.optimiser.step

    def move_after_the_first_epoch(gradients):
        if not found:
            scramble(algorithm)
        intercept(gradients)

    algorithm.optimiser.step = move_after_the_first_epoch
    algorithm.kl_weight.fill_(3)
    algorithm.learn([rollout], rollout.steps)

    steps, targets, advantages = estimates(old, rollout)
    terms, divergences = [], []
    for step, target, advantage in zip(steps, targets, slow.standardised(advantages), strict=True):
        rho, now = ratio(policy, step), pi(policy, step.state)
        divergences.append(kl_divergence(pi(old[0], step.state), now))
        if variant == "ppo":
            gain = min(rho * advantage, min(max(rho, 0.8), 1.2) * advantage)
        else:
            gain = rho * advantage - 3 * divergences[-1]
        value, old_value = slow.value(algorithm.networks, step.state), slow.value(old, step.state).item()
        held = min(max(value, old_value - value_clip), old_value + value_clip) if value_clip else value
        terms.append(-gain + 0.4 * max((value - target) ** 2, (held - target) ** 2) - 0.05 * now.entropy())
    assert_gradients(found, mean(terms) + slow.expert_term(algorithm, examples[-1]), algorithm.weights)
    assert mean(divergences) > 0.015
    assert algorithm.kl_weight == (3 if variant == "ppo" else 6)


@either_actions
def test_trpo_steps_along_the_natural_gradient_and_fits_its_value(continuous):
    algorithm, rollout, examples = prepared("trpo", continuous, {"network.hidden": [2]}, iterations=40)
    old, found = copy.deepcopy(algorithm.networks), intercept_gradients(algorithm)
    algorithm.learn([rollout], rollout.steps)
    taken = (parameters_to_vector(algorithm.policy.parameters()) - parameters_to_vector(old[0].parameters())).detach()
    algorithm.policy.load_state_dict(old[0].state_dict())
    policy, weights = algorithm.policy, list(algorithm.policy.parameters())

    def gradient(of):
        parts = torch.autograd.grad(of, weights, create_graph=True, materialize_grads=True)
        return parameters_to_vector(parts)

    steps, targets, advantages = estimates(old, rollout)
    gains = [ratio(policy, step) * gain for step, gain in zip(steps, slow.standardised(advantages), strict=True)]
    ascent = gradient(mean(gains) - slow.expert_term(algorithm, *examples))
    kl_gradient = gradient(mean(kl_divergence(pi(old[0], step.state), pi(policy, step.state)) for step in steps))
    fisher = torch.stack([gradient(entry).detach() for entry in kl_gradient]) + 0.1 * torch.eye(len(ascent))
    direction = torch.linalg.solve(fisher, ascent.detach())
    full_step = direction * (2 * 0.01 / (direction @ fisher @ direction)).sqrt()
    assert any(torch.allclose(taken, 0.8**shrinks * full_step, atol=1e-4) for shrinks in range(3))
    errors = [
        (slow.value(algorithm.networks, step.state) - goal) ** 2 for step, goal in zip(steps, targets, strict=True)
    ]
    assert_gradients(found, mean(errors), algorithm.critic.parameters())


@either_actions
@pytest.mark.parametrize("max_kl", [0.001, 0.05, 5])
def test_trpos_accepted_steps_obey_the_bound_and_improve(max_kl, continuous):
    spaces, divergences = vector_spaces(continuous), []
    algorithm = scramble(build("trpo", spaces, max_kl=max_kl, damping=1e-3))
    for seed in range(6):
        rollout, old = random_rollout(spaces, seed), copy.deepcopy(algorithm.networks)
        algorithm.learn([rollout], rollout.steps)
        steps, _, advantages = estimates(old, rollout)
        pairs, policy = list(zip(steps, slow.standardised(advantages), strict=True)), algorithm.policy
        divergences.append(mean(kl_divergence(pi(old[0], step.state), pi(policy, step.state)) for step in steps))
        assert mean((ratio(policy, step) - ratio(old[0], step)) * gain for step, gain in pairs) >= 0
    assert max_kl / 2 < max(divergences) <= max_kl * 1.001


def test_acktr_shortens_a_step_that_passes_its_bound():
    def divergences(max_kl):
        algorithm = scramble(build("acktr", spaces := vector_spaces(continuous=True), kl_clip=0.1, max_kl=max_kl))
        for seed in range(6):
            rollout, old = random_rollout(spaces, seed), copy.deepcopy(algorithm.policy)
            algorithm.learn([rollout], rollout.steps)
            states = [step.state for stretch in slow.stretches(rollout) for step in stretch]
            yield mean(kl_divergence(pi(old, state), pi(algorithm.policy, state)) for state in states).item()

    assert max(divergences(1e-4)) == pytest.approx(1e-4, rel=0.25)
    assert max(divergences(None)) > 1e-3


def test_trpo_keeps_its_weights_when_no_step_improves():
    spaces = vector_spaces()
    algorithm, rollout = build("trpo", spaces), random_rollout(spaces)
    before = parameters_to_vector(algorithm.policy.parameters())
    states, actions = {"vector": torch.randn(8, 1, 3)}, torch.tensor(rollout.actions[:, 0])
    assert algorithm.step_policy(states, actions, torch.zeros(8), advantages=torch.zeros(8))["kl"] == 0
    assert torch.equal(parameters_to_vector(algorithm.policy.parameters()), before)


@either_actions
@pytest.mark.parametrize("advantage", ["simple", "reward"])
def test_cloning(advantage, continuous):
    algorithm, rollout, examples = prepared("bc", continuous, {"expert.advantage": advantage})
    found = intercept_gradients(algorithm)
    algorithm.learn([rollout], rollout.steps)
    assert_gradients(found, slow.expert_term(algorithm, *examples), algorithm.weights)


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("advantage", ["simple", "reward", "critic"])
def test_the_expert_term_never_trains_the_value(advantage, shared):
    algorithm, _, _ = prepared("a2c", False, {"expert.advantage": advantage, "network.shared": shared})
    examples, stats = algorithm.draw_examples(), {}
    algorithm.with_expert_term(torch.zeros(()), examples, stats).backward()
    assert algorithm.policy.head.weight.grad.abs().max() > 0
    assert all(weight.grad is None for weight in (algorithm.critic or algorithm.policy.value_head).parameters())
    likeliest = [pi(algorithm.policy, state).mode for state in examples.states["vector"]]
    assert stats["expert_accuracy"] == (torch.stack(likeliest) == examples.actions).float().mean()
