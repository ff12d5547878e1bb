"""A user's own environment: a lock that pays only for eight right presses in a row."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete


class Lock(gymnasium.Env):
    action_space = Discrete(4)

    def __init__(self):
        from rules.code import CODE

        self._code = CODE
        self.observation_space = Box(0, 1, (len(CODE) + 1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._opened = 0
        return self._observe(), {}

    def step(self, action):
        right = bool(action == self._code[self._opened])
        self._opened += right
        solved = self._opened == len(self._code)
        return self._observe(), float(solved), solved or not right, False, {}

    def _observe(self):
        return np.eye(len(self._code) + 1, dtype=np.float32)[self._opened]


gymnasium.register("Lock-v0", Lock)
