"""`graphed`: gives a function one graph for each set of argument shapes."""

from collections.abc import Callable, Hashable
from typing import Any

from torch import Tensor

Graph = Callable[[tuple[Any, ...], list[Tensor]], Any]
"""A function for one set of shapes. It takes the arguments, and a list of the tensors within them."""


def graphed[Output](
    function: Callable[..., Output], make_graph: Callable[[Callable[..., Output]], Graph]
) -> Callable[..., Output]:
    """Wrap `function` so that each call goes to the graph for its arguments' shapes, which `make_graph` makes.

    The function must take everything that varies as tensors, and change state only in place. Each call may overwrite
    the tensors that the last one returned.
    """
    graphs: dict[Hashable, Graph] = {}

    def call(*arguments: Any) -> Output:
        tensors: list[Tensor] = []
        signature = _signature(arguments, tensors)
        if signature not in graphs:
            graphs[signature] = make_graph(function)
        return graphs[signature](arguments, tensors)

    return call


def _signature(tree: Any, tensors: list[Tensor]) -> Hashable:
    """Describe all of the arguments but their tensors' values, and append those tensors to the list."""
    if isinstance(tree, Tensor):
        tensors.append(tree)
        return tree.shape, tree.dtype
    if isinstance(tree, dict):
        return tuple([(key, _signature(value, tensors)) for key, value in tree.items()])
    if isinstance(tree, tuple):
        return tuple([_signature(item, tensors) for item in tree])
    return repr(tree)
