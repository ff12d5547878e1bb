"""The blocks of K-FAC's Fisher: two Kronecker factors for a dense or convolutional layer, else a diagonal."""

from collections import Counter
from typing import Any

import torch
from torch import Tensor, nn

from mentee.learner.optimisers import trainable


class Factor(nn.Module):
    """One Kronecker factor: a running second moment, and the eigendecomposition of it that is currently in use."""

    moment: Tensor
    values: Tensor
    vectors: Tensor

    def __init__(self, size: int, like: Tensor) -> None:
        super().__init__()
        self.register_buffer("moment", like.new_zeros(size, size))
        self.register_buffer("values", like.new_zeros(size))
        self.register_buffer("vectors", like.new_zeros(size, size))

    def blend(self, rows: Tensor, divisor: int, share: Tensor) -> None:
        """Move the running moment by `share` of the way towards rowsᵀ rows / `divisor`."""
        rows = rows.to(self.moment.dtype)
        self.moment.mul_(1 - share).addmm_(rows.T, rows * (share / divisor))


class Block(nn.Module):
    """One layer's Fisher as S ⊗ A, the second moments of its output gradients and of its inputs.

    The layer's weights are treated as one matrix, outputs × inputs, with any bias as the last column.
    """

    def __init__(self, layer: nn.Linear | nn.Conv2d) -> None:
        super().__init__()
        self.weights = list(layer.parameters())
        self._convolution: Any = None
        if isinstance(layer, nn.Conv2d):
            self._convolution = (layer.kernel_size, layer.stride, layer.padding)
        input_size = layer.weight[0].numel()
        if layer.bias is not None:
            input_size += 1
        self.inputs = Factor(input_size, layer.weight.detach())
        self.outputs = Factor(len(layer.weight), layer.weight.detach())

    def observe(self, calls: list[tuple[Tensor, Tensor]], samples: int, share: Tensor) -> None:
        """Update both factors from the inputs and the output gradients of each call of the layer.

        Repeated calls and tokens are treated as a convolution's spatial positions are.
        """
        if self._convolution:
            calls = [(self._patches(images), gradients.permute(0, 2, 3, 1)) for images, gradients in calls]
        inputs, gradients = (_as_rows(tensors) for tensors in zip(*calls, strict=True))
        if len(self.weights) == 2:  # a bias is a weight on a constant input
            inputs = nn.functional.pad(inputs, (0, 1), value=1.0)
        self.inputs.blend(inputs, len(inputs), share)
        self.outputs.blend(gradients, samples, share)

    def as_matrix(self, tensors: list[Tensor]) -> Tensor:
        """Join tensors shaped like the layer's weight and bias into one matrix."""
        return torch.cat([tensor.reshape(len(tensor), -1) for tensor in tensors], dim=1)

    def as_weights(self, matrix: Tensor) -> list[Tensor]:
        """Split a matrix from `as_matrix` back into the shapes of the weight and the bias."""
        columns = matrix.split([weight[0].numel() for weight in self.weights], dim=1)
        return [part.reshape(weight.shape) for part, weight in zip(columns, self.weights, strict=True)]

    def precondition(self, gradient: Tensor, damping: float) -> Tensor:
        """Solve (S ⊗ A + damping · I) u = gradient for u."""
        s, a = self.outputs, self.inputs
        rotated = s.vectors.T @ gradient @ a.vectors
        return (s.vectors @ (rotated / (s.values.outer(a.values) + damping)) @ a.vectors.T).to(gradient.dtype)

    def _patches(self, images: Tensor) -> Tensor:
        (rows, columns), (down, across), (top, left) = self._convolution
        padded = nn.functional.pad(images, (left, left, top, top)) if top or left else images
        windows = padded.unfold(2, rows, down).unfold(3, columns, across)
        return windows.permute(0, 2, 3, 1, 4, 5).flatten(3).flatten(0, 2)


class DiagonalBlock(nn.Module):
    """A diagonal upper bound on the Fisher, for a weight that has no Kronecker factors. Its methods are as `Block`'s.

    The Fisher's own diagonal, s², would ignore correlations between entries, and take steps far outside the trust
    region. By the Cauchy–Schwarz inequality, uᵀFu ≤ Σs · Σsu², however they are correlated.
    """

    squares: Tensor

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.weights = [weight]
        self.register_buffer("squares", torch.zeros_like(weight))

    def observe(self, summed_gradient: Tensor, samples: int, share: Tensor) -> None:
        # The samples' gradients are independent and have mean 0, so their sum's square is unbiased for their squares'.
        self.squares.lerp_(summed_gradient.square() / samples, share)

    def as_matrix(self, tensors: list[Tensor]) -> Tensor:
        return tensors[0]

    def as_weights(self, matrix: Tensor) -> list[Tensor]:
        return [matrix]

    def precondition(self, gradient: Tensor, damping: float) -> Tensor:
        deviations = self.squares.sqrt()
        return gradient / (deviations * deviations.sum() + damping)


def factored_layers(network: nn.Module) -> list[nn.Linear | nn.Conv2d]:
    """Return the layers that get Kronecker factors: plain dense and convolutional ones with unshared weights.

    Layers with frozen weights are left out. So are subclasses, which might compute anything.
    """
    owners = Counter(weight for layer in network.modules() for weight in layer.parameters(recurse=False))

    def is_plain(layer: nn.Linear | nn.Conv2d) -> bool:
        if isinstance(layer, nn.Conv2d):
            ordinary = layer.groups == 1 and layer.dilation == (1, 1) and layer.padding_mode == "zeros"
            if not ordinary or isinstance(layer.padding, str):
                return False
        weights = dict(layer.named_parameters())
        if not weights.keys() <= {"weight", "bias"}:
            return False
        return all(weight.requires_grad and owners[weight] == 1 for weight in weights.values())

    return [layer for layer in network.modules() if type(layer) in (nn.Linear, nn.Conv2d) and is_plain(layer)]  # type: ignore[arg-type, misc]


def blocks_of(network: nn.Module) -> list[Block | DiagonalBlock]:
    """Build the Fisher's blocks for all of a network's trainable weights: the factored ones, then the diagonal ones."""
    factored = list(map(Block, factored_layers(network)))
    covered = {weight for block in factored for weight in block.weights}
    diagonal = [DiagonalBlock(weight) for weight in trainable(network.parameters()) if weight not in covered]
    return [*factored, *diagonal]


def _as_rows(tensors: tuple[Tensor, ...]) -> Tensor:
    rows = [tensor.reshape(-1, tensor.shape[-1]) for tensor in tensors]
    return rows[0] if len(rows) == 1 else torch.cat(rows)
