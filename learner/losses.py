"""Losses, returns and advantage estimators, as pure functions.

Losses are to be minimised, and time runs along the first axis. In shapes, [T, N] is T steps of N environments, and [L,
B] is B replayed sequences of up to L steps.
"""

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
    """Compute value targets and advantages by V-trace (Espeholt et al.), which is GAE where the ratios are 1.

    Args:
        rewards: Each step's reward, [T, N].
        discounts: 0 after a termination, otherwise γ, [T, N].
        continues: Whether row t + 1 is the next step of the same episode, [T, N].
        values: The value of each step's state, [T, N].
        bootstraps: The value of each step's next state, [T, N]. It is read only where the step does not continue.
        ratios: The current policy's probability of each action over the acting policy's, [T, N]. They are clipped at 1.
        trace: GAE λ.

    Returns:
        The value targets and the advantages, each [T, N] and without gradients.
    """
    clipped = ratios.clamp(max=1)
    next_values = torch.where(continues, values.roll(-1, 0), bootstraps)
    advantages = clipped * (rewards + discounts * next_values - values)
    rows = advantages.unbind()  # views, so the loop accumulates into `advantages`
    decays = (trace * discounts * continues * clipped).unbind()
    for t in reversed(range(len(rows) - 1)):
        rows[t].addcmul_(decays[t], rows[t + 1])
    return values + advantages, advantages


def standardise(values: Tensor) -> Tensor:
    """Shift and scale a tensor to mean 0 and standard deviation 1, over all of its entries."""
    deviation, mean = torch.std_mean(values, correction=0)
    return (values - mean) / (deviation + 1e-8)


def subtract_group_baseline(advantages: Tensor, groups: Tensor) -> Tensor:
    """Subtract from each advantage a leave-one-out baseline: the mean of the others in its group.

    The baseline is scaled by how well it predicts the advantages, by least squares. It does not depend on the step's
    own action, so the policy gradient keeps its direction and loses variance.

    Args:
        advantages: One for each step, [B].
        groups: Each step's group number, counted from 0 and below B, [B].

    Returns:
        The new advantages, [B].
    """
    centred = advantages - advantages.mean()
    sums = torch.zeros_like(centred).index_add_(0, groups, centred)
    sizes = torch.zeros_like(centred).index_add_(0, groups, torch.ones_like(centred))
    # Divide by the group's whole size, not by one less, so that a small group's mean counts for less.
    baselines = (sums[groups] - centred) / sizes[groups]
    coefficient = (baselines @ centred) / (baselines @ baselines).clamp(min=1e-20)
    return advantages - baselines * coefficient.clamp(min=0)


def policy_gradient_loss(log_probs: Tensor, weights: Tensor) -> Tensor:
    """Return the policy gradient loss, −mean(weights × log_probs).

    Args:
        log_probs: The actions' log-probabilities under the current policy, [B].
        weights: What to weigh each by, usually its advantage, [B]. No gradient flows into them.
    """
    return -(weights.detach() * log_probs).mean()


def action_errors(actions: Tensor, targets: Tensor) -> Tensor:
    """Return `actions - targets`, but 0 where the target is at a bound and the action lies beyond that bound.

    Such an action is clipped to its target when it is action_values, so it is no error.

    Args:
        actions: Unclipped continuous actions, on the scale on which the bounds are ±1, [B, width].
        targets: The actions to imitate, on the same scale, [B, width].
    """
    errors = actions - targets
    return torch.where((targets.abs() == 1) & (errors * targets > 0), 0, errors)


def ascent_loss(actions: Tensor, slopes: Tensor, stride: Tensor) -> Tensor:
    """Return a loss that moves continuous actions up the critic's gradient, by a fixed distance.

    When it is added to a mean squared imitation error, the minimum lies `stride` away from the imitated action. Each
    gradient is normalised, since discounting makes those long before a reward tiny. The gradient also acts on an action
    that is past a bound, which could otherwise never come back, and a weak penalty keeps it near the bound.

    Args:
        actions: The policy's unclipped actions, on the scale on which the bounds are ±1, [B, width].
        slopes: The gradient of the action value with respect to each action, [B, width].
        stride: The distance to move, as a root mean square over the action's dimensions. A scalar.
    """
    direction = slopes / slopes.square().mean(-1, keepdim=True).sqrt().clamp(min=1e-12)
    excess = actions - actions.clamp(-1, 1)
    return (0.05 * excess.square() - 2 * stride * direction * actions).mean()


def clipped_surrogate_loss(ratios: Tensor, advantages: Tensor, clip: float) -> Tensor:
    """Return PPO's clipped surrogate loss (Schulman et al.).

    Args:
        ratios: The current policy's probability of each action over the acting policy's, [B].
        advantages: Each action's advantage, [B].
        clip: The clip range ε. Moving a ratio further than this from 1 gains nothing.
    """
    return -torch.minimum(ratios * advantages, ratios.clamp(1 - clip, 1 + clip) * advantages).mean()


def value_loss(values: Tensor, targets: Tensor, old_values: Tensor | None = None, clip: float | None = None) -> Tensor:
    """Return the mean squared error of the values, with PPO's value clipping if `old_values` and `clip` are given.

    Args:
        values: The predictions, [B].
        targets: What they should be, [B].
        old_values: The predictions before this batch's updates, [B].
        clip: The clip range. Each error is the larger of the plain one and that of the value clipped to within this
            distance of its old one.
    """
    if clip is None or old_values is None:
        return torch.nn.functional.mse_loss(values, targets)
    clipped = values.clamp(old_values - clip, old_values + clip)
    return torch.maximum((values - targets).square(), (clipped - targets).square()).mean()


def adapt_kl_weight(weight: Tensor, kl: Tensor, target: float) -> Tensor:
    """Return PPO's next KL coefficient: doubled if `kl` > 1.5 × `target`, and halved if `kl` < `target` / 1.5."""
    lowered = torch.where(kl < target / 1.5, weight / 2, weight)
    return torch.where(kl > 1.5 * target, weight * 2, lowered)


def window_sums(terms: Tensor, gamma: float, window: int) -> Tensor:
    """Return, for each t, the discounted sum of the `window` terms from t on, or of as many as remain.

    Args:
        terms: What to sum, such as rewards, [L, B]. They must be 0 past a sequence's end.
        gamma: The discount γ.
        window: The most terms in a sum.

    Returns:
        The sums, [L, B].
    """
    time = torch.arange(len(terms), device=terms.device)
    ahead = time - time[:, None]
    in_window = (ahead >= 0) & (ahead < window)
    discounts = gamma ** ahead.clamp(min=0).to(terms.dtype)
    return torch.where(in_window, discounts, 0) @ terms


def n_step_returns(sequences: SequenceBatch, rewards: Tensor, gamma: float) -> tuple[Tensor, Tensor]:
    """Compute each sequence's n-step return, and the discount on the value of its last state.

    The n-step target is `returns + discounts * value(sequences.states_at(-1))`.

    Args:
        sequences: B sequences of up to L steps.
        rewards: Their rewards as they are learnt from, such as normalised ones, [L, B].
        gamma: The discount γ.

    Returns:
        The returns and the discounts, each [B]. A discount is γⁿ after n steps, or 0 after a termination.
    """
    returns = window_sums(rewards, gamma, len(rewards))[0]
    discounts = gamma ** sequences.valid.sum(0) * (1 - sequences.terminated[0])
    return returns, discounts


def retrace(
    sequences: SequenceBatch, rewards: Tensor, values: Tensor, action_values: Tensor, log_probs: Tensor, gamma: float
) -> Tensor:
    """Compute the Retrace target (Munos et al.) for each sequence's first action, whichever policy took the rest.

    Args:
        sequences: B sequences of up to L steps, with the acting policy's log-probabilities.
        rewards: Their rewards as they are learnt from, [L, B].
        values: The value of each step's next state under the current policy, [L, B].
        action_values: Q of each action after the first, [L - 1, B].
        log_probs: The current policy's log-probability of each action after the first, [L - 1, B].
        gamma: The discount γ.

    Returns:
        The targets, [B].
    """
    valid = sequences.valid
    continues = torch.cat([valid[1:], torch.zeros_like(valid[:1])])
    terminal = sequences.terminated * (1 - continues)
    one_step_targets = valid * (rewards + gamma * values * (1 - terminal))
    traces = gamma * valid[1:] * (log_probs - sequences.log_probs[1:]).clamp(max=0).exp()
    return one_step_targets[0] + (traces.cumprod(0) * (one_step_targets[1:] - action_values)).sum(0)


def window_bootstraps(values: Tensor, valid: Tensor, terminated: Tensor, gamma: float, window: int) -> Tensor:
    """Return, for each t, the discounted value of the state in which the window from t ends. See `window_sums`.

    Args:
        values: The value of each state, [L + 1, B].
        valid: 1 for real steps and 0 for padding, [L, B].
        terminated: 1 where a sequence's last state is terminal, and so is worth 0, [1, B].
        gamma: The discount γ.
        window: The most steps in a window.

    Returns:
        The discounted values, [L, B].
    """
    time = torch.arange(len(valid), device=valid.device)[:, None]
    lengths = valid.sum(0, keepdim=True).long()
    ends = torch.minimum(time + window, lengths)
    discounts = gamma ** (ends - time).clamp(min=0).to(values.dtype)
    return discounts * values.gather(0, ends) * (1 - terminated * (ends == lengths))


def path_consistency_loss(
    value_gaps: Tensor, soft_returns: Tensor, log_prob_sums: Tensor, valid: Tensor, value_weight: float, clip: float
) -> tuple[Tensor, Tensor]:
    """Compute a loss whose gradient is the update of path consistency learning (Nachum et al.).

    Each entry of the tensors stands for the window that starts at that step.

    Args:
        value_gaps: The discounted value at a window's end, less the value at its start, [L, B].
        soft_returns: Its discounted rewards, with the entropy and relative entropy terms, [L, B].
        log_prob_sums: Its discounted sum of log-probabilities, [L, B].
        valid: 1 for real steps and 0 for padding, [L, B].
        value_weight: The weight of the value's gradient, relative to the policy's.
        clip: The limit on the size of an inconsistency in the loss.

    Returns:
        The loss, and each window's inconsistency before clipping, [L, B].
    """
    inconsistency = (value_gaps + soft_returns).detach() * valid
    direction = value_weight * value_gaps - log_prob_sums
    loss = (inconsistency.clamp(-clip, clip) * direction).sum() / valid.sum()
    return loss, inconsistency


def trajectory_kl(returns: np.ndarray, penalty: float) -> float:
    """Estimate the KL divergence, over whole episodes, between Trust-PCL's optimal policy and its lagged one.

    Args:
        returns: The returns of recent episodes, [episodes].
        penalty: λ, the coefficient of the relative entropy penalty.
    """
    # Work in logarithms, since a weight may round to zero.
    logits = (returns - returns.max()) / penalty
    log_weights = logits - np.logaddexp.reduce(logits)
    return float(np.exp(log_weights) @ log_weights + math.log(len(returns)))


def smallest_penalty(returns: np.ndarray, budget: float, floor: float, ceiling: float = 1000) -> float:
    """Find the smallest penalty λ that keeps `trajectory_kl` within a budget, by bisection.

    The divergence falls as the penalty grows.

    Args:
        returns: The returns of recent episodes, [episodes].
        budget: The largest divergence allowed, over a whole episode.
        floor: The smallest penalty to consider. It must be above 0.
        ceiling: The largest, which is returned if no penalty is enough.
    """
    low, high = floor, ceiling
    while high > low * 1.001:
        middle = math.sqrt(low * high)
        if trajectory_kl(returns, middle) > budget:
            low = middle
        else:
            high = middle
    return high
