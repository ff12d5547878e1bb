"""Small environments with known answers. Name one as `tests.envs:Countdown-v0`, with options in `env.kwargs`."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple


class Countdown(gymnasium.Env):
    """A reward of 1 for each step. It observes a number drawn for the episode, and the steps taken so far.

    Each episode lasts one of `lengths`, chosen at random, and then terminates or, with `cut`, is truncated.
    """

    observation_space = Box(0, np.inf, (2,))
    action_space = Discrete(2)

    def __init__(self, lengths=(3,), cut=False):
        self._lengths, self._cut = lengths, cut

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._episode, self._length = self.np_random.integers(2**24), self.np_random.choice(self._lengths)
        self._steps = 0
        return self._observe(), {}

    def step(self, action):
        assert self._steps < self._length, "stepped after the end"
        self._steps += 1
        over = bool(self._steps == self._length)
        reward = self._reward(action)  # before the next observation, on which it must not depend
        return self._observe(), reward, over and not self._cut, over and self._cut, {}

    def _observe(self):
        return np.array([self._episode, self._steps], np.float32)

    def _reward(self, action):
        return 1.0


class OneState(Countdown):
    """One state, cut after 10 steps: its value is 1 / (1 - γ)."""

    observation_space = Box(0, 1, (1,))

    def __init__(self, continuous=False):
        super().__init__(lengths=(10,), cut=True)
        self.action_space = Box(-1, 1, (1,)) if continuous else Discrete(2)

    def _observe(self):
        return np.ones(1, np.float32)


class Bounded(Countdown):
    """Raises for an action outside its lopsided bounds, and pays most at their middle."""

    action_space = Box(np.float32([2, -0.1]), np.float32([5, 0.3]))

    def _reward(self, action):
        if action not in self.action_space:
            raise ValueError(f"{action!r} is outside {self.action_space}")
        return -float(np.abs(action - [3.5, 0.1]).sum())


class Dials(Countdown):
    """Actions of several parts."""

    action_space = MultiDiscrete([2, 4, 3])


class Lamp(Countdown):
    """A colour image, dark or lit at random. Action 1, or a positive one, pays when it is lit, and the other if not."""

    observation_space = Box(0, 255, (36, 36, 3), np.uint8)

    def __init__(self, continuous=False):
        super().__init__(lengths=(5,))
        self.action_space = Box(-1, 1, (1,)) if continuous else Discrete(2)

    def _observe(self):
        self._lit = bool(self.np_random.integers(2))
        return self.np_random.integers(56, size=(36, 36, 3), dtype=np.uint8) + np.uint8(200 * self._lit)

    def _reward(self, action):
        return float(np.all(action > 0) == self._lit)


class Nested(Countdown):
    """Observations of every kind at once, and actions that start at 5."""

    action_space = Discrete(3, start=5)

    def __init__(self):
        super().__init__()
        parts = Tuple([Box(-1, 1, (2, 2)), Discrete(3, start=-1)])
        self.observation_space = Dict(camera=Box(0, 255, (3, 40, 40), np.uint8), parts=parts)

    def _observe(self):
        self.observation_space.seed(int(self._episode) + self._steps)
        return self.observation_space.sample()

    def _reward(self, action):
        if action not in self.action_space:
            raise ValueError(f"{action!r} is outside {self.action_space}")
        return float(action)


class Ledge(gymnasium.Env):
    """Only its far end pays. Pits lie on the way, and a beam that is deadly half of the time, from a random phase.

    The actions wait, go left, go right, and jump over one cell. It observes the cell, whether it is dead, the beam's
    clock, and which cell it is once more, one-hot.
    """

    LENGTH, PITS, BEAM = 30, (4, 9, 18, 25), (13, 14)
    metadata = {"render_modes": ["rgb_array"], "render_fps": 30}
    observation_space = Box(0, LENGTH + 1, (LENGTH + 5,))
    action_space = Discrete(4)

    def __init__(self, render_mode=None, pits=PITS):
        self.render_mode, self._pits = render_mode, pits

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._cell, self._clock, self._dead = 0, self.np_random.integers(8), False
        return self._observe(), {}

    def step(self, action):
        self._cell, self._clock = max(0, self._cell + (0, -1, 1, 2)[action]), (self._clock + 1) % 8
        self._dead = self._cell in self._pits or (self._cell in self.BEAM and self._clock < 4)
        arrived = self._cell >= self.LENGTH
        return self._observe(), float(arrived), bool(self._dead or arrived), False, {}

    def render(self):
        return np.broadcast_to(np.uint8(255 * self._observe()[3:, None]), (8, self.LENGTH + 2, 3))

    def _observe(self):
        return np.float32([self._cell, self._dead, self._clock, *np.eye(self.LENGTH + 2)[self._cell]])


gymnasium.register("Ledge-v0", Ledge, max_episode_steps=200)
for _environment in (Countdown, OneState, Bounded, Lamp, Nested):
    gymnasium.register(f"{_environment.__name__}-v0", _environment)
