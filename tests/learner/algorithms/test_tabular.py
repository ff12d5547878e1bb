"""Off-policy algorithms reach the soft optimum of a three-state chain from uniformly random data.

Left leads to max(s - 1, 0) and right to s + 1. Right from 2 terminates, with the only reward. One-hot states and no
hidden layer make each network a table.
"""

from dataclasses import replace

import numpy as np
import pytest
import torch

from mentee.core.rollout import Rollout
from mentee.core.spaces import VECTOR
from mentee.learner.algorithms.sac import SAC
from tests.support.algorithms import GAMMA, build, vector_spaces

TEMPERATURE, UPDATES = 0.1, 900
HORIZONS = sorted({table["algo.horizon"] for table in SAC.defaults.values() if "algo.horizon" in table})


def optimum():
    values = np.zeros(3)
    for _ in range(300):
        left, right = GAMMA * values[[0, 0, 1]], np.append(GAMMA * values[1:], 1)
        values = TEMPERATURE * np.logaddexp(left / TEMPERATURE, right / TEMPERATURE)
    return values, np.exp((right - values) / TEMPERATURE)


def random_game(rng):
    """Cut after 8 steps, so that time limits are tested too."""
    states, actions = [rng.integers(3)], []
    while states[-1] < 3 and len(actions) < 8:
        actions.append(rng.integers(2))
        states.append(states[-1] + 1 if actions[-1] else max(states[-1] - 1, 0))
    won = np.array(states[1:]) == 3
    game = Rollout.of_episode({VECTOR: np.eye(4, 3, dtype="f")[states]}, 1, np.array(actions), won, won)
    return replace(game, log_probs=game.log_probs + np.log(0.5))


def test_the_optimum():
    np.testing.assert_allclose(optimum(), [[0.90613, 0.94930, 1.02095], [0.59592, 0.73757, 0.81097]], atol=1e-5)


@pytest.mark.parametrize(
    ("variant", "algo"),
    [
        ("pcl", {"window": 3}),
        ("pcl:unified", {"window": 2}),
        ("trust-pcl", {"window": 3, "lag_rate": 0.3, "max_kl": 0.05}),
        *(("sac:fixed", {"target_rate": 0.3, "horizon": horizon}) for horizon in HORIZONS),
        *(("sac:original", {"target_rate": 0.3, "horizon": horizon}) for horizon in HORIZONS),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_it_is_reached_from_random_data(variant, algo):
    algo |= {"temperature": TEMPERATURE, "batch": 64, "rate": 0.03}
    algorithm = build(variant, vector_spaces(actions=2), {"network.hidden": []}, **algo)
    rng, batches = np.random.default_rng(0), UPDATES // 3
    for _ in range(100):
        algorithm.replay.add(random_game(rng))
    for batch in range(batches):
        algorithm.scale_rates(1 - batch / batches)
        algorithm.learn([], 24 * (batch + 1))

    states = {VECTOR: torch.eye(3)[:, None]}
    with torch.no_grad():
        chances = algorithm.policy(states)[0].log_probs.exp()
        if variant.startswith("sac"):
            values = TEMPERATURE * (algorithm.critics(states).amin(0) / TEMPERATURE).logsumexp(-1)
        else:
            values = algorithm.values(states)
    np.testing.assert_allclose([values, chances[:, 1]], optimum(), atol=0.002)
