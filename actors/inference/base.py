"""The interface through which the collector gets actions, wherever the policy runs."""

from typing import NamedTuple, Protocol

import numpy as np

from mentee.core.messages import Weights
from mentee.core.spaces import Arrays


class PolicyOutput(NamedTuple):
    """The policy's outputs for a batch of states."""

    actions: np.ndarray
    log_probs: np.ndarray
    values: np.ndarray | None
    memory: np.ndarray | None


class InferenceClient(Protocol):
    """Gets actions for one group of environments. Other groups can step between `submit` and `result`."""

    states: Arrays  # [environments, stack, ...]. The caller writes the policy's inputs here

    def submit(self, noise: np.ndarray) -> None:
        """Request actions for `states`, drawn with this exploration noise."""

    def result(self) -> PolicyOutput:
        """Wait for the policy's outputs for the last request, and return them. The next one overwrites them."""


class Inference(Protocol):
    """A place where the policy runs: in this process, or on the learner's device."""

    def clients(self, environments: int, as_one: bool = False) -> list[InferenceClient]:
        """Divide this many environments into groups, unless they step `as_one`, and return a client for each."""

    def load(self, weights: Weights) -> None:
        """Act with these weights from now on."""
