"""K-FAC (Martens and Grosse): natural gradients from a Kronecker-factored Fisher, inside a trust region."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn

from mentee.core.devices import finish_work
from mentee.learner.optimisers import Optimiser

_COLD_MAX_NORM = 0.5


class Factor(nn.Module):
    """A running second moment, and the eigendecomposition that is in force."""

    moment: Tensor
    values: Tensor
    vectors: Tensor

    def __init__(self, size: int, like: Tensor) -> None:
        super().__init__()
        self.register_buffer("moment", like.new_zeros(size, size))
        self.register_buffer("values", like.new_zeros(size))
        self.register_buffer("vectors", like.new_zeros(size, size))

    def blend(self, rows: Tensor, divisor: int, share: Tensor) -> None:
        rows = rows.to(self.moment.dtype)
        self.moment.mul_(1 - share).addmm_(rows.T, rows * (share / divisor))


class Block(nn.Module):
    """One layer's Fisher as S ⊗ A. Its weights are a matrix, outputs × inputs, with any bias as the last column."""

    def __init__(self, layer: nn.Linear | nn.Conv2d) -> None:
        super().__init__()
        self.weights = list(layer.parameters())
        self._convolution: Any = (
            (layer.kernel_size, layer.stride, layer.padding) if isinstance(layer, nn.Conv2d) else None
        )
        self.inputs = Factor(layer.weight[0].numel() + (layer.bias is not None), layer.weight.detach())
        self.outputs = Factor(len(layer.weight), layer.weight.detach())

    def observe(self, inputs: Tensor, output_gradients: Tensor, share: Tensor) -> None:
        samples = len(inputs)
        if self._convolution:
            inputs, output_gradients = self._patches(inputs), output_gradients.permute(0, 2, 3, 1).flatten(0, 2)
        if len(self.weights) == 2:
            inputs = nn.functional.pad(inputs, (0, 1), value=1.0)
        self.inputs.blend(inputs, len(inputs), share)
        self.outputs.blend(output_gradients, samples, share)

    def as_matrix(self, tensors: list[Tensor]) -> Tensor:
        return torch.cat([tensor.reshape(len(tensor), -1) for tensor in tensors], dim=1)

    def as_weights(self, matrix: Tensor) -> list[Tensor]:
        columns = matrix.split([weight[0].numel() for weight in self.weights], dim=1)
        return [part.reshape(weight.shape) for part, weight in zip(columns, self.weights, strict=True)]

    def precondition(self, gradient: Tensor, damping: float) -> Tensor:
        """Solves (S ⊗ A + damping · I) u = gradient."""
        s, a = self.outputs, self.inputs
        rotated = s.vectors.T @ gradient @ a.vectors
        return (s.vectors @ (rotated / (s.values.outer(a.values) + damping)) @ a.vectors.T).to(gradient.dtype)

    def _patches(self, images: Tensor) -> Tensor:
        (rows, columns), (down, across), (top, left) = self._convolution
        padded = nn.functional.pad(images, (left, left, top, top)) if top or left else images
        windows = padded.unfold(2, rows, down).unfold(3, columns, across)
        return windows.permute(0, 2, 3, 1, 4, 5).flatten(3).flatten(0, 2)


class KFAC(Optimiser):
    """Each update calls `prepare`, then `observe`, then takes its step. Only `prepare` stays outside a CUDA graph."""

    share: Tensor

    def __init__(
        self,
        networks: list[nn.Module],
        rate: float,
        damping: float,
        kl_clip: float,
        cold_updates: int,
        cold_rate: float,
        refresh: int,
        factor_decay: float = 0.99,
        momentum: float = 0.9,
    ) -> None:
        groups = [[layer for layer in net.modules() if isinstance(layer, nn.Linear | nn.Conv2d)] for net in networks]
        layers = [layer for group in groups for layer in group]
        super().__init__([weight for layer in layers for weight in layer.parameters()], rate, _COLD_MAX_NORM)
        self._layers, self._layers_per_network = layers, list(map(len, groups))
        self._factor_decay, self._momentum = factor_decay, momentum
        self.blocks = nn.ModuleList(map(Block, layers))
        self._factors = [factor for factor in self.modules() if isinstance(factor, Factor)]
        self._velocities = self._keep("velocity", map(torch.zeros_like, self.weights))
        self._damping, self._kl_clip, self._cold_updates, self._refresh = damping, kl_clip, cold_updates, refresh
        self.register_buffer("share", self.weights[0].new_ones(()), persistent=False)
        self._cold_rate_ratio = cold_rate / rate
        self._updates = 0
        self._thread = ThreadPoolExecutor(1, "k-fac")
        self._pending: Future[list[tuple[Tensor, Tensor]]] | None = None

    @property
    def cold(self) -> bool:
        """Whether steps are still plain SGD, while the factors gather."""
        return self._updates <= self._cold_updates

    def prepare(self) -> None:
        """Decompositions run beside training, but take effect at fixed updates, so that a seed fixes the run."""
        warm_updates = self._updates - self._cold_updates
        self._updates += 1
        self.share.fill_(1 / self._updates if self.cold else 1 - self._factor_decay)
        if warm_updates == 0:
            self.adopt(_decompose([factor.moment for factor in self._factors]))
            torch._foreach_zero_(self._velocities)
        elif warm_updates > 0 and warm_updates % self._refresh == 0:
            if self._pending:
                self.adopt(self._pending.result())
            moments = [factor.moment.clone() for factor in self._factors]
            finish_work(self.rate.device)
            self._pending = self._thread.submit(_decompose, moments)

    def adopt(self, decompositions: list[tuple[Tensor, Tensor]]) -> None:
        for factor, (values, vectors) in zip(self._factors, decompositions, strict=True):
            factor.values.copy_(values)
            factor.vectors.copy_(vectors)
        # The other thread's stream may reuse their memory as soon as they are let go.
        finish_work(self.rate.device)

    def observe(self, sampled_log_likelihood: Callable[[], Tensor]) -> None:
        """Update the factors from one pass, whose result is summed over its samples."""
        inputs: dict[nn.Module, Tensor] = {}
        outputs: dict[nn.Module, Tensor] = {}

        def record(layer: nn.Module, arguments: tuple[Tensor, ...], output: Tensor) -> Tensor:
            inputs[layer], outputs[layer] = arguments[0].detach(), output
            # An activation may overwrite what it is given.
            return output.clone()

        with ExitStack() as hooks:
            for layer in self._layers:
                hooks.enter_context(layer.register_forward_hook(record))
            likelihood = sampled_log_likelihood()
        gradients = torch.autograd.grad(likelihood, [outputs[layer] for layer in self._layers])
        for block, layer, gradient in zip(self._blocks, self._layers, gradients, strict=True):
            block.observe(inputs[layer], gradient, self.share)

    def step(self, gradients: list[Tensor]) -> None:
        if self.cold:
            excess = self._norm_excess(gradients)
            assert excess is not None
            directions, rate = [gradient / excess for gradient in gradients], self.rate * self._cold_rate_ratio
        else:
            directions, rate = self.natural_gradients(gradients), self.rate * (1 - self._momentum)
        for weight, velocity, direction in zip(self.weights, self._velocities, directions, strict=True):
            velocity.mul_(self._momentum).add_(direction)
            weight.addcmul_(velocity, rate, value=-1)

    def natural_gradients(self, gradients: list[Tensor]) -> list[Tensor]:
        """The preconditioned gradients, shortened to stay within the trust region.

        Each network has its own region. In a joint one, a separate critic's errors leave the policy no room to move.
        """
        remaining_gradients, remaining_blocks = iter(gradients), iter(self._blocks)
        natural: list[Tensor] = []
        for layer_count in self._layers_per_network:
            blocks = list(islice(remaining_blocks, layer_count))
            matrices = [block.as_matrix(list(islice(remaining_gradients, len(block.weights)))) for block in blocks]
            solved = [block.precondition(matrix, self._damping) for block, matrix in zip(blocks, matrices, strict=True)]
            products = [(direction * matrix).sum() for direction, matrix in zip(solved, matrices, strict=True)]
            squared_length = self.rate.square() * torch.stack(products).sum()
            scale = (self._kl_clip / squared_length.clamp(min=self._kl_clip)).sqrt()
            for block, direction in zip(blocks, solved, strict=True):
                natural += block.as_weights(direction.mul_(scale))
        return natural

    @property
    def _blocks(self) -> list[Block]:
        return [block for block in self.blocks if isinstance(block, Block)]

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self._updates)

    def set_extra_state(self, state: Tensor) -> None:
        self._updates = int(state)


def _decompose(moments: list[Tensor]) -> list[tuple[Tensor, Tensor]]:
    if not moments[0].is_cuda:
        return list(map(_eigendecomposition, moments))
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        decompositions = list(map(_eigendecomposition, moments))
    stream.synchronize()
    return decompositions


def _eigendecomposition(moment: Tensor) -> tuple[Tensor, Tensor]:
    # Dead and duplicate features leave clusters of zero eigenvalues, on which solvers fail. A ridge lifts them, and
    # changes no eigenvector. Weights that have diverged are reported by the learner, not here.
    moment = moment.nan_to_num(0, 0, 0)
    ridge = 1e-6 * moment.diagonal().max() + 1e-20
    lifted = moment + ridge * torch.eye(len(moment), dtype=moment.dtype, device=moment.device)
    try:
        values, vectors = torch.linalg.eigh(lifted)
    except torch.linalg.LinAlgError:
        values, vectors = torch.linalg.eigh(lifted.double())
    values = values - ridge
    return torch.where(values > 1e-6, values, 0), vectors
