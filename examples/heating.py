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

STEPS = 288
HOURS_PER_STEP = 1 / 12
HEATER_KW = 30
# Heat capacities, in kWh per degree.
AIR = 3
WALLS = 15
# Conductances, in kW per degree.
AIR_TO_WALLS = 2.5
AIR_TO_OUTSIDE = 0.4
WALLS_TO_OUTSIDE = 0.3
# What an hour costs for each degree, squared, that the rooms are too cold.
DISCOMFORT = 1.5

Observation = dict[str, np.ndarray]


class Heating(gymnasium.Env):
    """A building to heat, in steps of five minutes. The reward is minus the cost of the power and of any discomfort."""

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
        self.steps = 0
        self.weather = self.np_random.uniform(2, 6)  # the day's mean temperature outside
        self.air = self.walls = self.np_random.uniform(16, 18)
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        outside, wanted, price = self._conditions()
        power = HEATER_KW * float(action[0])
        into_walls = AIR_TO_WALLS * (self.air - self.walls)
        self.air += HOURS_PER_STEP * (power - into_walls - AIR_TO_OUTSIDE * (self.air - outside)) / AIR
        self.walls += HOURS_PER_STEP * (into_walls - WALLS_TO_OUTSIDE * (self.walls - outside)) / WALLS
        self.steps += 1
        cost = HOURS_PER_STEP * (price * power + DISCOMFORT * max(0, wanted - self.air) ** 2)
        truncated = self.steps == STEPS
        return self._observe(), -cost, False, truncated, {}

    def save_state(self) -> dict[str, float]:
        return {"steps": self.steps, "weather": self.weather, "air": self.air, "walls": self.walls}

    def restore_state(self, state: dict[str, float]) -> None:
        self.steps = state["steps"]
        self.weather = state["weather"]
        self.air = state["air"]
        self.walls = state["walls"]

    def _conditions(self) -> tuple[float, float, float]:
        """Return the temperature outside, the one that is wanted inside, and the price of a kWh."""
        hour = self.steps * HOURS_PER_STEP
        outside = self.weather - 4 * np.cos((hour - 3) * np.pi / 12)
        wanted = 21 if 7 <= hour < 21 else 16
        if 7 <= hour < 10 or 16 <= hour < 20:
            price = 0.4
        elif 6 <= hour < 22:
            price = 0.2
        else:
            price = 0.08
        return outside, wanted, price

    def _observe(self) -> Observation:
        outside, wanted, price = self._conditions()
        angle = 2 * np.pi * self.steps / STEPS
        numbers = {"air": self.air, "walls": self.walls, "outside": outside, "wanted": wanted, "price": price}
        clock = np.float32([np.sin(angle), np.cos(angle)])
        return {name: np.float32([value]) for name, value in numbers.items()} | {"clock": clock}


def controller(observation: Observation) -> np.ndarray:
    """Heat in proportion to how far the air is below a degree more than is wanted."""
    return np.clip(0.3 * (observation["wanted"] + 1 - observation["air"]), 0, 1)


def record(env: gymnasium.Env, seed: int) -> dict[str, Any]:
    """Play one episode with the controller, and return it as an entry of an action log."""
    observation, _ = env.reset(seed=seed)
    actions = []
    score = 0.0
    for _ in range(STEPS):
        actions.append(controller(observation))
        observation, reward, *_ = env.step(actions[-1])
        score += reward
    return {"seed": seed, "score": score, "actions": np.array(actions).tolist()}


gymnasium.register("Heating-v0", Heating)

if __name__ == "__main__":
    episodes = [record(Heating(), seed) for seed in range(10)]
    Path("controller.json").write_text(json.dumps({"env": {"id": "heating:Heating-v0"}, "games": episodes}))
    print(f"The controller averages {np.mean([episode['score'] for episode in episodes]):.1f}.")
