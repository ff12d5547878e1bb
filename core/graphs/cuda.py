"""Captures a function of tensors as a CUDA graph, and replays it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from mentee.core.batches import list_tensors, map_tensors

# Libraries allocate their workspaces on the first calls, which a capture does not allow.
EAGER_CALLS = 3


class CudaGraph:
    """The graph for one set of shapes, on a GPU. It runs eagerly a few times, is captured, and is then replayed."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        # A captured kernel may keep the priority of the stream that it was captured on.
        self._stream = torch.cuda.Stream(priority=torch.cuda.current_stream().priority)
        self._graph = torch.cuda.CUDAGraph()
        self._calls = 0

    def __call__(self, arguments: tuple[Any, ...], tensors: list[Tensor]) -> Any:
        self._calls += 1
        if self._calls <= EAGER_CALLS:
            return self._run_eagerly(arguments)
        if self._calls == EAGER_CALLS + 1:
            arguments = map_tensors(Tensor.clone, arguments)
            self._inputs = list_tensors(arguments)
            # K-FAC decomposes its factors on another thread meanwhile.
            with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
                self._result = self._function(*arguments)
        else:
            for kept, given in zip(self._inputs, tensors, strict=True):
                kept.copy_(given)
        self._graph.replay()
        return self._result

    def _run_eagerly(self, arguments: tuple[Any, ...]) -> Any:
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            result = self._function(*arguments)
        torch.cuda.current_stream().wait_stream(self._stream)
        return result
