"""The suite's environments that have no Gymnasium id."""

from typing import Any

import gymnasium
import numpy as np


class MetaWorld(gymnasium.Wrapper):
    """A Meta-World v3 task with its goal visible and new positions at each reset.

    The first success pays 1 and ends the episode, and nothing else pays. An episode has at most 200 steps.
    """

    def __init__(self, task: str) -> None:
        from metaworld.env_dict import ALL_V3_ENVIRONMENTS

        env = ALL_V3_ENVIRONMENTS[f"{task}-v3"]()
        env._partially_observable = env._freeze_rand_vec = False
        env._set_task_called = env.seeded_rand_vec = True
        # It was cached while the goal was hidden, and would clip the goal to 0.
        del env.sawyer_observation_space
        super().__init__(env)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:  # which the task's own `reset` ignores
            self.env.np_random = np.random.default_rng(seed)
        return self.env.reset()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, _, _, _, info = self.env.step(action)
        success = bool(info["success"])
        return observation, float(success), success, self.env.curr_path_length >= 200, {"success": success}


def meta_world(task: str) -> gymnasium.Env:
    return MetaWorld(task)


class Courier(gymnasium.Env):
    """From 40×40 pixels: steer a red square to a green parcel, and carry that to the blue depot. Only that pays."""

    SIDE, REACH, SPEED, STEPS = 40, 2.5, 1.5, 80
    observation_space = gymnasium.spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8)
    action_space = gymnasium.spaces.Box(-1, 1, (2,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        lows, highs = [(4, 4), (26, 4), (4, 28)], [(12, 16), (36, 16), (20, 36)]
        self.courier, self.parcel, self.depot = self.np_random.uniform(lows, highs)
        self.carrying, self.steps = False, 0
        return self._draw(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.courier = (self.courier + self.SPEED * action).clip(2, self.SIDE - 3)
        self.carrying |= np.linalg.norm(self.courier - self.parcel) < self.REACH
        if self.carrying:
            self.parcel = self.courier
        self.steps += 1
        success = bool(np.linalg.norm(self.parcel - self.depot) < self.REACH)
        return self._draw(), float(success), success, self.steps == self.STEPS, {"success": success}

    def _draw(self) -> np.ndarray:
        image = np.zeros(self.observation_space.shape, np.uint8)
        for channel, place in enumerate((self.courier, self.parcel, self.depot)):
            row, column = place.round().astype(int)
            image[row - 2 : row + 3, column - 2 : column + 3, channel] = 255
        return image
