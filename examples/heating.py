"""Heating a building for a day, and a proportional controller to improve on.

    python heating.py                       # writes controller.json
    mentee train heating:Heating-v0 expert.demos=controller.json

The controller holds the wanted temperature of the moment. An agent can do better, since it also sees the time and the
price: it can warm the walls while power is cheap, and have the rooms warm before people arrive.
"""

import json
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict

STEPS, HOURS_PER_STEP = 288, 1 / 12
HEATER_KW = 30
# Heat capacities in kWh per degree, and conductances in kW per degree.
AIR, WALLS = 3, 15
AIR_TO_WALLS, AIR_TO_OUTSIDE, WALLS_TO_OUTSIDE = 2.5, 0.4, 0.3
# What an hour costs for each degree, squared, that the rooms are too cold.
DISCOMFORT = 1.5

Observation = dict[str, np.ndarray]


class Heating(gymnasium.Env):
    """Each step is five minutes. The reward is minus the cost of the power and of any discomfort."""

    observation_space = Dict(
        air=Box(-50, 80, (1,)),
        walls=Box(-50, 80, (1,)),
        outside=Box(-50, 80, (1,)),
        wanted=Box(0, 30, (1,)),
        price=Box(0, 1, (1,)),
        clock=Box(-1, 1, (2,)),
    )
    action_space = Box(0, 1, (1,))  # the share of the heater's power

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self.steps, self.weather = 0, self.np_random.uniform(2, 6)
        self.air = self.walls = self.np_random.uniform(16, 18)
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        outside, wanted, price = self._conditions()
        power, into_walls = HEATER_KW * float(action[0]), AIR_TO_WALLS * (self.air - self.walls)
        self.air += HOURS_PER_STEP * (power - into_walls - AIR_TO_OUTSIDE * (self.air - outside)) / AIR
        self.walls += HOURS_PER_STEP * (into_walls - WALLS_TO_OUTSIDE * (self.walls - outside)) / WALLS
        self.steps += 1
        cost = HOURS_PER_STEP * (price * power + DISCOMFORT * max(0, wanted - self.air) ** 2)
        return self._observe(), -cost, False, self.steps == STEPS, {}

    def save_state(self) -> dict[str, float]:
        return {"steps": self.steps, "weather": self.weather, "air": self.air, "walls": self.walls}

    def restore_state(self, state: dict[str, float]) -> None:
        self.steps, self.weather = state["steps"], state["weather"]
        self.air, self.walls = state["air"], state["walls"]

    def _conditions(self) -> tuple[float, float, float]:
        """The temperature outside, the one that is wanted inside, and the price of a kWh."""
        hour = self.steps * HOURS_PER_STEP
        outside = self.weather - 4 * np.cos((hour - 3) * np.pi / 12)
        at_peak = 7 <= hour < 10 or 16 <= hour < 20
        return outside, 21 if 7 <= hour < 21 else 16, 0.4 if at_peak else 0.2 if 6 <= hour < 22 else 0.08

    def _observe(self) -> Observation:
        outside, wanted, price = self._conditions()
        angle = 2 * np.pi * self.steps / STEPS
        numbers = {"air": self.air, "walls": self.walls, "outside": outside, "wanted": wanted, "price": price}
        clock = np.float32([np.sin(angle), np.cos(angle)])
        return {name: np.float32([value]) for name, value in numbers.items()} | {"clock": clock}


def controller(observation: Observation) -> np.ndarray:
    return np.clip(0.3 * (observation["wanted"] + 1 - observation["air"]), 0, 1)


def record(env: gymnasium.Env, seed: int) -> dict[str, Any]:
    observation, actions, score = env.reset(seed=seed)[0], [], 0.0
    for _ in range(STEPS):
        actions.append(controller(observation))
        observation, reward, *_ = env.step(actions[-1])
        score += reward
    return {"seed": seed, "score": score, "actions": np.array(actions).tolist()}


gymnasium.register("Heating-v0", Heating)

if __name__ == "__main__":
    games = [record(Heating(), seed) for seed in range(10)]
    Path("controller.json").write_text(json.dumps({"env": {"id": "heating:Heating-v0"}, "games": games}))
    print(f"The controller averages {np.mean([game['score'] for game in games]):.1f}.")
