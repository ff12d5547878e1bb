"""Adapts a user's `torch.nn.Module` to serve as the encoder."""

import copy
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from mentee.core import user_code
from mentee.core.batches import Inputs
from mentee.core.errors import MenteeError, nearest
from mentee.core.nn.layers import as_channels
from mentee.core.settings import NetworkSettings
from mentee.core.spaces import VECTOR, Spaces, label

# The size of the blank batch on which an encoder is tried out.
_PROBE_ROWS = 2
# The least share that one batch has in running statistics.
_MOMENTUM = 0.01


class UserEncoder(nn.Module):
    """Builds and wraps the module that `network.encoder` names.

    The module gets the observation's parts in their own shapes: one tensor, or a dictionary if they are nested.
    """

    def __init__(self, spaces: Spaces, network: NetworkSettings) -> None:
        super().__init__()
        self._spaces = spaces
        name = network.encoder
        if not user_code.is_code(name):
            hint = nearest(name, ("plain", "impala")) or " Write plain, impala, or module:Class for your own."
            raise MenteeError(f"network.encoder: there is no {name}.{hint}")
        factory = user_code.find(name, "network.encoder", nn.Module, functions=True)
        if isinstance(factory, nn.Module) and network.kwargs:
            raise MenteeError("network.kwargs are for a class, and network.encoder is a module that is built already.")
        probe = self._parts(_blank_inputs(spaces))
        shapes = _unwrapped({key: tuple(part.shape[1:]) for key, part in probe.items()})
        try:
            self.module = (
                copy.deepcopy(factory) if isinstance(factory, nn.Module) else factory(shapes, **network.kwargs)
            )
            with torch.no_grad():
                features = self.module.eval()(_unwrapped(probe))
        except Exception as error:
            raise MenteeError(
                f"network.encoder: {name} fails on observations of shape {shapes}: {type(error).__name__}: {error}"
            ) from error
        if not isinstance(features, Tensor) or features.shape[:1] != (_PROBE_ROWS,):
            raise MenteeError(f"network.encoder: {name} should return one tensor, with a row for each observation.")
        self.width = features[0].numel()
        norms: list[Any] = [layer for layer in self.modules() if isinstance(layer, _BatchNorm)]
        # Pretrained batch norms keep the statistics that they came with.
        self.fresh_norms = [layer for layer in norms if layer.track_running_stats and _has_no_statistics(layer)]
        self.train()

    @torch.no_grad()
    def update_statistics(self, inputs: Inputs, may_begin: bool) -> None:
        """Move the running statistics of each batch norm that came without any towards those of these inputs.

        A layer's first update happens only if `may_begin`, since it would wreck a policy that was trained without them.
        """
        if len(next(iter(inputs.values()))) < 2:
            return
        for layer in self.fresh_norms:
            batches = int(layer.num_batches_tracked)
            if batches or may_begin:
                layer.train()
                layer.momentum = max(_MOMENTUM, 1 / (batches + 1))
        self({name: tensor.float() for name, tensor in inputs.items()})
        self.train()

    def train(self, mode: bool = True) -> Self:
        """Stay in eval mode: dropout and batch statistics would make the learner's policy differ from the actors'."""
        super().train(False)
        for layer in self.modules():
            # cuDNN gives no gradient for these in eval mode.
            if isinstance(layer, nn.RNNBase):
                layer.train()
                layer.dropout = 0.0
        return self

    def forward(self, inputs: Inputs) -> Tensor:
        return self.module(_unwrapped(self._parts(inputs))).reshape(-1, self.width)

    def _parts(self, inputs: Inputs) -> Inputs:
        spaces = self._spaces
        parts = {label(image): as_channels(inputs[image.name]).permute(0, 3, 1, 2) for image in spaces.images}
        if spaces.vector_parts:
            columns = inputs[VECTOR].split([part.width for part in spaces.vector_parts], dim=-1)
            stack = [spaces.stack] if spaces.stack > 1 else []
            for part, numbers in zip(spaces.vector_parts, columns, strict=True):
                parts[label(part)] = numbers.reshape(-1, *stack, *part.shape)
        # Contiguous copies, since the user's code may call `view` on them, or write into them.
        return {key: part.clone(memory_format=torch.contiguous_format) for key, part in parts.items()}


@torch.no_grad()
def check_user_encoder(spaces: Spaces, network: NetworkSettings) -> None:
    """Raise an error unless the encoder's `state_dict` determines its output.

    The learner, each env runner and each later program build their own encoder, and share only the `state_dict`.
    """
    with torch.random.fork_rng(devices=[]):
        original, twin = UserEncoder(spaces, network), UserEncoder(spaces, network)
        twin.load_state_dict(original.state_dict())
        inputs = {name: torch.rand_like(blank) for name, blank in _blank_inputs(spaces).items()}
        if not torch.allclose(original(inputs), twin(inputs), atol=1e-4, equal_nan=True):
            raise MenteeError(
                f"network.encoder: two of {network.encoder} with the same state_dict give different results. "
                "Keep each random tensor as a parameter, or with register_buffer, and draw none in forward."
            )


def _has_no_statistics(layer: Any) -> bool:
    return not layer.num_batches_tracked and not layer.running_mean.any()


def _blank_inputs(spaces: Spaces) -> Inputs:
    return {
        name: torch.from_numpy(array).float()
        for name, array in spaces.empty_observations(_PROBE_ROWS, spaces.stack).items()
    }


def _unwrapped(parts: dict[str, Any]) -> Any:
    """Return the only part of an observation that is not nested, whose label is empty, or else all the parts."""
    return parts.get("", parts)
