"""The gradient that DQN really takes against the papers' formulas, and how it explores."""

import copy

import gymnasium
import numpy as np
import pytest
import torch

import mentee
from mentee.core.nn.distributions import RULED_OUT, EpsilonGreedy
from mentee.core.spaces import VECTOR
from mentee.run.folder import RunFolder
from tests.support import slow
from tests.support.algorithms import GAMMA, build, random_rollout, vector_spaces
from tests.support.probes import assert_gradients, intercept_gradients, scramble, watch
from tests.support.slow import assert_followed, discounted, mean

SPACES = vector_spaces()


def q(network, state):
    """The value of each action, from the layers themselves."""
    return network.head(network.encoder.dense(state.flatten()))


@pytest.mark.parametrize("with_demos", [False, True], ids=["dqn", "dqfd"])
def test_its_gradients_and_priorities(with_demos):
    dqn = scramble(build("dqn", SPACES, expert=random_rollout(SPACES, seed=9) if with_demos else None, priority=0.6))
    dqn.replay.add(random_rollout(SPACES, length=20))
    found = intercept_gradients(dqn)
    for _ in range(10):  # so that the priorities differ
        dqn.update()
    own, drawn, examples = watch(dqn.replay, "windows_at"), watch(dqn._sampler, "sample"), watch(dqn, "draw_examples")
    experts = watch(dqn.context.expert, "windows") if with_demos else []
    target = copy.deepcopy(dqn.target)
    dqn.update()

    ((steps, weights),) = drawn
    paths = [path for batch in (*own, *experts) for path in slow.transitions(batch)]
    assert (len(paths), len(steps)) == (12, 9 if with_demos else 12)
    errors, disagreements = [], 0
    for path in paths:
        first, last = path[0], path[-1]
        best = q(dqn.policy, last.successor).argmax()
        disagreements += best != q(target, last.successor).argmax()
        following = 0 if last.terminated else q(target, last.successor)[best].item()
        y = discounted([*(step.reward for step in path), following], GAMMA)
        errors.append(y - q(dqn.policy, first.state)[first.action])
    assert disagreements and weights.min() < 1 and min(map(abs, errors)) < 1 < max(map(abs, errors))
    huber = [0.5 * error**2 if abs(error) <= 1 else abs(error) - 0.5 for error in errors]
    loss = mean([weight * term for weight, term in zip([*weights.tolist(), 1, 1, 1], huber, strict=False)])
    if with_demos:
        margins = []
        for state, taught in zip(examples[0].states[VECTOR], examples[0].actions, strict=True):
            values = q(dqn.policy, state)
            margins.append(max(values[action] + 0.8 * (action != taught) for action in range(3)) - values[taught])
        loss = loss + 0.3 * mean(margins)
    assert_gradients(found, loss, dqn.policy.parameters())
    assert_followed(dqn.target, target, dqn.policy)
    priorities = [(abs(error.item()) + 1e-3) ** 0.6 for error in errors[: len(steps)]]
    np.testing.assert_allclose(dqn._sampler._tree.leaves[steps], priorities, rtol=1e-4)


@pytest.mark.parametrize(("steps", "epsilon"), [(0, 0.5), (50, 0.35), (100, 0.2), (10**6, 0.2)])
def test_epsilon_falls_and_travels_with_the_weights(steps, epsilon):
    dqn = build("dqn", SPACES, warm_up=10**7)
    dqn.learn([], steps)
    assert dqn.policy.state_dict()["epsilon"] == pytest.approx(epsilon)


@pytest.mark.parametrize("epsilon", [0, 0.3, 1])
def test_it_takes_the_best_action_or_with_chance_epsilon_any_allowed_one(epsilon):
    values = torch.tensor([1.0, RULED_OUT, 5.0, -2.0]).expand(40_000, 4)
    distribution = EpsilonGreedy(values, torch.tensor(float(epsilon)))
    actions, log_probs = distribution.sample(torch.tensor(np.random.default_rng(0).gumbel(size=values.shape)))
    expected = np.array([1, 0, 1, 1]) * epsilon / 3 + np.array([0, 0, 1 - epsilon, 0])
    np.testing.assert_allclose(np.bincount(actions, minlength=4) / len(actions), expected, atol=0.01)
    np.testing.assert_allclose(log_probs.exp(), expected[actions], atol=1e-3)
    assert (distribution.sample(torch.zeros(4))[0] == 2).all()


def test_label_smoothing_is_neither_chosen_nor_accepted():
    lake = gymnasium.make("FrozenLake-v1", is_slippery=False)
    actions = [1, 1, 2, 1, 2, 2]
    observations = [lake.reset(seed=0)[0], *(lake.step(action)[0] for action in actions[:-1])]
    np.savez("lake.npz", observations=observations, actions=actions, rewards=[0] * 5 + [1], dones=[0] * 5 + [1])
    settings = "algo.name=dqn", "expert.demos=lake.npz", "expert.cloning=1", "actors.count=0", "stop.steps=1"
    mentee.train("FrozenLake-v1", *settings, run_dir="run", quiet=True)
    assert RunFolder("run").read_config()["expert"]["smoothing"] == 0
    with pytest.raises(mentee.MenteeError, match="no probabilities to smooth"):
        mentee.train("FrozenLake-v1", *settings, "expert.smoothing=0.1")
