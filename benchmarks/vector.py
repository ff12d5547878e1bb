"""The cost of a step with small networks: `python -m benchmarks.vector`.

First, what acting and the collector add to the step of a single environment. Then PPO on Gymnasium's natively
vectorised CartPole through `mentee train`, against the ceiling that its bare steps and bare network passes allow. The
passes are plain PyTorch on one core, with no sampling, loss or optimiser.
"""

import argparse
import itertools
import time
from collections.abc import Callable
from contextlib import closing

import gymnasium
import numpy as np
import torch
from torch import nn

from benchmarks.rates import timed_run
from mentee.actors.inference.local import LocalInference
from mentee.api.train import configure
from mentee.cluster.env_runner import EnvRunnerSpec
from mentee.core.messages import Weights
from mentee.core.nn.policy import Policy
from mentee.core.settings import Config
from mentee.core.system.devices import keep_freed_memory, usable_cores

SINGLE = ("CartPole-v1", "MountainCar-v0", "Pendulum-v1", "Pendulum-v1 algo.name=sac")
VECTORISED = "gymnasium.envs.classic_control.cartpole:CartPoleVectorEnv"
WIDTHS = (256, 1024)  # with four minibatches in each batch


def cpu_seconds(*works: Callable[[], object], seconds: float = 0.4) -> list[float]:
    """The median CPU time of a call to each. They take turns, so that a busy machine slows them alike."""
    rounds, started = [], time.process_time()
    while time.process_time() - started < seconds:
        clock = [time.process_time()]
        for work in works:
            work()
            clock.append(time.process_time())
        rounds.append(np.diff(clock))
    return np.median(rounds, axis=0).tolist()


def step_costs(arguments: str) -> tuple[Config, float, float]:
    """Microseconds for each step: of the environment alone, with its resets, and of all that collecting adds."""
    recipe, *overrides = arguments.split()
    config, policy_spec, _ = configure(recipe, overrides)
    arrays = {name: tensor.numpy() for name, tensor in Policy(policy_spec).state_dict().items()}
    versions = itertools.count()
    with closing(EnvRunnerSpec.of(config, policy_spec).make_collector()) as collector:
        collector.assign(dict.fromkeys(range(config.env.count), 0), LocalInference(policy_spec))
        (rollout,) = collector.collect(Weights(next(versions), arrays)).rollouts
        actions = [list(policy_spec.spaces.actions.to_env(row)) for row in rollout.actions]
        envs = [gymnasium.make(recipe, disable_env_checker=True) for _ in range(config.env.count)]
        for seed, env in enumerate(envs):
            env.reset(seed=seed)

        def bare() -> None:
            for row in actions:
                for env, action in zip(envs, row, strict=True):
                    _, _, terminated, truncated, _ = env.step(action)
                    if terminated or truncated:
                        env.reset()

        alone, whole = cpu_seconds(bare, lambda: collector.collect(Weights(next(versions), arrays)), seconds=1)
    return config, 1e6 * alone / rollout.steps, 1e6 * (whole - alone) / rollout.steps


def bare_costs(config: Config) -> dict[str, float]:
    """Microseconds for each step of PPO's unavoidable work."""
    count, algo = config.env.count, config.algo.model_dump()
    first, second = config.network.hidden
    policy, value = (
        nn.Sequential(nn.Linear(4, first), nn.Tanh(), nn.Linear(first, second), nn.Tanh(), nn.Linear(second, outputs))
        for outputs in (2, 1)
    )
    env = gymnasium.make_vec("CartPole-v1", count)
    env.reset(seed=0)
    actions = np.random.default_rng(0).integers(2, size=(algo["steps"], count))
    states = torch.randn(actions.size, 4)
    acting, minibatch = states[:count], states[: algo["minibatch"]]
    works = {
        "steps": lambda: [env.step(row) for row in actions],
        "acting": torch.inference_mode()(lambda: [policy(acting) for _ in actions]),
        "values": torch.inference_mode()(lambda: value(states)),
        "updates": lambda: [
            (policy(minibatch).sum() + value(minibatch).sum()).backward()
            for _ in range(algo["epochs"] * len(states) // len(minibatch))
        ],
    }
    seconds = cpu_seconds(*works.values(), seconds=1.5)
    return {name: 1e6 * spent / actions.size for name, spent in zip(works, seconds, strict=True)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=7, help="of training in each run; 0 leaves the runs out")
    parser.add_argument("--widths", type=int, nargs="+", default=WIDTHS, help="values of env.count for those runs")
    options = parser.parse_args()
    torch.set_num_threads(1)
    keep_freed_memory()

    print("| Run | Rollout | Environment, µs a step | Acting and collecting, µs | Ratio |\n|---|---|---|---|---|")
    for arguments in SINGLE:
        config, alone, added = step_costs(arguments)
        shape = f"{config.env.count} × {config.algo.steps}"
        print(f"| `{arguments}` | {shape} | {alone:.1f} | {added:.1f} | {added / alone:.2f} |")

    cores = usable_cores()
    for width in options.widths:
        settings = [f"env.count={width}", f"algo.minibatch={8 * width}"]
        costs = bare_costs(configure(VECTORISED, settings).config)
        ceiling = 1e6 / sum(costs.values())
        parts = ", ".join(f"{name} {cost:.2f}" for name, cost in costs.items())
        print(f"\n`{' '.join(settings)}`: one core's ceiling is {ceiling:,.0f} steps a second. In µs a step: {parts}.")
        if options.seconds:
            print(f"\n| Actors | Steps a second | Of one core's ceiling | Of {cores} cores' |\n|---|---|---|---|")
            for name, actors in (("0", ["actors.count=0"]), ("The default", [])):
                rate = timed_run(" ".join([VECTORISED, *settings, *actors, f"stop.seconds={options.seconds}"])).rate()
                print(f"| {name} | {rate:,.0f} | {rate / ceiling:.0%} | {rate / ceiling / cores:.0%} |", flush=True)


if __name__ == "__main__":
    main()
