"""The noise with which actors explore."""

import numpy as np

from mentee.core.actions import Actions


class Exploration:
    """Draws the noise that a policy's distribution turns into actions. This base class samples the policy itself.

    An algorithm returns a subclass from `Algorithm.exploration` to scale or correlate that noise. Each actor gets a
    pickled copy.
    """

    def noise(self, actions: Actions, rng: np.random.Generator, length: int) -> np.ndarray:
        """Noise for `length` steps of one environment: Gumbel for discrete actions, standard normal for continuous."""
        return actions.noise(rng, length)
