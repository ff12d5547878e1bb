"""The replay service's two costs: Redis memory for Atari steps, and sampling's share of SAC's update time.

python -m benchmarks.replay [--steps N] [--updates N]
"""

import argparse
import statistics
from collections.abc import Iterator
from contextlib import closing
from time import perf_counter
from typing import Any

import numpy as np
import torch

from mentee.actors.inference.local import LocalInference
from mentee.cluster.env_runner import EnvRunnerSpec
from mentee.config.resolve import Resolved, resolve
from mentee.core.messages import Weights
from mentee.core.nn.policy import Policy
from mentee.core.rollout import Rollout
from mentee.core.system.devices import CPU
from mentee.learner.algorithm import Context
from mentee.learner.algorithms.sac import SAC
from mentee.replay.buffer.buffer import ReplayBuffer
from mentee.replay.store.base import EXPERIENCE, Writer
from mentee.replay.store.chunks import pack
from mentee.replay.store.server import PrivateRedis, find_server

GAMES = ["ALE/Pong-v5", "ALE/MontezumaRevenge-v5", "ALE/MsPacman-v5"]
MILLION = 1_000_000
ROUNDS = 5


def untrained_rollouts(resolved: Resolved, slots: int, steps: int) -> Iterator[Rollout]:
    """What an actor with this many environments collects."""
    config, policy_spec = resolved
    weights = Weights(0, {name: tensor.numpy() for name, tensor in Policy(policy_spec).state_dict().items()})
    with closing(EnvRunnerSpec.of(config, policy_spec).make_collector()) as collector:
        collector.assign(dict.fromkeys(range(slots), 0), LocalInference(policy_spec))
        for _ in range(steps // (slots * config.algo.steps)):
            yield collector.collect(weights).rollouts[0]


def megabytes_per_million_steps(program: str, game: str, steps: int) -> float:
    """With one environment to an actor, whose short chunks compress worst."""
    # The network does not change the frames' size, so a tiny one saves time.
    network = {"convolutions": [(1, 8, 8)], "hidden": []}
    resolved = resolve({"env": {"id": game}, "algo": {"name": "sac"}, "network": network}, {})
    server = PrivateRedis(program)
    try:
        server.store.create(EXPERIENCE, MILLION)
        writer, written = Writer(server.store, EXPERIENCE), 0
        for rollout in untrained_rollouts(resolved, 1, steps):
            writer.write(pack(rollout))
            written += rollout.steps
        return server.store.memory(EXPERIENCE) / written
    finally:
        server.stop()


class TimedSAC(SAC):
    sampling_seconds = 0.0

    def mixed_batch(self, *arguments: Any) -> Any:
        started = perf_counter()
        paths = super().mixed_batch(*arguments)
        self.sampling_seconds += perf_counter() - started
        return paths


def sampling_and_update_seconds(updates: int) -> tuple[float, float]:
    """For one update, on one thread, from a full cache of a million steps. Medians over rounds."""
    # Long rollouts fill the cache sooner. As by default, 16 updates follow each.
    algo = {"name": "sac", "batch": 256, "horizon": 1, "steps": 250, "updates_per_step": 16 / 1000}
    resolved = resolve({"env": {"id": "Pendulum-v1"}, "algo": algo, "network": {"hidden": [256, 256]}}, {})
    (config, policy_spec), rng = resolved, np.random.default_rng(0)
    cache = ReplayBuffer(MILLION, policy_spec.spaces, config.algo, CPU, rng)
    rollout = next(untrained_rollouts(resolved, 8, MILLION))
    while cache.steps < MILLION:
        cache.add(rollout)
    sac = TimedSAC(Context.of(config, policy_spec, CPU, rng, replay=cache))
    sampling, updating = [], []
    for _ in range(ROUNDS):
        sac.sampling_seconds, started = 0, perf_counter()
        sac.updates = 0
        while sac.updates < updates:
            sac.learn([], MILLION)
        updating.append((perf_counter() - started) / sac.updates)
        sampling.append(sac.sampling_seconds / sac.updates)
    return statistics.median(sampling), statistics.median(updating)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20_000, help="played in each game, and scaled to a million")
    parser.add_argument("--updates", type=int, default=200, help=f"in each of {ROUNDS} rounds")
    arguments = parser.parse_args()
    if not (program := find_server()):
        parser.error("redis-server is not on the PATH.")
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.manual_seed(0)
    for game in GAMES:
        megabytes = megabytes_per_million_steps(program, game, arguments.steps)
        print(f"{game}: {megabytes:.0f} MB of Redis for a million steps, from {arguments.steps:,} (target: under 500)")
    sampling, updating = sampling_and_update_seconds(arguments.updates)
    print(
        f"SAC: sampling takes {sampling * 1e3:.2f} ms of an update's {updating * 1e3:.2f} ms, "
        f"or {sampling / updating:.1%} (target: under 10%)"
    )


if __name__ == "__main__":
    main()
