"""The inference server on a GPU acts as an actor's own copy of the policy does on a CPU."""

from contextlib import closing

import pytest
import torch

from mentee.actors.inference.local import LocalInference
from mentee.actors.inference.server import BatchedInference, InferenceServer
from mentee.cluster.env_runner import EnvRunnerSpec
from mentee.config.recipes import read_overrides, read_recipe
from mentee.config.resolve import resolve
from mentee.core.messages import Weights
from mentee.core.nn.policy import Policy

SLOTS = dict.fromkeys(range(5), 0)
LAMP = "tests.envs:Lamp-v0"


def unlike_any_other(policy_spec):
    """The state of a new policy, with its normalisers' means moved off 0."""
    state = Policy(policy_spec).state_dict()
    return state | {name: torch.rand_like(tensor) * 2 for name, tensor in state.items() if name.endswith(".mean")}


@pytest.mark.parametrize(
    ("recipe", "setting", "tolerance"),
    [
        ("Pendulum-v1", "algo.name=sac", 1e-4),
        ("CartPole-v1", "algo.name=dqn", 1e-4),
        ("CartPole-v1", "network.memory=16", 1e-4),
        ("tests.learning.envs:Doors", "algo.name=ppo", 1e-4),
        ("tests.learning.envs:Dials", "algo.name=ppo", 1e-4),
        ("tests.envs:Nested-v0", "network.precision=float32", 1e-4),
        (LAMP, "network.precision=float32", 1e-4),
        # Two devices round to bfloat16's 8 bits in different places.
        (LAMP, "network.precision=bfloat16", 0.1),
    ],
)
def test_the_server_gives_the_rollouts_that_the_cpu_does(gpu, replays, recipe, setting, tolerance):
    overrides = read_overrides(["algo.steps=20", "env.frame_stack=2", setting])
    config, policy_spec, _ = resolve(read_recipe(recipe), overrides)
    spec = EnvRunnerSpec.of(config, policy_spec)
    server = InferenceServer(policy_spec, gpu, len(SLOTS))
    with closing(server), closing(spec.make_collector()) as batched, closing(spec.make_collector()) as local:
        batched.assign(SLOTS, BatchedInference(policy_spec, server.address))
        local.assign(SLOTS, LocalInference(policy_spec))
        for version in range(2):
            state = unlike_any_other(policy_spec)
            server.load({name: tensor.to(gpu) for name, tensor in state.items()})
            (found,) = batched.collect(Weights(version, {})).rollouts
            (expected,) = local.collect(Weights(version, {name: state[name].numpy() for name in state})).rollouts
            torch.testing.assert_close(vars(found), vars(expected), rtol=tolerance, atol=tolerance)
    assert len(replays) >= 2 * config.algo.steps
