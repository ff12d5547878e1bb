"""The recurrent state, from the actor to each kind of batch."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from mentee.actors.envs.factory import describe_env
from mentee.core.batches import FOLLOWS
from mentee.core.messages import Weights
from mentee.core.nn.layers import Memory
from mentee.core.rollout import Rollout
from mentee.core.settings import EnvSettings
from mentee.core.spaces import MEMORY, VECTOR
from mentee.learner.on_policy import FreshBatch
from tests.support.algorithms import build, collector_for, vector_spaces
from tests.support.probes import scramble


def test_it_is_pytorchs_gru_in_values_and_gradients():
    torch.manual_seed(0)
    ours, theirs = Memory(3, 4), nn.GRU(3, 4)
    theirs.load_state_dict(
        {
            f"{kind}_{side}_l0": getattr(layer, kind)
            for side, layer in (("ih", ours.from_input), ("hh", ours.from_state))
            for kind in ("weight", "bias")
        }
    )
    inputs, stored, follows = torch.randn(6, 2, 3, requires_grad=True), torch.randn(6, 2, 4), torch.ones(6, 2).bool()
    follows[[0, 4]] = False
    found = ours(inputs.flatten(0, 1), stored.flatten(0, 1), follows).view(6, 2, 4)
    expected = torch.cat([theirs(inputs[:4], stored[:1])[0], theirs(inputs[4:], stored[4:5])[0]])
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(states.square().sum(), inputs) for states in (found, expected)))


@pytest.mark.parametrize("stack", [1, 3])
def test_the_learner_recomputes_what_the_actor_did(stack):
    env = EnvSettings(
        id="tests.envs:Countdown-v0", count=4, frame_stack=stack, kwargs={"lengths": [3, 11], "cut": True}
    )
    settings, spaces, _ = describe_env(env)
    spaces = spaces.model_copy(update={"memory": 5})
    ppo = scramble(build("ppo", spaces, {"env": settings.model_dump(), "network.normalise": True}))
    collector = collector_for(ppo)
    weights = Weights(0, {name: tensor.numpy() for name, tensor in ppo.policy.state_dict().items()})
    rollout = [collector.collect(weights).rollouts[0] for _ in range(2)][-1]
    before_each_step = rollout.observations[MEMORY][stack - 1 :]
    np.testing.assert_array_equal(~before_each_step[1:].any(-1), rollout.ended)
    batch = FreshBatch([rollout], ppo)
    minibatches = batch.shuffled(16)
    assert sorted(torch.cat(minibatches).tolist()) == list(range(32))
    for steps in minibatches:
        states = batch.states(steps)
        # Only a sequence's first state may matter.
        states[MEMORY][states[FOLLOWS].flatten()] = 99
        distribution, values = ppo.evaluate(states)
        assert_close(distribution.log_prob(batch.actions[steps]), batch.log_probs[steps])
        assert_close(values, torch.tensor(rollout.values).flatten()[steps])
    time, column = np.argwhere(rollout.ended)[0]
    last = {
        name: torch.tensor(table[rollout.frame_rows()[time, column, :-1]])[None]
        for name, table in rollout.frames().items()
    }
    final = rollout.frames()[MEMORY][rollout.frame_rows()[time, column, -1]]
    assert_close(ppo.policy.decide(last, torch.zeros(1, 2)).memory[0], torch.tensor(final))


def test_demonstrations_come_in_sequences_that_restart_with_each_episode():
    spaces = vector_spaces().model_copy(update={"memory": 2})
    cache = build("pcl", spaces).replay
    for game in range(3):
        frames = {VECTOR: np.float32([[game, step, 0] for step in range(6)])}
        cache.add(Rollout.of_episode(frames, 1, np.zeros(5, int), np.zeros(5), np.arange(5) == 4))
    states = cache.examples(80, length=8).states
    games, steps, _ = states[VECTOR].view(8, 10, 3).unbind(-1)
    assert torch.equal(states[FOLLOWS][1:], (games.diff(dim=0) == 0) & (steps.diff(dim=0) == 1))
    assert torch.equal(states[FOLLOWS][1:], steps[1:] > 0)
    assert not states[FOLLOWS][0].any()
    assert not states[MEMORY].any()
