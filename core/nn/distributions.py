"""Action distributions. Each draws from noise that the caller supplies, and zero noise gives its most likely action."""

import math
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import softplus

_LOG_SQRT_TAU = 0.5 * math.log(math.tau)
# The logit of a masked action. It is finite, since its probability of 0 is multiplied by it.
RULED_OUT = -1e8


class Categorical(NamedTuple):
    log_probs: Tensor

    def sample(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Actions and their log-probabilities, from Gumbel noise."""
        actions = (self.log_probs + noise).argmax(-1)
        return actions, self.log_prob(actions)

    def log_prob(self, actions: Tensor) -> Tensor:
        return self.log_probs.gather(-1, actions.unsqueeze(-1)).squeeze(-1)

    def entropy(self) -> Tensor:
        return -(self.log_probs.exp() * self.log_probs).sum(-1)

    def kl(self, other: Self) -> Tensor:
        return (self.log_probs.exp() * (self.log_probs - other.log_probs)).sum(-1)

    def agrees(self, actions: Tensor) -> Tensor:
        return self.log_probs.argmax(-1) == actions

    def allowed(self) -> Tensor:
        return self.log_probs > RULED_OUT / 2

    def mean_log_prob(self) -> Tensor:
        allowed = self.allowed()
        return (self.log_probs * allowed).sum(-1) / allowed.sum(-1)


class Factored(NamedTuple):
    """Independent choices. A part with fewer actions than the largest has the rest ruled out."""

    parts: Categorical  # [B, parts, actions]

    def sample(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        actions, log_probs = self.parts.sample(noise)
        return actions, log_probs.sum(-1)

    def log_prob(self, actions: Tensor) -> Tensor:
        return self.parts.log_prob(actions).sum(-1)

    def entropy(self) -> Tensor:
        return self.parts.entropy().sum(-1)

    def kl(self, other: Self) -> Tensor:
        return self.parts.kl(other.parts).sum(-1)

    def agrees(self, actions: Tensor) -> Tensor:
        return self.parts.agrees(actions).all(-1)

    def mean_log_prob(self) -> Tensor:
        return self.parts.mean_log_prob().sum(-1)


class EpsilonGreedy(NamedTuple):
    """Takes the action of the highest value or, with probability ε, any allowed action."""

    action_values: Tensor  # [B, actions], `RULED_OUT` where masked
    epsilon: Tensor

    def sample(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        return self._categorical().sample(noise)

    def log_prob(self, actions: Tensor) -> Tensor:
        return self._categorical().log_prob(actions)

    def entropy(self) -> Tensor:
        return self._categorical().entropy()

    def agrees(self, actions: Tensor) -> Tensor:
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
    mean: Tensor
    log_std: Tensor

    def sample(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Actions and their log-probabilities, from standard normal noise. Gradients flow through both."""
        return torch.addcmul(self.mean, self.log_std.exp(), noise), self._log_density(noise)

    def log_prob(self, actions: Tensor) -> Tensor:
        return self._log_density((actions - self.mean) / self.log_std.exp())

    def entropy(self) -> Tensor:
        return (self.log_std + (0.5 + _LOG_SQRT_TAU)).sum(-1)

    def kl(self, other: Self) -> Tensor:
        log_ratio = self.log_std - other.log_std
        distance = (self.mean - other.mean) / other.log_std.exp()
        return (0.5 * ((2 * log_ratio).exp() + distance.square() - 1) - log_ratio).sum(-1)

    def agrees(self, actions: Tensor) -> Tensor:
        """Whether the mean is within a tenth of the range of each bounded action."""
        return ((self.mean - actions).abs() < 0.2).all(-1)

    def _log_density(self, standardised: Tensor) -> Tensor:
        return -(torch.addcmul(self.log_std, standardised, standardised, value=0.5) + _LOG_SQRT_TAU).sum(-1)


class Squashed(NamedTuple):
    """The tanh of a Gaussian."""

    gaussian: Gaussian

    @property
    def mean(self) -> Tensor:
        """The action without noise."""
        return self.gaussian.mean.tanh()

    def sample(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        unsquashed, log_probs = self.gaussian.sample(noise)
        return unsquashed.tanh(), log_probs - _log_tanh_slope(unsquashed)

    def log_prob(self, actions: Tensor) -> Tensor:
        # Demonstrations often sit on a bound, where the inverse is infinite.
        unsquashed = actions.clamp(-0.999, 0.999).atanh()
        return self.gaussian.log_prob(unsquashed) - _log_tanh_slope(unsquashed)

    def agrees(self, actions: Tensor) -> Tensor:
        return self.gaussian._replace(mean=self.mean).agrees(actions)


def _log_tanh_slope(unsquashed: Tensor) -> Tensor:
    return 2 * (math.log(2) - unsquashed - softplus(-2 * unsquashed)).sum(-1)
