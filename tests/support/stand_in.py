"""A stand-in for an emulator: quick to learn, as slow to step as it is told to be, and faulty on request."""

import ctypes
import json
import os
import re
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

LENGTH = 10
TARGET = 9.5
# Settings under which each kind of algorithm learns it in a few thousand steps, with little work.
ON_POLICY = ["algo.name=ppo", "env.count=8", "algo.steps=16", "algo.epochs=2", "algo.rate=0.003", "algo.anneal=false"]
OFF_POLICY = [
    *("algo.name=sac", "algo.steps=16", "algo.rate=0.003", "algo.batch=64", "algo.warm_up=256"),
    *("algo.updates_per_step=0.03125", "network.hidden=[32,32]", "env.count=8"),
]


def misbehave(how):
    match how:
        case "raise":
            raise RuntimeError("the engine fell over")
        case "sleep":
            time.sleep(1e6)
        case "spin":  # in compiled code that holds the GIL
            re.match(r"(a+)+$", "a" * 64 + "b")
        case "crash":
            ctypes.string_at(0)


class Match(gymnasium.Env):
    """Shows one of two signs, and pays 1 for the action that matches it. Chance scores 5, and the best policy 10.

    A file in the folder `orders` named `step.sleep`, say, makes one environment sleep for ever in its next step; one
    named `always.reset.crash` makes them all crash in every reset. Each reset's seed is added to `seeds` there.
    """

    observation_space = Box(-1, 1, (2,))

    def __init__(self, orders=None, pause=0.0, continuous=False, frame=None):
        self._orders, self._pause = orders and Path(orders), pause
        self.action_space = Box(-1, 1, (1,)) if continuous else Discrete(2)
        if frame:
            self.observation_space = Box(0, 255, (frame, frame, 3), np.uint8)
        self._obey("make")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._obey("reset")
        if self._orders:
            with (self._orders / "seeds").open("a") as seeds:
                print(seed, file=seeds)
        self._steps = 0
        return self._observe(), {}

    def step(self, action):
        if self._steps == LENGTH // 2:
            self._obey("step")
        if self._pause:
            time.sleep(self._pause)
        self._steps += 1
        reward = float(np.all(action > 0) == (self._sign > 0))
        return self._observe(), reward, self._steps == LENGTH, False, {}

    def _observe(self):
        self._sign = 1 if self.np_random.random() < 0.5 else -1
        space = self.observation_space
        if space.dtype == np.uint8:
            return np.full(space.shape, 100 + 100 * self._sign, np.uint8)
        return np.float32([self._sign, self._steps / LENGTH])

    def _obey(self, moment):
        for name in os.listdir(self._orders) if self._orders else []:  # noqa: PTH208
            *when, how = name.split(".")
            if when == ["always", moment] or (when == [moment] and _claim(self._orders / name)):
                misbehave(how)


def _claim(order):
    try:
        order.unlink()
    except FileNotFoundError:
        return False
    return True


def recipe(**kwargs):
    """The arguments with which `mentee train` plays it. Looking for masks would use up a fault in a reset."""
    return ["tests.support.stand_in:Match-v0", "env.masks=false", f"env.kwargs={json.dumps(kwargs, default=str)}"]


def write_demonstrations(path, episodes=20):
    """Perfect play with continuous actions."""
    steps = np.arange(episodes * LENGTH) % LENGTH
    signs = np.random.default_rng(0).choice([-1.0, 1.0], len(steps))
    np.savez(
        path,
        observations=np.float32([signs, steps / LENGTH]).T,
        actions=np.float32(signs / 2)[:, None],
        rewards=np.ones(len(steps), np.float32),
        terminations=steps == LENGTH - 1,
        truncations=np.zeros(len(steps), bool),
    )
    return path


gymnasium.register("Match-v0", Match)
