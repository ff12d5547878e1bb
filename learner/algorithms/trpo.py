"""Trust region policy optimisation (Schulman et al.). Its line search branches, so the policy step is no CUDA graph."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from mentee.core.batches import Inputs, map_tensors
from mentee.core.rollout import Rollout
from mentee.core.settings import Adjustable, Config, Count, Positive
from mentee.core.spaces import Spaces
from mentee.learner.algorithm import Algorithm, Context, Stats
from mentee.learner.losses import standardise, value_loss
from mentee.learner.on_policy import AdvantageSettings, FreshBatch
from mentee.learner.optimisers import Adam, minimise, trainable

# The line search shortens a step at most this many times, each time by this factor.
_BACKTRACKS = 10
_SHRINK = 0.8


class TRPOSettings(AdvantageSettings):
    """The settings of TRPO."""

    max_kl: Adjustable[Positive] = 0.01
    """δ, the size of the trust region: the mean KL divergence that a step may cause."""
    damping: Adjustable[Positive] = 0.1
    """The conjugate gradient damping, which is added to the diagonal of the Fisher matrix."""
    iterations: Count = 10
    """Conjugate gradient iterations for each policy step."""
    epochs: Count = 5
    """Epochs of the value network over each batch. Its learning rate is `algo.rate`."""
    minibatch: Count = 256
    """The value network's minibatch size, in steps."""


class TRPO(Algorithm[TRPOSettings]):
    """Trust region policy optimisation: one natural-gradient step on each batch, and then a fit of the critic."""

    Settings = TRPOSettings
    defaults = {
        None: {
            "env.count": 16,
            "algo.steps": 64,
            "algo.rate": 1e-3,
            "algo.rewards": "normalised",
            "network.shared": False,
            # The line search must see differences that bfloat16 would round away.
            "network.precision": "float32",
        },
        "continuous": {"algo.steps": 128},
    }

    @classmethod
    def objection(cls, config: Config, spaces: Spaces) -> str | None:
        if config.network.shared:
            return "fitting a shared value would move the policy out of its trust region; set network.shared=false"
        return super().objection(config, spaces)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        assert self.critic
        self.optimiser = Adam(self.critic.parameters(), self.settings.rate)
        self._policy_weights: list[Tensor] = trainable(self.policy.parameters())
        self._graphed_fit = self.graphed(self._fit_values)

    def learn(self, rollouts: list[Rollout], steps: int) -> Stats:
        batch = FreshBatch(rollouts, self)
        _, targets, advantages = batch.estimates(self.settings.trace)
        with _twice_differentiable():
            stats = self.step_policy(batch.states(), batch.actions, batch.log_probs, standardise(advantages))
        for _ in range(self.settings.epochs):
            for indices in batch.shuffled(self.settings.minibatch):
                stats["value_loss"] = self._graphed_fit(batch.states(indices), targets[indices])
        self.updates += 1
        return stats

    def step_policy(self, states: Inputs, actions: Tensor, acting_log_probs: Tensor, advantages: Tensor) -> Stats:
        """Find the natural gradient by conjugate gradients, and step along it with a backtracking line search."""
        settings = self.settings
        examples = self.draw_examples()
        stats: Stats = {}

        def loss_and_distribution() -> tuple[Tensor, Any]:
            distribution = self.policy(states)[0]
            surrogate = ((distribution.log_prob(actions) - acting_log_probs).exp() * advantages).mean()
            stats["entropy"] = distribution.entropy().mean().detach()
            return self.with_expert_term(-surrogate, examples, stats), distribution

        old_loss, distribution = loss_and_distribution()
        old_distribution = map_tensors(Tensor.detach, distribution)
        descent = -self._gradient(old_loss)
        kl_gradient = self._gradient(old_distribution.kl(distribution).mean(), create_graph=True)

        def times_fisher(vector: Tensor) -> Tensor:
            return self._gradient(kl_gradient @ vector) + settings.damping * vector

        direction = conjugate_gradients(times_fisher, descent, settings.iterations)
        curvature = (direction @ times_fisher(direction)).clamp(min=1e-20)
        step = direction * (2 * settings.max_kl / curvature).sqrt()
        with torch.no_grad():
            start = torch.cat([weight.flatten() for weight in self._policy_weights])
            for backtracks in range(_BACKTRACKS + 1):
                self._set_weights(start + _SHRINK**backtracks * step)
                loss, distribution = loss_and_distribution()
                kl = old_distribution.kl(distribution).mean()
                if loss < old_loss and kl <= settings.max_kl:
                    return stats | {"policy_loss": loss, "kl": kl}
            self._set_weights(start)
        return stats | {"policy_loss": old_loss.detach(), "kl": torch.zeros(())}

    def _gradient(self, value: Tensor, create_graph: bool = False) -> Tensor:
        weights = self._policy_weights
        parts = torch.autograd.grad(
            value, weights, retain_graph=True, create_graph=create_graph, materialize_grads=True
        )
        return torch.cat([part.flatten() for part in parts])

    def _set_weights(self, flat: Tensor) -> None:
        parts = flat.split([weight.numel() for weight in self._policy_weights])
        for weight, part in zip(self._policy_weights, parts, strict=True):
            weight.copy_(part.view(weight.shape))

    def _fit_values(self, states: Inputs, targets: Tensor) -> Tensor:
        loss = value_loss(self.values(states), targets)
        minimise(loss, self.optimiser)
        return loss.detach()


@contextmanager
def _twice_differentiable() -> Iterator[None]:
    """Turn off the fused attention and recurrence kernels: Fisher-vector products need a second derivative."""
    with sdpa_kernel(SDPBackend.MATH), torch.backends.cudnn.flags(enabled=False):
        yield


def conjugate_gradients(times_matrix: Callable[[Tensor], Tensor], target: Tensor, iterations: int) -> Tensor:
    """Solve A x = `target` approximately, where `times_matrix` multiplies a vector by the positive definite A."""
    solution = torch.zeros_like(target)
    residual = target
    direction = target
    for _ in range(iterations):
        squared_norm = residual @ residual
        if squared_norm < 1e-20:
            break
        product = times_matrix(direction)
        length = squared_norm / (direction @ product)
        solution = solution + length * direction
        residual = residual - length * product
        direction = residual + (residual @ residual) / squared_norm * direction
    return solution
