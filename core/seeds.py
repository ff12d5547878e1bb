"""Derives all of a run's seeds from its one seed, and manages the global random generators."""

import pickle
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any

import numpy as np


class Purpose(IntEnum):
    """What a derived seed is for. Seeds for different purposes never coincide."""

    TRAINING = 0
    EVALUATION = 1
    DEMONSTRATION = 2
    LEARNER = 3


# Uses that share a purpose number their episodes from different offsets, so that none replays another's seeds.
FIRST_INTERIM_EPISODE = 10**9  # evaluations during training
FIRST_RECORDED_EPISODE = 10**9  # demonstrations that a person records
FIRST_GAP_EPISODE = 2 * 10**9  # episodes played to find gaps in the demonstrations
FIRST_GENERATED_EPISODE = 2**52  # demonstrations that a trained run generates


def derive_seed(run_seed: int, purpose: Purpose, *indices: int) -> int:
    """Derive a 31-bit seed from the run's seed, a purpose and any indices.

    Its low bits are the purpose, so that no evaluation seed can also occur in training.
    """
    entropy = int(np.random.SeedSequence(run_seed, spawn_key=(purpose, *indices)).generate_state(1)[0])
    return (entropy >> 3) << 2 | purpose


def seed_global_generators(seed: int) -> None:
    """Seed Python's, NumPy's and PyTorch's global generators, for an environment that draws from them."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed % 2**32)


def global_generators_state() -> tuple[object, ...]:
    """Return a comparable snapshot of the global generators, which changes once any of them is drawn from."""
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
    """Restore the global generators' state after a block. It also works as a decorator."""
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
