"""Action distributions, each for a batch of B states.

Sampling takes noise that the caller supplies, and zero noise gives the most likely action. Log-probabilities, entropies
and KL divergences are `[B]`: they are summed over the dimensions of an action.
"""

import math
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import softplus

_LOG_SQRT_TAU = 0.5 * math.log(math.tau)

RULED_OUT = -1e8
"""The logit of a masked action. It is finite, since the entropy multiplies it by a probability of 0."""


class Categorical(NamedTuple):
    """A categorical distribution over discrete actions.

    Attributes:
        log_probs: `[B, actions]`, normalised log-probabilities. Those of masked actions are about `RULED_OUT`.
    """

    log_probs: Tensor

    def sample(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Return actions and their log-probabilities, given Gumbel noise shaped like `log_probs`."""
        actions = (self.log_probs + noise).argmax(-1)
        return actions, self.log_prob(actions)

    def log_prob(self, actions: Tensor) -> Tensor:
        """Return the log-probability of each action."""
        return self.log_probs.gather(-1, actions.unsqueeze(-1)).squeeze(-1)

    def entropy(self) -> Tensor:
        """Return the entropy in each state."""
        return -(self.log_probs.exp() * self.log_probs).sum(-1)

    def kl(self, other: Self) -> Tensor:
        """Return KL(self ‖ other) in each state."""
        return (self.log_probs.exp() * (self.log_probs - other.log_probs)).sum(-1)

    def agrees(self, actions: Tensor) -> Tensor:
        """Return whether each of these actions is the most likely one."""
        return self.log_probs.argmax(-1) == actions

    def allowed(self) -> Tensor:
        """Return which actions are not masked, as `[B, actions]`."""
        return self.log_probs > RULED_OUT / 2

    def mean_log_prob(self) -> Tensor:
        """Return the mean log-probability of the allowed actions, for label smoothing."""
        allowed = self.allowed()
        return (self.log_probs * allowed).sum(-1) / allowed.sum(-1)


class Factored(NamedTuple):
    """Independent categorical distributions, one for each part of a multi-discrete action.

    Attributes:
        parts: `[B, parts, actions]`. A part with fewer actions than the largest is padded with masked ones.
    """

    parts: Categorical

    def sample(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Return actions and their log-probabilities, given Gumbel noise of shape `[B, parts, actions]`."""
        actions, log_probs = self.parts.sample(noise)
        return actions, log_probs.sum(-1)

    def log_prob(self, actions: Tensor) -> Tensor:
        """Return the log-probability of each action."""
        return self.parts.log_prob(actions).sum(-1)

    def entropy(self) -> Tensor:
        """Return the entropy in each state."""
        return self.parts.entropy().sum(-1)

    def kl(self, other: Self) -> Tensor:
        """Return KL(self ‖ other) in each state."""
        return self.parts.kl(other.parts).sum(-1)

    def agrees(self, actions: Tensor) -> Tensor:
        """Return whether each of these actions is the most likely one in all its parts."""
        return self.parts.agrees(actions).all(-1)

    def mean_log_prob(self) -> Tensor:
        """Return the mean log-probability of each part's allowed actions, summed over the parts."""
        return self.parts.mean_log_prob().sum(-1)


class EpsilonGreedy(NamedTuple):
    """An ε-greedy policy: the action of the highest value or, with probability ε, a random allowed action.

    Attributes:
        action_values: `[B, actions]`, the Q-values. Those of masked actions are `RULED_OUT`.
        epsilon: ε, as a scalar tensor.
    """

    action_values: Tensor
    epsilon: Tensor

    def sample(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Return actions and their log-probabilities, given Gumbel noise shaped like `action_values`."""
        return self._categorical().sample(noise)

    def log_prob(self, actions: Tensor) -> Tensor:
        """Return the log-probability of each action."""
        return self._categorical().log_prob(actions)

    def entropy(self) -> Tensor:
        """Return the entropy in each state."""
        return self._categorical().entropy()

    def agrees(self, actions: Tensor) -> Tensor:
        """Return whether each of these actions is the greedy one."""
        return self.action_values.argmax(-1) == actions

    def _categorical(self) -> Categorical:
        values = self.action_values
        highest, best = values.max(-1, keepdim=True)
        allowed = (values > highest + RULED_OUT / 2).to(values.dtype)
        greedy = (torch.arange(values.shape[-1], device=values.device) == best).to(values.dtype)
        # Below 1, so that the best action stays the most likely one, which zero noise picks.
        epsilon = self.epsilon.clamp(max=0.999)
        probabilities = (1 - epsilon) * greedy + epsilon * allowed / allowed.sum(-1, keepdim=True)
        return Categorical(probabilities.log().clamp(min=RULED_OUT))


class Gaussian(NamedTuple):
    """A diagonal Gaussian distribution over continuous actions.

    Attributes:
        mean: `[B, width]`.
        log_std: `[B, width]`, the logarithm of the standard deviation.
    """

    mean: Tensor
    log_std: Tensor

    def sample(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Return actions and their log-probabilities, given standard normal noise. Gradients flow through both."""
        return torch.addcmul(self.mean, self.log_std.exp(), noise), self._log_density(noise)

    def log_prob(self, actions: Tensor) -> Tensor:
        """Return the log-density of each action."""
        return self._log_density((actions - self.mean) / self.log_std.exp())

    def entropy(self) -> Tensor:
        """Return the entropy in each state."""
        return (self.log_std + (0.5 + _LOG_SQRT_TAU)).sum(-1)

    def kl(self, other: Self) -> Tensor:
        """Return KL(self ‖ other) in each state."""
        log_ratio = self.log_std - other.log_std
        distance = (self.mean - other.mean) / other.log_std.exp()
        return (0.5 * ((2 * log_ratio).exp() + distance.square() - 1) - log_ratio).sum(-1)

    def agrees(self, actions: Tensor) -> Tensor:
        """Return whether the mean is within 0.2 of each action in all dimensions: a tenth of the range [-1, 1]."""
        return ((self.mean - actions).abs() < 0.2).all(-1)

    def _log_density(self, standardised: Tensor) -> Tensor:
        return -(torch.addcmul(self.log_std, standardised, standardised, value=0.5) + _LOG_SQRT_TAU).sum(-1)


class Squashed(NamedTuple):
    """A squashed Gaussian, as in SAC: actions are the tanh of a Gaussian sample, and so lie between -1 and 1.

    Attributes:
        gaussian: The distribution before the tanh.
    """

    gaussian: Gaussian

    @property
    def mean(self) -> Tensor:
        """The deterministic action: the tanh of the Gaussian's mean."""
        return self.gaussian.mean.tanh()

    def sample(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Return actions and their log-probabilities, given standard normal noise. Gradients flow through both."""
        unsquashed, log_probs = self.gaussian.sample(noise)
        return unsquashed.tanh(), log_probs - _log_tanh_slope(unsquashed)

    def log_prob(self, actions: Tensor) -> Tensor:
        """Return the log-density of each action, corrected for the tanh."""
        # Demonstrations often sit on a bound, where the inverse is infinite.
        unsquashed = actions.clamp(-0.999, 0.999).atanh()
        return self.gaussian.log_prob(unsquashed) - _log_tanh_slope(unsquashed)

    def agrees(self, actions: Tensor) -> Tensor:
        """Return whether `mean` is within 0.2 of each action in all dimensions."""
        return self.gaussian._replace(mean=self.mean).agrees(actions)


def _log_tanh_slope(unsquashed: Tensor) -> Tensor:
    return 2 * (math.log(2) - unsquashed - softplus(-2 * unsquashed)).sum(-1)
