"""IMPALA (Espeholt et al.): actor-critic with V-trace, on actors that run ahead of the learner."""

from mentee.learner.algorithms.a2c import A2CSettings, ActorCritic
from mentee.learner.optimisers import Adam, Optimiser


class IMPALA(ActorCritic[A2CSettings]):
    """A2C's loss, optimised by Adam, with actors that are asynchronous by default."""

    Settings = A2CSettings
    defaults = {
        None: {
            "actors.lag": 2,
            "env.count": 16,
            "algo.steps": 16,
            "algo.rate": 1e-3,
            "algo.max_norm": 40,
            "algo.rewards": "normalised",
        },
        "discrete": {"algo.entropy_weight": 0.001},
        "continuous": {"algo.entropy_weight": 0.0},
        "pixels": {"algo.entropy_weight": 0.01, "algo.rate": 6e-4},
    }

    def make_optimiser(self) -> Optimiser:
        return Adam(self.weights, self.settings.rate, self.settings.max_norm, epsilon=1e-5)
