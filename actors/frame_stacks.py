"""The policy's inputs while it acts: a stack of the newest frames for each environment, and its memory."""

import numpy as np

from mentee.core.spaces import MEMORY, Arrays


def advance_stacks(states: Arrays, memory: np.ndarray | None) -> None:
    """Shift every stack by one frame to make room for a new one, and store the recurrent state beside it."""
    for stacks in states.values():
        for position in range(1, stacks.shape[1]):
            stacks[:, position - 1] = stacks[:, position]
    if memory is not None:
        states[MEMORY][:, -1] = memory


def restart_stacks(states: Arrays, rows: np.ndarray) -> None:
    """Begin episodes in these rows, whose newest frames are the first ones."""
    for name, stacks in states.items():
        if name == MEMORY:
            stacks[rows] = 0
        elif stacks.shape[1] > 1:
            stacks[rows, :-1] = stacks[rows, -1:]


def write_frame(states: Arrays, row: int | slice, observation: Arrays, *, first: bool) -> None:
    """Write the newest frame into a row's stack. An episode's first frame fills the stack and clears the memory."""
    if first and MEMORY in states:
        states[MEMORY][row] = 0
    position = slice(None) if first else -1
    for name, frame in observation.items():
        states[name][row, position] = frame
