"""Every random stream of a run, derived from its one seed."""

import pickle
import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from enum import IntEnum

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
    import torch

    return random.getstate(), pickle.dumps(np.random.get_state()), torch.get_rng_state().numpy().tobytes()


@contextmanager
def keeping_global_generators() -> Iterator[None]:
    """They are put back afterwards, since the process may be the user's own program."""
    import torch

    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        stack.callback(torch.set_rng_state, torch.get_rng_state())
        yield
