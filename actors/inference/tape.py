"""`Tape`: records the PyTorch calls that a function makes, and replays them without the Python around them."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear, softplus
from torch.overrides import TorchFunctionMode

_ARITHMETIC = (torch.add, torch.sub, torch.mul)
_METHODS = "add addcmul argmax clamp exp gather log log_softmax mul neg sigmoid sub sum tanh".split()  # noqa: SIM905
# The form of each common call that takes `out`. Any other call costs one copy more.
_TAKING_OUT: dict[Any, Any] = {
    getattr(owner, name): getattr(torch, name) for name in _METHODS for owner in (Tensor, torch)
} | {linear: linear, softplus: softplus}


class Tape(TorchFunctionMode):
    """The CPU's counterpart of a CUDA graph, for networks so small that modules and views cost as much as arithmetic.

    Run the code once in a `with` block. Each `replay` then reads the same input tensors and weights, and overwrites the
    same outputs, bit for bit as the code would. The code must not branch on a tensor's values, nor leave PyTorch.
    """

    def __init__(self) -> None:
        super().__init__()
        self._calls: list[Callable[[], object]] = []

    def replay(self) -> None:
        for call in self._calls:
            call()

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        call = partial(function, *args, **(kwargs or {}))
        result = call()
        outputs = list(_tensors(result))
        inputs = list(_tensors([*args, *call.keywords.values()]))
        is_in_place = result is None or (bool(args) and result is args[0])
        if is_in_place:
            self._calls.append(call)
        # A view needs no replaying, since it shares the memory that is overwritten.
        elif not _addresses(outputs) <= _addresses(inputs):
            self._calls.append(_writing_to(result, call))
        return result


def _writing_to(result: Any, call: partial[Any]) -> Callable[[], object]:
    """Return a function that repeats the call, and leaves its outcome in `result`."""
    if call.func is Tensor.__rsub__:
        call = partial(torch.sub, *reversed(call.args))
    if function := _TAKING_OUT.get(call.func):
        args = _without_scalars(call.args, result) if function in _ARITHMETIC else call.args
        return partial(function, *args, **call.keywords, out=result)
    outputs = list(_tensors(result))

    def copy() -> None:
        for output, value in zip(outputs, _tensors(call()), strict=True):
            output.copy_(value)

    return copy


def _without_scalars(args: tuple[Any, ...], result: Tensor) -> tuple[Any, ...]:
    """Make tensors of Python's numbers, which PyTorch would otherwise do at each call."""
    return tuple(arg if isinstance(arg, Tensor) else torch.tensor(arg, dtype=result.dtype) for arg in args)


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, tuple | list):
        for member in value:
            yield from _tensors(member)


def _addresses(tensors: list[Tensor]) -> set[int]:
    return {tensor.untyped_storage().data_ptr() for tensor in tensors}
