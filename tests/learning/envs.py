"""Tasks that take seconds to learn, but not by luck."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete


class Steer(gymnasium.Env):
    """Bring a point to the origin. Standing still scores about -10, and the best policy about -1."""

    observation_space = Box(-np.inf, np.inf, (1,))
    action_space = Box(-0.2, 0.2, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._position = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self._position, {}

    def step(self, action):
        self._position = self._position + action
        return self._position, -abs(self._position.item()), False, False, {}


class Lock(gymnasium.Env):
    """The only reward comes after ten right choices in a row, which chance makes once in a million tries."""

    CODE = (2, 0, 3, 3, 1, 0, 2, 1, 3, 0)
    observation_space = Box(0, 1, (len(CODE) + 1,))
    action_space = Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._entered = 0
        return self._observe(), {}

    def step(self, action):
        right = bool(action == self.CODE[self._entered])
        self._entered += right
        opened = self._entered == len(self.CODE)
        return self._observe(), float(opened), opened or not right, False, {}

    def _observe(self):
        return np.eye(len(self.CODE) + 1, dtype=np.float32)[self._entered]


gymnasium.register("Steer-v0", Steer, max_episode_steps=20)
gymnasium.register("CodeLock-v0", Lock)
