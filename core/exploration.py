"""Exploration: the noise with which env runners sample actions."""

import numpy as np

from mentee.core.actions import Actions


class Exploration:
    """Draws the noise that a policy's action distribution turns into actions.

    This base class gives exact samples of the policy. To scale or correlate the noise, return a subclass from
    `Algorithm.exploration`. Each env runner gets a pickled copy.
    """

    def noise(self, actions: Actions, rng: np.random.Generator, length: int) -> np.ndarray:
        """Draw the noise for one rollout of one environment. Zero noise gives the most likely action.

        Args:
            actions: The action space.
            rng: The environment's own generator. Draw only from this, so that a seed reproduces the run.
            length: The number of steps.

        Returns:
            A float32 array with `length` rows: Gumbel noise for discrete actions, and standard normal for continuous.
        """
        return actions.noise(rng, length)
