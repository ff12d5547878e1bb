"""Optimisers whose whole state is module buffers, updated in place: it is saved and graphed like any weight.

PyTorch's optimiser classes also import its compiler, which adds a second or more to every start.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.optim.adam import adam


def trainable(parameters: Iterable[Tensor]) -> list[Tensor]:
    """A user's encoder may have frozen parts."""
    return [parameter for parameter in parameters if parameter.requires_grad]


class Optimiser(nn.Module):
    rate: Tensor

    def __init__(self, parameters: Iterable[Tensor], rate: float, max_norm: float | None) -> None:
        super().__init__()
        self.weights = trainable(parameters)
        self._full_rate, self._max_norm = rate, max_norm
        self.register_buffer("rate", torch.tensor(rate, device=self.weights[0].device), persistent=False)

    def scale_rate(self, factor: float) -> None:
        self.rate.fill_(self._full_rate * factor)

    def step(self, gradients: list[Tensor]) -> None:
        raise NotImplementedError

    def _keep(self, name: str, tensors: Iterable[Tensor]) -> list[Tensor]:
        kept = list(tensors)
        for index, tensor in enumerate(kept):
            self.register_buffer(f"{name}_{index}", tensor)
        return kept

    def _norm_excess(self, gradients: list[Tensor]) -> Tensor | None:
        """What to divide the gradients by to bring their norm within the limit."""
        if self._max_norm is None:
            return None
        return (torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients))) / self._max_norm).clamp(min=1)


def minimise(loss: Tensor, *optimisers: Optimiser) -> None:
    """One step of each optimiser. No gradient is computed for weights that are not theirs."""
    weights = [weight for optimiser in optimisers for weight in optimiser.weights]
    torch.autograd.backward(loss, inputs=weights)
    with torch.no_grad():
        for optimiser in optimisers:
            optimiser.step([torch.zeros_like(w) if w.grad is None else w.grad for w in optimiser.weights])
    for weight in weights:
        weight.grad = None


class Adam(Optimiser):
    def __init__(
        self, parameters: Iterable[Tensor], rate: float, max_norm: float | None = None, epsilon: float = 1e-8
    ) -> None:
        super().__init__(parameters, rate, max_norm)
        self._epsilon = epsilon
        self._means = self._keep("mean", map(torch.zeros_like, self.weights))
        self._squares = self._keep("square", map(torch.zeros_like, self.weights))
        self._counts = self._keep("count", (torch.zeros_like(self.rate) for _ in self.weights))

    def step(self, gradients: list[Tensor]) -> None:
        adam(
            self.weights,
            gradients,
            self._means,
            self._squares,
            [],
            self._counts,
            fused=True,
            capturable=self.rate.is_cuda,
            grad_scale=self._norm_excess(gradients),
            lr=self.rate,
            beta1=0.9,
            beta2=0.999,
            eps=self._epsilon,
            weight_decay=0.0,
            amsgrad=False,
            maximize=False,
        )


class RMSProp(Optimiser):
    def __init__(self, parameters: Iterable[Tensor], rate: float, max_norm: float | None = None) -> None:
        super().__init__(parameters, rate, max_norm)
        self._squares = self._keep("square", map(torch.zeros_like, self.weights))

    def step(self, gradients: list[Tensor]) -> None:
        if (excess := self._norm_excess(gradients)) is not None:
            torch._foreach_div_(gradients, excess)
        torch._foreach_mul_(self._squares, 0.99)
        torch._foreach_addcmul_(self._squares, gradients, gradients, value=0.01)
        denominators = torch._foreach_sqrt(self._squares)
        torch._foreach_add_(denominators, 1e-5)
        torch._foreach_mul_(gradients, self.rate)
        torch._foreach_addcdiv_(self.weights, gradients, denominators, value=-1)


@torch.no_grad()
def polyak_update(lagging: Iterable[Tensor], leading: Iterable[Tensor], rate: float) -> None:
    """Move each lagging weight this share of the way to its leading one."""
    torch._foreach_lerp_(list(lagging), list(leading), rate)
