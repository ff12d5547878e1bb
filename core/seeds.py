"""Every random stream of a run, derived from its one seed."""

from enum import IntEnum

import numpy as np


class Purpose(IntEnum):
    TRAINING = 0
    EVALUATION = 1
    DEMONSTRATION = 2
    LEARNER = 3


def derive_seed(run_seed: int, purpose: Purpose, *indices: int) -> int:
    """A 31-bit seed. Its low bits are the purpose, so that no evaluation seed can also occur in training."""
    entropy = int(np.random.SeedSequence(run_seed, spawn_key=(purpose, *indices)).generate_state(1)[0])
    return (entropy >> 3) << 2 | purpose
