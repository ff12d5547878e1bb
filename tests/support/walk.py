"""An environment with a short time limit, for files that are made up and never played."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

LIMIT = 6
WALK = "tests.support.walk:Walk-v0"


class Walk(gymnasium.Env):
    observation_space, action_space = Box(-np.inf, np.inf, (2,)), Discrete(3)

    def reset(self, *, seed=None, options=None):
        return np.zeros(2, "f"), {}


gymnasium.register("Walk-v0", Walk, max_episode_steps=LIMIT)
