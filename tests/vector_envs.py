"""Vector environments with known answers. Name one as `tests.vector_envs:synchronous`, with options in `env.kwargs`."""

from functools import partial

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space

from tests.envs import Countdown

MODES = [mode.value for mode in AutoresetMode]


class Reporting(Countdown):
    """Reports its steps in `info`, succeeds in even episodes, and allows only the action of its step's parity."""

    def reset(self, **arguments):
        observation, _ = super().reset(**arguments)
        return observation, self._info()

    def step(self, action):
        assert action == self._steps % 2, "a masked action"
        *outcome, _ = super().step(action)
        return *outcome, self._info() | ({"success": bool(self._episode % 2 == 0)} if self._steps == 1 else {})

    def _info(self):
        return {"steps": self._steps, "action_mask": np.arange(2) == self._steps % 2}


class MaskedByMethod(Reporting):
    def action_masks(self):
        return super()._info()["action_mask"]

    def _info(self):
        return {}


gymnasium.register("Reporting-v0", Reporting)
gymnasium.register("MaskedByMethod-v0", MaskedByMethod)


def synchronous(num_envs, mode="NextStep", member="Countdown-v0", **kwargs):
    """It reuses its buffer of observations, as fast environments do."""
    make = partial(gymnasium.make, member, disable_env_checker=True, **kwargs)
    return SyncVectorEnv([make] * num_envs, autoreset_mode=mode, copy=False)


def asynchronous(num_envs, mode, **kwargs):
    return AsyncVectorEnv([partial(Countdown, **kwargs)] * num_envs, autoreset_mode=mode)


def three_wide(mode="NextStep", **kwargs):
    return synchronous(3, mode, **kwargs)


def pooled(num_envs, seed, task="CartPole-v1", **kwargs):
    import envpool

    return envpool.make_gymnasium(task, num_envs=num_envs, seed=seed, num_threads=1, **kwargs)


class Native(VectorEnv):
    """`Countdown` on arrays, with one generator. It resets single rows only in the mode DISABLED.

    It raises at its step `fails_at`, and `fault` replaces one of the values that its steps return.
    """

    single_observation_space, single_action_space = Countdown.observation_space, Countdown.action_space

    def __init__(self, num_envs, mode="NextStep", lengths=(3,), cut=False, fails_at=None, fault=None):
        self.num_envs, self.metadata = num_envs, {"autoreset_mode": AutoresetMode(mode)}
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._mode, self._lengths, self._cut, self._fails_at, self._fault = mode, lengths, cut, fails_at, fault
        self._state, self._length = np.zeros((num_envs, 2), np.float32), np.zeros(num_envs)
        self._over, self._calls = np.zeros(num_envs, bool), 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        assert not options or self._mode == "Disabled"
        self._restart(options["reset_mask"] if options else np.ones(self.num_envs, bool))
        return self._state, {}

    def step(self, actions):
        assert actions in self.action_space
        assert self._mode == "NextStep" or not self._over.any(), "stepped after the end"
        self._calls += 1
        if self._calls == self._fails_at:
            raise OSError("the simulator has gone")
        resetting, info = self._over.copy(), {}
        self._state[:, 1] += 1
        self._restart(resetting)
        over = self._over = self._state[:, 1] == self._length
        if self._mode == "SameStep" and over.any():
            info["final_obs"] = self._state.copy()
            self._restart(over)
        returned = [self._state, 1.0 * ~resetting, over & (not self._cut), over & self._cut, info]
        if self._fault:
            returned[self._fault[0]] = self._fault[1]
        return tuple(returned)

    def _restart(self, rows):
        self._state[rows, 0], self._state[rows, 1] = self.np_random.integers(2**24, size=rows.sum()), 0
        self._length[rows] = self.np_random.choice(self._lengths, rows.sum())
        self._over = self._over & ~rows


class Blind(VectorWrapper):
    """Shows one state, whatever happens."""

    def reset(self, **arguments):
        return np.ones_like(self.env.reset(**arguments)[0]), {}

    def step(self, actions):
        observations, *outcome, info = self.env.step(actions)
        ones = np.ones_like(observations)
        return ones, *outcome, {"final_obs": ones} if "final_obs" in info else {}


gymnasium.register("Native-v0", vector_entry_point=Native)
