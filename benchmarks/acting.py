"""One call of `act`, beside Stable-Baselines3's `predict` on a network of the same size: `python -m benchmarks.acting`.

Each runs in its own environment, on one thread, and they take turns.
"""

import statistics
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

ROUNDS = 3
SPACES = {
    "4 numbers, 2 actions": (Box(-1, 1, (4,)), Discrete(2)),
    "376 numbers, 17 continuous actions": (Box(-1, 1, (376,)), Box(-1, 1, (17,))),
    "A Dict, MultiDiscrete actions": (Dict(a=Box(-1, 1, (8,)), b=Discrete(5)), MultiDiscrete([3, 4, 5])),
    "An 84×84×3 image": (Box(0, 255, (84, 84, 3), np.uint8), Discrete(6)),
}


class Noise(gymnasium.Env):
    def __init__(self, name: str) -> None:
        self.observation_space, self.action_space = SPACES[name]

    def reset(self, **_: Any) -> tuple[Any, dict[str, Any]]:
        return self.observation_space.sample(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        return self.observation_space.sample(), 0, False, False, {}


def mentees_act(name: str) -> Callable[[Any], Any]:
    import mentee

    with tempfile.TemporaryDirectory() as folder:
        brief = "actors.count=0", "algo.steps=2", "stop.steps=1"
        return mentee.load(mentee.train(lambda: Noise(name), *brief, run_dir=f"{folder}/run", quiet=True)).act


def sb3s_predict(name: str) -> Callable[[Any], Any]:
    from stable_baselines3 import PPO

    policy = "CnnPolicy" if "image" in name else "MultiInputPolicy" if "Dict" in name else "MlpPolicy"
    return PPO(policy, Noise(name), n_steps=64, device="cpu").predict


def print_microseconds(contestant: str) -> None:
    torch.set_num_threads(1)
    for name, (space, _) in SPACES.items():
        act, observation = {"mentee": mentees_act, "sb3": sb3s_predict}[contestant](name), space.sample()
        print(1e6 / 200 * statistics.median(timeit.repeat(lambda: act(observation), number=200, repeat=5)))  # noqa: B023


def main() -> None:
    from benchmarks.comparison.contestants import Peer

    (peer := Peer("sb3", "Stable-Baselines3")).install()
    pythons = {"mentee": sys.executable, "sb3": peer.python}
    rounds = [
        [subprocess.check_output([python, "-m", "benchmarks.acting", who]).split() for who, python in pythons.items()]
        for _ in range(ROUNDS)
    ]
    print("| Spaces | `act`, µs | `predict`, µs | Ratio |\n|---|---|---|---|")
    for name, ours, theirs in zip(SPACES, *np.median(np.array(rounds, float), axis=0), strict=True):
        print(f"| {name} | {ours:.0f} | {theirs:.0f} | {theirs / ours:.1f}× |")


if __name__ == "__main__":
    print_microseconds(sys.argv[1]) if sys.argv[1:] else main()
