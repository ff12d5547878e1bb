"""Local inference replays a tape of the policy, which must give what the policy itself does."""

import numpy as np
import pytest
import torch

from mentee.actors.inference.local import LocalInference, run_policy
from mentee.core.messages import Weights


@pytest.mark.parametrize(
    "settings",
    [
        "CartPole-v1",
        "CartPole-v1 algo.name=dqn",
        "CartPole-v1 network.memory=8 network.shared=true env.frame_stack=3",
        "CartPole-v1 network.fitted=true network.differences=[[0,2]] expert.demos=unread.npz algo.name=ppo",
        "Pendulum-v1",
        "Pendulum-v1 algo.name=sac",
        "Pendulum-v1 algo.name=td3 network.normalise=false",
        "Taxi-v4",
        "tests.envs:Dials",
        "tests.envs:Lamp-v0 network.precision=float32",
    ],
)
def test_every_step_equals_the_policy_bit_for_bit_as_inputs_and_weights_change(stage, settings):
    made, rng = stage(*settings.split()), np.random.default_rng(0)
    inference = LocalInference(made.policy_spec)
    (client,) = inference.clients(5)
    for version in range(3):
        for array in made.weights.arrays.values():  # the memory of `made.policy`
            array[...] = rng.uniform(-0.3, 0.3, array.shape) if array.ndim else 0.5
        inference.load(Weights(version, made.weights.arrays))
        for _ in range(2):
            for stacks in client.states.values():
                stacks[:] = rng.random(stacks.shape) < 0.7 if stacks.dtype == bool else 3 * rng.random(stacks.shape)
            noise = made.policy_spec.spaces.actions.noise(rng, 5)
            inputs = {name: torch.tensor(stacks) for name, stacks in client.states.items()}
            with torch.inference_mode():
                client.submit(noise)
                np.testing.assert_equal(client.result(), run_policy(made.policy, inputs, torch.tensor(noise)))
