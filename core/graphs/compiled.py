"""Runs a function eagerly at first, and compiled by PyTorch's Inductor once that repays its cost.

Compiled code rounds differently, so the switch comes at a fixed call, and not whenever the compiler is done. A seed
then gives the same run whether or not the code was cached.
"""

import logging
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mentee.core.batches import map_tensors
from mentee.core.graphs.library import Library, has_compiler
from mentee.core.graphs.trace import trace

_log = logging.getLogger(__name__)
# Compiling takes time in proportion to this, and a recurrent policy's unrolled sequences far exceed it.
_MOST_OPERATORS = 2500


class Timing(NamedTuple):
    """When to compile a function, counted in its calls with one set of shapes.

    Attributes:
        begin: The call at which the compiler starts, in the background.
        switch: The first call that runs compiled. It waits for the compiler if need be.
        fewest: Compile only if the run is on course for this many calls.
        budget_spent: Returns the share of the run's budget that is spent.
    """

    begin: int = 1
    switch: int = 1
    fewest: int = 0
    budget_spent: Callable[[], float] = lambda: 0


class CompiledGraph:
    """The graph for one set of shapes, on a CPU. It stays eager if the function cannot be compiled."""

    def __init__(self, function: Callable[..., Any], timing: Timing) -> None:
        self._function = function
        self._timing = timing
        self._spent_before = timing.budget_spent()
        self._calls = 0
        self._library: Library | None = None
        self._run: Callable[[list[Tensor]], list[Tensor]] | None = None

    def __call__(self, arguments: tuple[Any, ...], tensors: list[Tensor]) -> Any:
        self._calls += 1
        if self._calls in (self._timing.begin, self._timing.switch):
            self._advance(arguments)
        if self._run is None:
            return self._function(*arguments)
        outputs = iter(self._run([tensor.contiguous() for tensor in tensors] + self._trace.state))
        return map_tensors(lambda _: next(outputs), self._trace.result)

    def _advance(self, arguments: tuple[Any, ...]) -> None:
        try:
            if self._calls == self._timing.begin and self._expected_calls() >= self._timing.fewest and has_compiler():
                self._trace = trace(self._function, arguments)
                if len(self._trace.graph.graph.nodes) <= _MOST_OPERATORS:
                    self._library = Library(self._trace, torch.get_num_threads())
            if self._calls == self._timing.switch and self._library:
                self._run = self._library.load()
        except Exception as error:
            # The tracer and the compiler refuse in many ways, and none of them harms the eager function.
            _log.warning(f"An update is not compiled, and so runs more slowly: {error}")

    def _expected_calls(self) -> float:
        spent = self._timing.budget_spent() - self._spent_before
        return self._calls * (1 - self._spent_before) / spent if spent else math.inf
