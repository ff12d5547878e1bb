"""The policy's inputs while it acts: a stack of the newest frames for each environment, and its memory."""

import numpy as np

from mentee.core.spaces import MEMORY, Arrays


def advance_stacks(states: Arrays, memory: np.ndarray | None, rows: slice | list[int] = slice(None)) -> None:
    """Make room at the end of each stack for a new frame, which will be read with the memory that `rows` now have."""
    for stacks in states.values():
        for position in range(1, stacks.shape[1]):
            stacks[:, position - 1] = stacks[:, position]
    if memory is not None:
        states[MEMORY][rows, -1] = memory


def show_frame(states: Arrays, row: int | slice, observation: Arrays, *, first: bool) -> None:
    """Put the newest frame in a row's stack. An episode's first frame fills all of it, and meets no memory."""
    if first and MEMORY in states:
        states[MEMORY][row] = 0
    position = slice(None) if first else -1
    for name, frame in observation.items():
        states[name][row, position] = frame
