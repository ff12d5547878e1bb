"""Checks that every algorithm's updates on a GPU, graphed, agree with its updates on a CPU.

Both learners start from the same weights, and get the same rollouts, expert batches and noise. The figure is the
norm of the difference between their weight changes, over the norm of the CPU's change.
"""

import sys
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import numpy as np
import torch

from mentee.actors.inference.local import LocalInference
from mentee.cluster.env_runner import EnvRunnerSpec
from mentee.config.recipes import read_overrides, read_recipe
from mentee.config.resolve import resolve
from mentee.core.messages import Weights
from mentee.core.nn.policy import PolicySpec
from mentee.core.rollout import Rollout
from mentee.core.settings import Config
from mentee.learner.algorithm import Algorithm, Context
from mentee.learner.algorithms import ALGORITHMS
from mentee.replay.buffer.buffer import ReplayBuffer

TOLERANCES = {"float32": 0.02, "bfloat16": 0.5}
BATCHES = 8  # enough to pass the eager calls, capture a graph, and replay it
OFF_POLICY = "algo.warm_up=0 algo.updates_per_step=0.03125 replay.capacity=1000 algo.batch=32"
VARIANTS = {
    "reinforce": "algo.episodes=1",
    "a2c": "",
    "acktr": "algo.cold_updates=1 algo.refresh=2",
    "trpo": "",
    "ppo": "algo.epochs=1",
    "ppo algo.variant=kl": "algo.epochs=1",
    "impala": "",
    "sac": OFF_POLICY,
    "sac algo.variant=original": OFF_POLICY,
    "sac algo.critics=4": f"{OFF_POLICY} algo.layer_norm=true",
    "td3": OFF_POLICY,
    "dqn": OFF_POLICY,
    "pcl": f"{OFF_POLICY} algo.length=4",
    "pcl algo.variant=unified": f"{OFF_POLICY} algo.length=4",
    "trust-pcl": f"{OFF_POLICY} algo.length=4",
    "bc": "algo.updates=1",
}
SMALL_PIXELS = "env.size=[42,42] network.convolutions=[[16,6,3],[16,4,2]] network.hidden=[64]"
TASKS = [
    ("CartPole-v1", "float32", ""),
    ("Pendulum-v1", "float32", ""),
    ("PongNoFrameskip-v4", "float32", SMALL_PIXELS),
    ("PongNoFrameskip-v4", "bfloat16", SMALL_PIXELS),
]
# What stands in for the tasks that TD3 cannot train.
CONTINUOUS = {"CartPole-v1": "MountainCarContinuous-v0", "PongNoFrameskip-v4": "benchmarks.demos.envs:Courier"}
COMMON = "env.count=4 env.max_steps=20 algo.steps=16 expert.demos=given expert.weight=0.5 expert.batch=16"
COMMON += " expert.release=false"


def make_algorithm(config: Config, policy_spec: PolicySpec, device: torch.device) -> Algorithm[Any]:
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    caches = [ReplayBuffer(1000, policy_spec.spaces, config.algo, device, rng) for _ in range(2)]
    return ALGORITHMS[config.algo.name](Context.of(config, policy_spec, device, rng, *caches))


def learn(algorithm: Algorithm[Any], rollout: Rollout) -> None:
    # Any steps will do as the expert's, for comparing devices.
    for cache in (algorithm.context.expert, algorithm.context.replay):
        assert isinstance(cache, ReplayBuffer)
        cache.add(rollout)
    algorithm.reward_normaliser.observe(rollout)
    algorithm.learn([rollout], (algorithm.version + 1) * rollout.steps)
    algorithm.observe_states(rollout)
    algorithm.version += 1


def flat_weights(algorithm: Algorithm[Any]) -> torch.Tensor:
    return torch.cat([weight.detach().cpu().flatten() for weight in algorithm.parameters()])


def disagreement(env_id: str, settings: str, precision: str, device: torch.device) -> float:
    exact, policy_spec, _ = resolve(
        read_recipe(env_id), read_overrides([*settings.split(), "network.precision=float32"])
    )
    # TRPO keeps to float32 unless told otherwise.
    precision = "float32" if exact.algo.name == "trpo" else precision
    tested = exact.model_copy(update={"network": exact.network.model_copy(update={"precision": precision})})
    reference, other = (
        make_algorithm(exact, policy_spec, torch.device("cpu")),
        make_algorithm(tested, policy_spec, device),
    )
    start = flat_weights(reference)
    with closing(EnvRunnerSpec.of(exact, policy_spec).make_collector()) as collector:
        collector.assign(dict.fromkeys(range(exact.env.count), 0), LocalInference(policy_spec))
        for version in range(BATCHES):
            arrays = {name: tensor.numpy() for name, tensor in reference.policy.state_dict().items()}
            (rollout,) = collector.collect(Weights(version, arrays)).rollouts
            learn(reference, rollout)
            learn(other, rollout)
    return float((flat_weights(other) - flat_weights(reference)).norm() / (flat_weights(reference) - start).norm())


def rows(device: torch.device) -> Iterator[tuple[str, list[float]]]:
    for variant, own in VARIANTS.items():
        settings = f"{COMMON} algo.name={variant} {own}"
        tasks = [(CONTINUOUS.get(env, env) if variant == "td3" else env, *rest) for env, *rest in TASKS]
        if variant == "dqn":
            tasks = [("Acrobot-v1" if env == "Pendulum-v1" else env, *rest) for env, *rest in tasks]
        yield variant, [disagreement(env, f"{settings} {extra}", precision, device) for env, precision, extra in tasks]


def main() -> int:
    torch.set_num_threads(1)
    torch.backends.cudnn.allow_tf32 = False
    device = torch.device(sys.argv[1] if len(sys.argv) > 1 else "cuda")
    print("| Algorithm | " + " | ".join(f"{env}, {precision}" for env, precision, _ in TASKS) + " |")
    print("|---" * (len(TASKS) + 1) + "|")
    failed = False
    for variant, figures in rows(device):
        print(f"| {variant} | " + " | ".join(f"{figure:.1e}" for figure in figures) + " |", flush=True)
        failed |= not all(figure <= TOLERANCES[task[1]] for figure, task in zip(figures, TASKS, strict=True))
    print(f"{'Some are outside' if failed else 'All are within'} the tolerances: {TOLERANCES}")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
