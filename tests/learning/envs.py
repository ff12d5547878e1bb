"""Tasks that take seconds to learn, but not by luck."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple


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


class Recall(gymnasium.Env):
    """Shows one of two signs, and then nothing. Only the last action counts, and must name it. Chance gets 0.5."""

    observation_space = Box(-1, 1, (2,))
    action_space = Discrete(2)
    LENGTH = 6

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._sign, self._steps = self.np_random.integers(2), 0
        return np.float32([2 * self._sign - 1, 0]), {}

    def step(self, action):
        self._steps += 1
        over = self._steps == self.LENGTH
        return np.float32([0, self._steps == self.LENGTH - 1]), float(over and action == self._sign), over, False, {}


class Doors(gymnasium.Env):
    """A few of 12 doors are open, and the highest pays. It shows them only in its mask, and raises for a shut one."""

    action_space = Discrete(12)

    def __init__(self, through="info"):
        self._through, self.observation_space = through, Box(0, 1, (1,))
        if through == "observation":
            self.observation_space = Dict(nothing=self.observation_space, action_mask=MultiBinary(12))
        if through == "method":
            self.action_masks = lambda: self._open

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._steps = 0
        return self._observe()

    def step(self, action):
        assert self._open[action], "that door is shut"
        reward, self._steps = float(action == np.flatnonzero(self._open)[-1]), self._steps + 1
        observation, info = self._observe()
        return observation, reward / 5, self._steps == 5, False, info

    def _observe(self):
        self._open, nothing = np.int8(self.np_random.permutation(12) < 4), np.zeros(1, np.float32)
        if self._through == "observation":
            return {"nothing": nothing, "action_mask": self._open}, {}
        return nothing, {"action_mask": self._open} if self._through == "info" else {}


class Dials(gymnasium.Env):
    """Pays the share of the action's parts that copy the observation's."""

    def __init__(self, binary=False):
        self.action_space = MultiBinary((2, 2)) if binary else MultiDiscrete([2, 5, 3], start=[1, -2, 0])
        self._counts, self._starts = ([2] * 4, [0] * 4) if binary else ([2, 5, 3], [1, -2, 0])
        parts = zip(self._counts, self._starts, strict=True)
        self.observation_space = Tuple([Discrete(n, start=start) for n, start in parts])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._wanted = self.np_random.integers(self._counts) + self._starts
        return tuple(self._wanted), {}

    def step(self, action):
        assert action in self.action_space
        return tuple(self._wanted), float(np.mean(action.ravel() == self._wanted)), True, False, {}


class Carry(gymnasium.Env):
    """A hand must reach a thing and bring it to a goal, each at a random place. Only that pays."""

    observation_space = Box(-np.inf, np.inf, (7,))
    action_space = Box(-1, 1, (2,))

    def __init__(self, flag="success"):
        self._flag = flag

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._state = np.float32([*self.np_random.uniform(-1, 1, 6), 0])
        self._state[4:6] = (options or {}).get("goal", self._state[4:6])
        return self._state.copy(), {}

    def step(self, action):
        hand, thing, goal = self._state[:6].reshape(3, 2)
        hand += 0.1 * action
        if self._state[6] or np.linalg.norm(hand - thing) < 0.08:
            self._state[6], thing[:] = 1, hand
        arrived = bool(self._state[6] and np.linalg.norm(thing - goal) < 0.08)
        return self._state.copy(), float(arrived), arrived, False, {self._flag: arrived}


class UnboundedCarry(Carry):
    action_space = Box(-np.inf, np.inf, (2,))

    def step(self, action):
        return super().step(action / 5)


class SavingCarry(Carry):
    """With `forgetful`, what it saves leaves out whether the thing is held, and where it is."""

    def __init__(self, forgetful=False):
        super().__init__()
        self._kept = 2 if forgetful else 7

    def save_state(self):
        return {"numbers": self._state[: self._kept]}

    def restore_state(self, state):
        self._state[: self._kept] = state["numbers"]


class GoalCarry(gymnasium.Wrapper):
    """With Gymnasium-Robotics' observations, and a reward of -1 until the thing is at its goal."""

    _POINT = Box(-np.inf, np.inf, (2,))

    def __init__(self, ends=False, sparse=True):
        super().__init__(Carry())
        self._ends, self._sparse = ends, sparse
        whole = Box(-np.inf, np.inf, (3,))
        self.observation_space = Dict(observation=whole, achieved_goal=self._POINT, desired_goal=self._POINT)

    def reset(self, *, seed=None, options=None):
        return self._parts(self.env.reset(seed=seed)[0]), {}

    def step(self, action):
        state = self.env.step(action)[0]
        distance = float(np.linalg.norm(state[2:4] - state[4:6]))
        there = distance < 0.08
        reward = there - 1.0 if self._sparse else -distance
        return self._parts(state), reward, there and self._ends, False, {"is_success": there}

    def _parts(self, state):
        return {"observation": state[[0, 1, 6]], "achieved_goal": state[2:4], "desired_goal": state[4:6]}


gymnasium.register("Carry-v0", Carry, max_episode_steps=60)
gymnasium.register("UnboundedCarry-v0", UnboundedCarry, max_episode_steps=60)
gymnasium.register("SavingCarry-v0", SavingCarry, max_episode_steps=60)
gymnasium.register("GoalCarry-v0", lambda **kwargs: GoalCarry(**kwargs), max_episode_steps=60)


class Cue(gymnasium.Env):
    """Pays 1 at each of four steps for repeating its cue, which it shows as 0 or `scale`, beside the step."""

    action_space = Discrete(2)

    def __init__(self, scale=1.0):
        self._scale = scale
        self.observation_space = Box(0, np.float32([scale, 4]))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._steps = 0
        return self._observe(), {}

    def step(self, action):
        reward = float(action == self._cue)
        self._steps += 1
        return self._observe(), reward, self._steps == 4, False, {}

    def _observe(self):
        self._cue = self.np_random.integers(2)
        return np.float32([self._cue * self._scale, self._steps])


gymnasium.register("Cue-v0", Cue)


class Aim(gymnasium.Env):
    """Each of 10 steps shows one of three cues c. The first action earns 1 − |a − 11 − 2c| / 6, and the second none."""

    action_space = Box(np.float32([10, -0.02]), np.float32([16, 0.01]))

    def __init__(self, shown="choice", lengths=(10,)):
        self._shown, self._lengths = shown, lengths
        self.observation_space = {"choice": Discrete(3), "number": Box(0, 2, (1,)), "timed": Box(0, 10, (2,))}[shown]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._steps, self._length = 0, self.np_random.choice(self._lengths)
        return self._observe(), {}

    def step(self, action):
        reward = 1 - abs(float(action[0]) - 11 - 2 * self._cue) / 6
        self._steps += 1
        return self._observe(), reward, self._steps == self._length, False, {}

    def _observe(self):
        self._cue = int(self.np_random.integers(3))
        numbers = np.float32([self._cue, self._steps])
        return self._cue if self._shown == "choice" else numbers[: self.observation_space.shape[0]]
