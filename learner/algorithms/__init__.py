"""The table of algorithms. A new one is a module and a line here."""

from typing import Any

from mentee.learner.algorithm import Algorithm
from mentee.learner.algorithms.a2c import A2C
from mentee.learner.algorithms.acktr import ACKTR
from mentee.learner.algorithms.bc import Cloning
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
    "pcl": PCL,
    "trust-pcl": TrustPCL,
    "bc": Cloning,
}
