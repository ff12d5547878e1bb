"""The papers' formulas, one step at a time and on PyTorch's own distributions. They share no code with the losses."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch import distributions as td

from mentee.core.spaces import VECTOR


@dataclass
class Transition:
    state: Tensor
    action: Tensor
    acting_log_prob: float
    reward: float
    successor: Tensor
    terminated: bool
    ended: bool


def stretches(rollout):
    """Each column's transitions, split at its endings."""
    observations, finals = torch.tensor(rollout.observations[VECTOR]), iter(rollout.final_observations[VECTOR])
    found = []
    for n in range(len(rollout.slots)):
        found.append([])
        for t, ended in enumerate(rollout.ended[:, n].tolist()):
            successor = torch.tensor(next(finals)) if ended else observations[t + 1, n]
            action, log_prob = torch.tensor(rollout.actions[t, n]), rollout.log_probs[t, n].item()
            reward, terminated = rollout.rewards[t, n].item(), rollout.terminated[t, n].item()
            found[-1].append(Transition(observations[t, n], action, log_prob, reward, successor, terminated, ended))
            found += [[]] if ended else []
    return [stretch for stretch in found if stretch]


def transitions(paths):
    states = paths.states[VECTOR][:, :, 0]
    return [
        [
            Transition(
                state=states[t, b],
                action=paths.actions[t, b],
                acting_log_prob=paths.log_probs[t, b].item(),
                reward=paths.rewards[t, b].item(),
                successor=states[t + 1, b],
                terminated=bool(paths.terminated[0, b]) and t == length - 1,
                ended=t == length - 1,
            )
            for t in range(length)
        ]
        for b, length in enumerate(paths.valid.sum(0).int().tolist())
    ]


def inputs(state):
    return {VECTOR: state.view(1, 1, -1)}


def pi(policy, state):
    found = policy(inputs(state))[0]
    if policy.discrete:
        return td.Categorical(logits=found.log_probs[0])
    mean, log_std = found.gaussian if policy.squashed else found
    normal = td.Independent(td.Normal(mean[0], log_std[0].exp()), 1)
    return td.TransformedDistribution(normal, td.TanhTransform()) if policy.squashed else normal


def value(networks, state):
    """`networks` is a policy with a value head, or a policy and then a critic."""
    found = networks[-1](inputs(state))
    return (found if len(networks) == 2 else found[1])[0]


def mean(terms):
    terms = list(terms)
    return sum(terms) / len(terms)


def standardised(numbers):
    centre = mean(numbers)
    deviation = mean((number - centre) ** 2 for number in numbers) ** 0.5
    return [(number - centre) / (deviation + 1e-8) for number in numbers]


def discounted(terms, gamma):
    return sum(gamma**i * term for i, term in enumerate(terms))


@torch.no_grad()
def vtrace(stretch, value_of, ratio_of, gamma, trace):
    """Equation 1 of the IMPALA paper, as sums. Each step's target and advantage."""
    rhos = [min(1, float(ratio_of(step))) for step in stretch]
    values = [float(value_of(step.state)) for step in stretch]
    values.append(0 if stretch[-1].terminated else float(value_of(stretch[-1].successor)))
    deltas = [rhos[t] * (step.reward + gamma * values[t + 1] - values[t]) for t, step in enumerate(stretch)]
    targets = list(values)
    for s in range(len(stretch)):
        weight = 1
        for t in range(s, len(stretch)):
            targets[s] += weight * deltas[t]
            weight *= gamma * trace * rhos[t]
    followers = [trace * target + (1 - trace) * plain for target, plain in zip(targets, values, strict=True)]
    return [
        (targets[t], rhos[t] * (step.reward + gamma * followers[t + 1] - values[t])) for t, step in enumerate(stretch)
    ]


def expert_term(algorithm, examples):
    settings = algorithm.context.expert_settings
    terms = []
    for state, action, gain in zip(examples.states[VECTOR], examples.actions, examples.returns.tolist(), strict=True):
        weight = 1 if settings.advantage == "simple" else gain
        if settings.advantage == "critic":
            weight = max(gain - value(algorithm.networks, state).item(), 0)
        terms.append(-weight * pi(algorithm.policy, state).log_prob(action))
    return settings.weight * mean(terms)


def q_values(critics, member, state, action, layer_norm):
    """One member of the ensemble as a plain network."""
    hidden = state if action.ndim == 0 else torch.cat([state, action])
    for layer in critics.hidden:
        hidden = hidden @ layer.weight[member] + layer.bias[member, 0]
        if layer_norm:
            hidden = (hidden - hidden.mean()) / (hidden.var(correction=0) + 1e-5).sqrt()
        hidden = hidden.relu()
    return (hidden @ critics.head.weight[member] + critics.head.bias[member, 0])[action if action.ndim == 0 else 0]


def assert_followed(now, before, leader):
    for weight, old, leading in zip(now.parameters(), before.parameters(), leader.parameters(), strict=True):
        torch.testing.assert_close(weight, 0.9 * old + 0.1 * leading)
