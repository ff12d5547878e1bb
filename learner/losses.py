"""The mathematics, as pure functions. Losses are minimised, and time runs along the first axis."""

import math

import numpy as np
import torch
from torch import Tensor

from mentee.core.batches import SequenceBatch


@torch.no_grad()
def vtrace(
    rewards: Tensor,
    discounts: Tensor,
    continues: Tensor,
    values: Tensor,
    bootstraps: Tensor,
    ratios: Tensor,
    trace: float,
) -> tuple[Tensor, Tensor]:
    """Value targets and advantages by V-trace (Espeholt et al.), which is GAE where the ratios are 1. All are [T, N].

    discounts: 0 after a termination, otherwise γ.
    continues: whether row t + 1 is the next step of the same episode.
    bootstraps: the value of the step's successor, read only where it does not continue.
    ratios: the current policy's probability of each action over that of the policy that took it.
    trace: GAE's λ.
    """
    clipped = ratios.clamp(max=1)
    next_values = torch.where(continues, values.roll(-1, 0), bootstraps)
    advantages = clipped * (rewards + discounts * next_values - values)
    rows, decays = advantages.unbind(), (trace * discounts * continues * clipped).unbind()
    for t in reversed(range(len(rows) - 1)):
        rows[t].addcmul_(decays[t], rows[t + 1])
    return values + advantages, advantages


def standardise(values: Tensor) -> Tensor:
    deviation, mean = torch.std_mean(values, correction=0)
    return (values - mean) / (deviation + 1e-8)


def less_group_baseline(advantages: Tensor, groups: Tensor) -> Tensor:
    """Each advantage, less as much of the mean of the others in its group as predicts it. Groups count from 0.

    That mean does not depend on the step's own action, so the policy gradient keeps its direction and loses noise.
    """
    centred = advantages - advantages.mean()
    sums, sizes = (torch.zeros_like(centred).index_add_(0, groups, x) for x in (centred, torch.ones_like(centred)))
    # Over the whole size, so that a small group's mean counts for less.
    others = (sums[groups] - centred) / sizes[groups]
    return advantages - others * ((others @ centred) / (others @ others).clamp(min=1e-20)).clamp(min=0)


def policy_gradient_loss(log_probs: Tensor, weights: Tensor) -> Tensor:
    return -(weights.detach() * log_probs).mean()


def action_errors(actions: Tensor, targets: Tensor) -> Tensor:
    """How far unclipped actions are from their targets. Going past a bound at which the target lies is no error."""
    errors = actions - targets
    return torch.where((targets.abs() == 1) & (errors * targets > 0), 0, errors)


def ascent_loss(actions: Tensor, slopes: Tensor, stride: Tensor) -> Tensor:
    """Beside a mean squared error, this moves each action up its value's slope, by `stride` in root mean square.

    Each moves equally far, since a discount makes the slopes long before a reward tiny. The actions are unclipped. A
    slope also acts on one that is past a bound, which could otherwise never come back, and a weak spring keeps it near.
    """
    direction = slopes / slopes.square().mean(-1, keepdim=True).sqrt().clamp(min=1e-12)
    excess = actions - actions.clamp(-1, 1)
    return (0.05 * excess.square() - 2 * stride * direction * actions).mean()


def clipped_surrogate_loss(ratios: Tensor, advantages: Tensor, clip: float) -> Tensor:
    """PPO's policy loss (Schulman et al.)."""
    return -torch.minimum(ratios * advantages, ratios.clamp(1 - clip, 1 + clip) * advantages).mean()


def value_loss(values: Tensor, targets: Tensor, old_values: Tensor | None = None, clip: float | None = None) -> Tensor:
    """The squared error or, with `clip`, the larger of that and the error of values held near `old_values`."""
    if clip is None or old_values is None:
        return torch.nn.functional.mse_loss(values, targets)
    held = values.clamp(old_values - clip, old_values + clip)
    return torch.maximum((values - targets).square(), (held - targets).square()).mean()


def adapt_kl_weight(weight: Tensor, kl: Tensor, target: float) -> Tensor:
    return torch.where(kl > 1.5 * target, weight * 2, torch.where(kl < target / 1.5, weight / 2, weight))


def window_sums(terms: Tensor, gamma: float, window: int) -> Tensor:
    """For each t, the discounted sum of the `window` terms from t on, or of those that remain."""
    time = torch.arange(len(terms), device=terms.device)
    ahead = time - time[:, None]
    return torch.where((ahead >= 0) & (ahead < window), gamma ** ahead.clamp(min=0).to(terms.dtype), 0) @ terms


def path_returns(paths: SequenceBatch, rewards: Tensor, gamma: float) -> tuple[Tensor, Tensor]:
    """Each path's discounted sum of these rewards, and the discount on the value of its last state."""
    return window_sums(rewards, gamma, len(rewards))[0], gamma ** paths.valid.sum(0) * (1 - paths.terminated[0])


def retrace(
    paths: SequenceBatch, rewards: Tensor, values: Tensor, played: Tensor, log_probs: Tensor, gamma: float
) -> Tensor:
    """The target for each path's first action, by Retrace (Munos et al.), whichever policy played the rest.

    values: [L, B], of each step's successor under the current policy.
    played, log_probs: [L - 1, B], the action value and the current log-probability of each action after the first.
    """
    valid = paths.valid
    goes_on = torch.cat([valid[1:], torch.zeros_like(valid[:1])])
    terms = valid * (rewards + gamma * values * (1 - paths.terminated * (1 - goes_on)))
    traces = gamma * valid[1:] * (log_probs - paths.log_probs[1:]).clamp(max=0).exp()
    return terms[0] + (traces.cumprod(0) * (terms[1:] - played)).sum(0)


def window_bootstraps(values: Tensor, valid: Tensor, terminated: Tensor, gamma: float, window: int) -> Tensor:
    """For each t of L, the discounted value of the state that its window ends in. `values` is [L + 1, B]."""
    time = torch.arange(len(valid), device=valid.device)[:, None]
    lengths = valid.sum(0, keepdim=True).long()
    ends = torch.minimum(time + window, lengths)
    discounts = gamma ** (ends - time).clamp(min=0).to(values.dtype)
    return discounts * values.gather(0, ends) * (1 - terminated * (ends == lengths))


def path_consistency_loss(
    value_gaps: Tensor, soft_returns: Tensor, log_prob_sums: Tensor, valid: Tensor, value_weight: float, clip: float
) -> tuple[Tensor, Tensor]:
    """A loss whose gradient is PCL's update (Nachum et al.), and each window's inconsistency. All are [L, B].

    value_gaps: the discounted value at a window's end, less the value at its start.
    soft_returns: its discounted rewards, with the entropy and relative entropy terms.
    log_prob_sums: its discounted log-probabilities.
    """
    inconsistency = (value_gaps + soft_returns).detach() * valid
    direction = value_weight * value_gaps - log_prob_sums
    return (inconsistency.clamp(-clip, clip) * direction).sum() / valid.sum(), inconsistency


def trajectory_kl(returns: np.ndarray, penalty: float) -> float:
    """How far Trust-PCL's next policy moves, over whole episodes, under this relative entropy penalty."""
    # In logarithms, since a weight may round to zero.
    logits = (returns - returns.max()) / penalty
    log_weights = logits - np.logaddexp.reduce(logits)
    return float(np.exp(log_weights) @ log_weights + math.log(len(returns)))


def smallest_penalty(returns: np.ndarray, budget: float, floor: float, ceiling: float = 1000) -> float:
    """The smallest penalty that keeps `trajectory_kl` within the budget. That falls as the penalty grows."""
    low, high = floor, ceiling
    while high > low * 1.001:
        middle = math.sqrt(low * high)
        low, high = (middle, high) if trajectory_kl(returns, middle) > budget else (low, middle)
    return high
