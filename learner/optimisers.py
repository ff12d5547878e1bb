"""Optimisers that keep their whole state in module buffers, so that checkpoints and CUDA graphs include it.

Use them in place of `torch.optim`'s classes, which also import PyTorch's compiler and so add a second or more to every
start.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.optim.adam import adam


def trainable(parameters: Iterable[Tensor]) -> list[Tensor]:
    """Return the parameters that require gradients. A user's encoder may have frozen ones."""
    return [parameter for parameter in parameters if parameter.requires_grad]


class Optimiser(nn.Module):
    """The base class of optimisers. Pass one to `minimise` to take a step.

    Make it a submodule of the algorithm, so that it is saved and follows the learning rate's schedule. A subclass
    writes `step`, keeps its state in buffers, and changes them only in place.

    Args:
        parameters: What to optimise, already on its device. Frozen parameters are left out.
        rate: The initial learning rate.
        max_norm: The limit on the norm of all the gradients together, or None for no gradient clipping.

    Attributes:
        weights: The parameters that it optimises.
        rate: The current learning rate, as a scalar tensor.
    """

    rate: Tensor

    def __init__(self, parameters: Iterable[Tensor], rate: float, max_norm: float | None) -> None:
        super().__init__()
        self.weights = trainable(parameters)
        self._initial_rate = rate
        self._max_norm = max_norm
        self.register_buffer("rate", torch.tensor(rate, device=self.weights[0].device), persistent=False)

    def scale_rate(self, factor: float) -> None:
        """Set the learning rate to `factor` times the initial one."""
        self.rate.fill_(self._initial_rate * factor)

    def step(self, gradients: list[Tensor]) -> None:
        """Update `weights` in place, given one gradient for each. It may overwrite the gradients.

        `minimise` calls it with autograd off. Gradient clipping is this method's job.
        """
        raise NotImplementedError

    def _register_state(self, name: str, tensors: Iterable[Tensor]) -> list[Tensor]:
        """Register the tensors as the buffers `name_0`, `name_1` and so on, and return them."""
        buffers = list(tensors)
        for index, tensor in enumerate(buffers):
            self.register_buffer(f"{name}_{index}", tensor)
        return buffers

    def _clip_divisor(self, gradients: list[Tensor]) -> Tensor | None:
        """Return what to divide the gradients by to bring their norm within the limit, or None without a limit."""
        if self._max_norm is None:
            return None
        norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
        return (norm / self._max_norm).clamp(min=1)


def minimise(loss: Tensor, *optimisers: Optimiser) -> None:
    """Backpropagate a loss, take one step of each optimiser, and clear the gradients.

    Gradients are computed only for these optimisers' weights, so other networks in the loss need no freezing.

    Args:
        loss: A scalar.
        *optimisers: The optimisers to step.
    """
    weights = [weight for optimiser in optimisers for weight in optimiser.weights]
    try:
        torch.autograd.backward(loss, inputs=weights)
        with torch.no_grad():
            for optimiser in optimisers:
                optimiser.step([torch.zeros_like(w) if w.grad is None else w.grad for w in optimiser.weights])
    finally:  # a trace that is refused midway must not leave its gradients behind
        for weight in weights:
            weight.grad = None


class Adam(Optimiser):
    """Adam, with β₁ = 0.9 and β₂ = 0.999, on PyTorch's fused kernel.

    Args:
        parameters: What to optimise, already on its device.
        rate: The initial learning rate.
        max_norm: The limit on the gradients' norm, or None for no gradient clipping.
        epsilon: The constant added to the denominator.
    """

    def __init__(
        self, parameters: Iterable[Tensor], rate: float, max_norm: float | None = None, epsilon: float = 1e-8
    ) -> None:
        super().__init__(parameters, rate, max_norm)
        self._epsilon = epsilon
        self._means = self._register_state("mean", map(torch.zeros_like, self.weights))
        self._squares = self._register_state("square", map(torch.zeros_like, self.weights))
        self._counts = self._register_state("count", (torch.zeros_like(self.rate) for _ in self.weights))

    def step(self, gradients: list[Tensor]) -> None:
        """Clip the gradients, and take one Adam step."""
        adam(
            self.weights,
            gradients,
            self._means,
            self._squares,
            [],
            self._counts,
            fused=True,
            capturable=self.rate.is_cuda,
            grad_scale=self._clip_divisor(gradients),
            lr=self.rate,
            beta1=0.9,
            beta2=0.999,
            eps=self._epsilon,
            weight_decay=0.0,
            amsgrad=False,
            maximize=False,
        )


class RMSProp(Optimiser):
    """RMSProp, with a decay of 0.99 and with 1e-5 added to the denominator.

    Args:
        parameters: What to optimise, already on its device.
        rate: The initial learning rate.
        max_norm: The limit on the gradients' norm, or None for no gradient clipping.
    """

    def __init__(self, parameters: Iterable[Tensor], rate: float, max_norm: float | None = None) -> None:
        super().__init__(parameters, rate, max_norm)
        self._squares = self._register_state("square", map(torch.zeros_like, self.weights))

    def step(self, gradients: list[Tensor]) -> None:
        """Clip the gradients, and take one RMSProp step."""
        divisor = self._clip_divisor(gradients)
        if divisor is not None:
            torch._foreach_div_(gradients, divisor)
        torch._foreach_mul_(self._squares, 0.99)
        torch._foreach_addcmul_(self._squares, gradients, gradients, value=0.01)
        denominators = torch._foreach_sqrt(self._squares)
        torch._foreach_add_(denominators, 1e-5)
        torch._foreach_mul_(gradients, self.rate)
        torch._foreach_addcdiv_(self.weights, gradients, denominators, value=-1)


@torch.no_grad()
def polyak_update(target: Iterable[Tensor], online: Iterable[Tensor], rate: float) -> None:
    """Update a target network in place by Polyak averaging: target ← (1 − τ) × target + τ × online.

    Args:
        target: The target network's parameters.
        online: The online network's parameters, in the same order.
        rate: τ. With 1, the online network is copied.
    """
    torch._foreach_lerp_(list(target), list(online), rate)
