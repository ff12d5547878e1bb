"""K-FAC (Martens and Grosse): natural gradients from a Kronecker-factored Fisher, inside a trust region."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from itertools import islice

import torch
from torch import Tensor, nn

from mentee.core.system.devices import wait_for_device
from mentee.learner.kfac.fisher import Block, DiagonalBlock, Factor, blocks_of, factored_layers
from mentee.learner.optimisers import Optimiser

_COLD_MAX_NORM = 0.5


class KFAC(Optimiser):
    """The K-FAC optimiser. `ACKTRSettings` describes its arguments.

    Each update calls `prepare`, then `observe`, then takes its step. Only `prepare` stays outside a CUDA graph.
    """

    share: Tensor  # the weight of this update in the Fisher's running estimate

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
        groups = list(map(blocks_of, networks))
        blocks = [block for group in groups for block in group]
        super().__init__([weight for block in blocks for weight in block.weights], rate, _COLD_MAX_NORM)
        self._blocks_by_network = groups
        self._layers = [layer for network in networks for layer in factored_layers(network)]
        self._factored = [block for block in blocks if isinstance(block, Block)]
        self._diagonal = [block for block in blocks if isinstance(block, DiagonalBlock)]
        self._factor_decay = factor_decay
        self._momentum = momentum
        self.blocks = nn.ModuleList(blocks)
        self._factors = [factor for factor in self.modules() if isinstance(factor, Factor)]
        self._velocities = self._register_state("velocity", map(torch.zeros_like, self.weights))
        self.damping = damping
        self.kl_clip = kl_clip
        self._cold_updates = cold_updates
        self._refresh = refresh
        self.register_buffer("share", self.weights[0].new_ones(()), persistent=False)
        self._cold_rate_ratio = cold_rate / rate
        self._updates = 0
        self._thread = ThreadPoolExecutor(1, "k-fac")
        self._pending: Future[list[tuple[Tensor, Tensor]]] | None = None

    @property
    def cold(self) -> bool:
        """Whether this is the cold start, in which steps are plain SGD while the factors are first estimated."""
        return self._updates <= self._cold_updates

    def prepare(self) -> None:
        """Begin an update, and refresh the factors' eigendecompositions if that is due.

        They are computed on another thread, but take effect at fixed updates, so that a seed fixes the run.
        """
        warm_updates = self._updates - self._cold_updates
        self._updates += 1
        self.share.fill_(1 / self._updates if self.cold else 1 - self._factor_decay)
        if warm_updates == 0:
            self.load_decompositions(_decompose([factor.moment for factor in self._factors]))
            torch._foreach_zero_(self._velocities)
        elif warm_updates > 0 and warm_updates % self._refresh == 0:
            if self._pending:
                self.load_decompositions(self._pending.result())
            moments = [factor.moment.clone() for factor in self._factors]
            wait_for_device(self.rate.device)
            self._pending = self._thread.submit(_decompose, moments)

    def load_decompositions(self, decompositions: list[tuple[Tensor, Tensor]]) -> None:
        """Put each factor's new eigenvalues and eigenvectors into use."""
        for factor, (values, vectors) in zip(self._factors, decompositions, strict=True):
            factor.values.copy_(values)
            factor.vectors.copy_(vectors)
        # Wait for the copies, since the other thread's CUDA stream may reuse the sources' memory once they are freed.
        wait_for_device(self.rate.device)

    def observe(self, sampled_log_likelihood: Callable[[], Tensor], samples: int) -> None:
        """Update the Fisher's estimate from one forward and backward pass.

        Args:
            sampled_log_likelihood: Runs the networks, and returns the summed log-likelihood of their own samples.
            samples: The number of samples in that sum.
        """
        calls: list[tuple[nn.Module, Tensor, Tensor]] = []

        def record(layer: nn.Module, arguments: tuple[Tensor, ...], output: Tensor) -> Tensor:
            if output.requires_grad:
                calls.append((layer, arguments[0].detach(), output))
            # Return a copy, since an in-place activation would overwrite the recorded output.
            return output.clone()

        with ExitStack() as hooks:
            for layer in self._layers:
                hooks.enter_context(layer.register_forward_hook(record))
            likelihood = sampled_log_likelihood()
        outputs = [output for _, _, output in calls]
        diagonal_weights = [block.weights[0] for block in self._diagonal]
        gradients = iter(torch.autograd.grad(likelihood, outputs + diagonal_weights, materialize_grads=True))
        calls_with_gradients = [(layer, inputs, next(gradients)) for layer, inputs, _ in calls]
        for block, layer in zip(self._factored, self._layers, strict=True):
            layer_calls = [(inputs, gradient) for called, inputs, gradient in calls_with_gradients if called is layer]
            if layer_calls:
                block.observe(layer_calls, samples, self.share)
        for diagonal, gradient in zip(self._diagonal, gradients, strict=True):
            diagonal.observe(gradient, samples, self.share)

    def step(self, gradients: list[Tensor]) -> None:
        if self.cold:
            divisor = self._clip_divisor(gradients)
            assert divisor is not None
            directions = [gradient / divisor for gradient in gradients]
            rate = self.rate * self._cold_rate_ratio
        else:
            directions = self.natural_gradients(gradients)
            rate = self.rate * (1 - self._momentum)
        for weight, velocity, direction in zip(self.weights, self._velocities, directions, strict=True):
            velocity.mul_(self._momentum).add_(direction)
            weight.addcmul_(velocity, rate, value=-1)

    def natural_gradients(self, gradients: list[Tensor]) -> list[Tensor]:
        """Return the preconditioned gradients, scaled down to stay within the trust region.

        Each network has its own region. In a joint one, a separate critic's errors leave the policy no room to move.
        """
        remaining_gradients = iter(gradients)
        natural: list[Tensor] = []
        for blocks in self._blocks_by_network:
            matrices = [block.as_matrix(list(islice(remaining_gradients, len(block.weights)))) for block in blocks]
            solved = [block.precondition(matrix, self.damping) for block, matrix in zip(blocks, matrices, strict=True)]
            products = [(direction * matrix).sum() for direction, matrix in zip(solved, matrices, strict=True)]
            squared_length = self.rate.square() * torch.stack(products).sum()
            scale = (self.kl_clip / squared_length.clamp(min=self.kl_clip)).sqrt()
            for block, direction in zip(blocks, solved, strict=True):
                natural += block.as_weights(direction.mul_(scale))
        return natural

    def close(self) -> None:
        self._thread.shutdown()

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self._updates)

    def set_extra_state(self, state: Tensor) -> None:
        self._updates = int(state)


def _decompose(moments: list[Tensor]) -> list[tuple[Tensor, Tensor]]:
    """Eigendecompose each matrix. On a GPU this uses a stream of its own, so that training goes on meanwhile."""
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
