"""The algorithms by name. A new built-in one is a module in this folder, and a line in `ALGORITHMS`."""

from typing import Any

from mentee.core import user_code
from mentee.core.errors import MenteeError, nearest
from mentee.learner.algorithm import Algorithm
from mentee.learner.algorithms.a2c import A2C
from mentee.learner.algorithms.acktr import ACKTR
from mentee.learner.algorithms.bc import BC
from mentee.learner.algorithms.dqn import DQN
from mentee.learner.algorithms.impala import IMPALA
from mentee.learner.algorithms.pcl import PCL
from mentee.learner.algorithms.ppo import PPO
from mentee.learner.algorithms.reinforce import Reinforce
from mentee.learner.algorithms.sac import SAC
from mentee.learner.algorithms.td3 import TD3
from mentee.learner.algorithms.trpo import TRPO
from mentee.learner.algorithms.trust_pcl import TrustPCL

ALGORITHMS: dict[str, type[Algorithm[Any]]] = {
    "reinforce": Reinforce,
    "a2c": A2C,
    "acktr": ACKTR,
    "trpo": TRPO,
    "ppo": PPO,
    "impala": IMPALA,
    "sac": SAC,
    "td3": TD3,
    "dqn": DQN,
    "pcl": PCL,
    "trust-pcl": TrustPCL,
    "bc": BC,
}


def find_algorithm(name: str) -> type[Algorithm[Any]]:
    """Return the class that `algo.name` stands for: one of `ALGORITHMS`, or the user's `module:Class`."""
    if name in ALGORITHMS:
        return ALGORITHMS[name]
    if not user_code.is_code(name):
        raise MenteeError(
            f"algo.name: there is no {name}.{nearest(name, ALGORITHMS)} The algorithms are {', '.join(ALGORITHMS)}. "
            "For your own, write module:Class."
        )
    algorithm = user_code.find(name, "algo.name", Algorithm)
    if not isinstance(algorithm, type) or not issubclass(algorithm, Algorithm):
        raise MenteeError(f"algo.name: {name} is not a subclass of Algorithm.")
    return algorithm
