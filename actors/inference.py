"""How a group of environments gets its actions."""

from typing import NamedTuple, Protocol

import numpy as np
import torch

from mentee.core.batches import Inputs
from mentee.core.messages import Weights
from mentee.core.policy import Blueprint, Policy
from mentee.core.spaces import MEMORY, Arrays


class Answer(NamedTuple):
    actions: np.ndarray
    log_probs: np.ndarray
    values: np.ndarray | None
    memory: np.ndarray | None


class Desk(Protocol):
    """Serves one group. Its environments keep `states` current; between `ask` and `answer` other groups can step."""

    states: Arrays  # [environments, stack, ...]

    def ask(self, noise: np.ndarray) -> None: ...

    def answer(self) -> Answer: ...


class Inference(Protocol):
    def desks(self, environments: int) -> list[Desk]:
        """Divide this many environments into groups."""

    def load(self, weights: Weights) -> None: ...


class LocalInference:
    """A copy of the policy on this process's CPU, serving all its environments as one group."""

    def __init__(self, blueprint: Blueprint) -> None:
        self._spaces = blueprint.spaces
        self._policy = Policy.for_acting(blueprint)
        self._version = -1

    def desks(self, environments: int) -> list[Desk]:
        return [_LocalDesk(self._policy, self._spaces.empty_observations(environments, self._spaces.stack))]

    def load(self, weights: Weights) -> None:
        if weights.version != self._version:
            self._policy.load_arrays(weights.arrays)
            self._version = weights.version


class _LocalDesk:
    def __init__(self, policy: Policy, states: Arrays) -> None:
        self.states = states
        self._policy = policy
        self._tensors = {name: torch.from_numpy(array) for name, array in states.items()}

    def ask(self, noise: np.ndarray) -> None:
        self._noise = torch.from_numpy(noise)

    def answer(self) -> Answer:
        return ask_policy(self._policy, self._tensors, self._noise)


def ask_policy(policy: Policy, states: Inputs, noise: torch.Tensor) -> Answer:
    return Answer._make([None if part is None else part.numpy() for part in policy.decide(states, noise)])


def advance_stacks(states: Arrays, memory: np.ndarray | None, rows: slice | list[int] = slice(None)) -> None:
    """Make room at the end of each stack for a new frame, which will be read with the memory that `rows` now have."""
    for stacks in states.values():
        for position in range(1, stacks.shape[1]):
            stacks[:, position - 1] = stacks[:, position]
    if memory is not None:
        states[MEMORY][rows, -1] = memory


def show_frame(states: Arrays, row: int, observation: Arrays, *, first: bool) -> None:
    """Put the newest frame in a row's stack. An episode's first frame fills all of it, and meets no memory."""
    if first and MEMORY in states:
        states[MEMORY][row] = 0
    position = slice(None) if first else -1
    for name, frame in observation.items():
        states[name][row, position] = frame
