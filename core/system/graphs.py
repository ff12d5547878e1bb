"""Captures a function of tensors as a CUDA graph, and replays it."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from mentee.core.batches import map_tensors

Output = TypeVar("Output")

# Libraries allocate their workspaces on the first calls, which a capture does not allow.
EAGER_CALLS = 3


def graphed(function: Callable[..., Output], device: torch.device, fixed: bool = True) -> Callable[..., Output]:
    """Wrap `function` so that it runs as one CUDA graph for each set of argument shapes.

    The function must take everything that varies as tensors, and change state only in place. Pass `fixed=False` if that
    is not certain: the function is then returned unchanged, as it is on a CPU.

    Each call overwrites the tensors that the last one returned.
    """
    if device.type != "cuda" or not fixed:
        return function
    captures: dict[str, _Capture[Output]] = {}

    def call(*arguments: Any) -> Output:
        signature = repr(map_tensors(lambda tensor: tuple(tensor.shape), arguments))
        if signature not in captures:
            captures[signature] = _Capture(function)
        return captures[signature](arguments)

    return call


class _Capture(Generic[Output]):
    """The graph for one set of shapes. It runs eagerly a few times, is captured, and is replayed from then on."""

    def __init__(self, function: Callable[..., Output]) -> None:
        self._function = function
        self._stream = torch.cuda.Stream()
        self._graph = torch.cuda.CUDAGraph()
        self._calls = 0

    def __call__(self, arguments: tuple[Any, ...]) -> Output:
        self._calls += 1
        if self._calls <= EAGER_CALLS:
            return self._run_eagerly(arguments)
        if self._calls == EAGER_CALLS + 1:
            self._arguments = map_tensors(Tensor.clone, arguments)
            # K-FAC decomposes its factors on another thread meanwhile.
            with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
                self._result = self._function(*self._arguments)
        else:
            map_tensors(Tensor.copy_, self._arguments, arguments)
        self._graph.replay()
        return self._result

    def _run_eagerly(self, arguments: tuple[Any, ...]) -> Output:
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            result = self._function(*arguments)
        torch.cuda.current_stream().wait_stream(self._stream)
        return result
