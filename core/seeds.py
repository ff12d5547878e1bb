"""Every random stream of a run, derived from its one seed."""

import pickle
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any

import numpy as np


class Purpose(IntEnum):
    TRAINING = 0
    EVALUATION = 1
    DEMONSTRATION = 2
    LEARNER = 3


# The numbers of the first games of those who share a purpose, so that none plays another's.
FIRST_INTERIM_GAME, FIRST_RECORDED_GAME, FIRST_GAP_GAME, FIRST_GAME_OF_A_RUN = 10**9, 10**9, 2 * 10**9, 2**52


def derive_seed(run_seed: int, purpose: Purpose, *indices: int) -> int:
    """A 31-bit seed. Its low bits are the purpose, so that no evaluation seed can also occur in training."""
    entropy = int(np.random.SeedSequence(run_seed, spawn_key=(purpose, *indices)).generate_state(1)[0])
    return (entropy >> 3) << 2 | purpose


def seed_global_generators(seed: int) -> None:
    """For an environment that draws from these, and not from its own."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed % 2**32)


def global_generators_state() -> tuple[object, ...]:
    """It differs once any of them has been drawn from."""
    python_state, numpy_state, torch_state = _get_states()
    return python_state, pickle.dumps(numpy_state), torch_state.numpy().tobytes()


class SeparateGenerators:
    """Gives a block of code its own state of Python's, NumPy's and PyTorch's global generators.

    The process may be the user's own program, whose state comes back afterwards. Entering the same object again
    continues from where its last block ended.
    """

    def __init__(self) -> None:
        self._inner: tuple[Any, ...] | None = None

    def __enter__(self) -> None:
        self._outer = _get_states()
        if self._inner:
            _set_states(*self._inner)

    def __exit__(self, *_: object) -> None:
        self._inner = _get_states()
        _set_states(*self._outer)


@contextmanager
def keeping_global_generators() -> Iterator[None]:
    """`SeparateGenerators` for one block, or as a decorator."""
    with SeparateGenerators():
        yield


def _get_states() -> tuple[Any, ...]:
    import torch

    return random.getstate(), np.random.get_state(), torch.get_rng_state()


def _set_states(python_state: Any, numpy_state: Any, torch_state: Any) -> None:
    import torch

    random.setstate(python_state)
    np.random.set_state(numpy_state)
    torch.set_rng_state(torch_state)
