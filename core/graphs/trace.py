"""Traces a function, with its backward passes and its changes of state, into a graph of PyTorch's operators."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from mentee.core.batches import list_tensors, map_tensors


class Trace(NamedTuple):
    """A traced function.

    Attributes:
        graph: A module that takes the tensors of the arguments and then `state`, and returns those of the result.
        inputs: The shape, the strides and the type of each input.
        state: The other tensors that the function reads or changes, such as weights and an optimiser's moments.
        result: The function's result, with placeholders for its tensors.
    """

    graph: Any
    inputs: list[tuple[tuple[int, ...], tuple[int, ...], torch.dtype]]
    state: list[Tensor]
    result: Any


def trace(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Trace:
    """Trace a call on tensors that hold no data, so that it changes nothing. Reading a value raises an error."""
    from torch.fx.experimental.proxy_tensor import make_fx

    results = []
    keeper = _StateKeeper()

    def flat(*tensors: Tensor) -> list[Tensor]:
        given = iter(tensors)
        with keeper:
            results.append(function(*map_tensors(lambda _: next(given), arguments)))
        return list_tensors(results[0])

    # Clones, since one tensor that is given twice would be traced as one input.
    inputs = [tensor.clone(memory_format=torch.contiguous_format) for tensor in list_tensors(arguments)]
    decompositions: dict[Any, Callable[..., None]] = {
        torch.ops.aten._fused_adam_.tensor_lr: _adam,
        torch.ops.aten._local_scalar_dense.default: _refuse,
    }
    try:
        graph = make_fx(flat, decompositions, tracing_mode="fake", _allow_non_fake_inputs=True)(*inputs)
    finally:
        keeper.restore()
    graph.graph.eliminate_dead_code()
    state = _turn_constants_into_inputs(graph.graph, graph)
    layouts = [(tuple(tensor.shape), tensor.stride(), tensor.dtype) for tensor in inputs + state]
    return Trace(torch.fx.GraphModule({}, graph.graph), layouts, state, results[0])


class _StateKeeper(TorchDispatchMode):
    """Copies each real tensor before an operator changes it. The tracer really runs some, such as `state.mul_(0.9)`."""

    def __init__(self) -> None:
        super().__init__()
        self._copies: dict[Tensor, Tensor] = {}

    def __torch_dispatch__(self, operator: Any, _: Any, arguments: Any = (), options: Any = None) -> Any:
        changed: Any = arguments[0] if operator._schema.is_mutable and arguments else None
        if type(changed) in (Tensor, torch.nn.Parameter) and changed not in self._copies:
            with _disable_current_modes():
                self._copies[changed] = changed.detach().clone()
        return operator(*arguments, **options or {})

    @torch.no_grad()
    def restore(self) -> None:
        for tensor, copy in reversed(self._copies.items()):
            tensor.copy_(copy)


def _adam(
    weights: list[Tensor],
    gradients: list[Tensor],
    means: list[Tensor],
    squares: list[Tensor],
    _: list[Tensor],
    counts: list[Tensor],
    *,
    lr: Tensor,
    beta1: float,
    beta2: float,
    eps: float,
    grad_scale: Tensor | None = None,
    **others: Any,
) -> None:
    """PyTorch's fused Adam in plain operators, which the compiler can fuse with those that make the gradients."""
    if any(others.values()):
        raise ValueError(f"it gives Adam {others}")
    all_counts = torch.stack(counts)
    # Stacking makes the compiler store these, where it would take the powers again for every weight.
    step_sizes, corrections = torch.stack([lr / (1 - beta1**all_counts), (1 - beta2**all_counts).rsqrt()])
    for index, (weight, gradient, mean, square) in enumerate(zip(weights, gradients, means, squares, strict=True)):
        if grad_scale is not None:
            gradient = gradient / grad_scale
        mean.lerp_(gradient, 1 - beta1)
        square.lerp_(gradient * gradient, 1 - beta2)
        weight.sub_(step_sizes[index] * mean / (square.sqrt() * corrections[index] + eps))


def _refuse(_: Tensor) -> None:
    raise ValueError("it reads a tensor's value in Python")


def _turn_constants_into_inputs(graph: Any, owner: Any) -> list[Tensor]:
    """Give the graph an input for each tensor that it holds, and return those tensors. It then suits any run."""
    state: dict[int, tuple[Tensor, Any]] = {}
    first_operator = next(node for node in graph.nodes if node.op != "placeholder")
    constants = graph.find_nodes(op="get_attr")
    for node in constants:
        tensor = getattr(owner, node.target).detach()
        if tensor.data_ptr() not in state:
            with graph.inserting_before(first_operator):
                state[tensor.data_ptr()] = tensor, graph.placeholder(f"state_{len(state)}")
        known, placeholder = state[tensor.data_ptr()]
        if not known.is_set_to(tensor):
            raise ValueError("it holds two different views of one tensor")
        node.replace_all_uses_with(placeholder)
    for node in constants:
        graph.erase_node(node)
    tensors = [tensor for tensor, _ in state.values()]
    # The compiler takes its inputs to be separate, and would not see a change to one through another.
    if len({tensor.untyped_storage().data_ptr() for tensor in tensors}) < len(tensors):
        raise ValueError("it holds two different views of one tensor")
    return tensors
