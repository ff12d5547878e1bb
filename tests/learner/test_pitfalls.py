"""Faults that give wrong results and no error, for every algorithm that they can touch."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from mentee.core.errors import MenteeError
from mentee.core.messages import SampleResult
from mentee.core.spaces import VECTOR
from mentee.run.checkpoint import CheckpointFolder, Manifest
from tests.support import slow
from tests.support.algorithms import VARIANTS, Feed, build, random_rollout, train, vector_spaces

_QUICK_SAC = {"entropy_in_target": False, "target_rate": 0.5, "updates_per_step": 0.125, "rate": 0.05}
_QUICK_PCL = {"temperature": 1e-6, "rate": 0.1, "updates_per_step": 1 / 16, "value_ratio": 1}
_QUICK = {
    "a2c": {"rate": 0.03},
    "impala": {"rate": 0.1},
    "acktr": {"kl_clip": 1, "rate": 1},
    "trpo": {"rate": 0.1, "iterations": 1},
    "ppo": {"rate": 0.1},
    "ppo:kl": {"rate": 0.1},
    "sac": _QUICK_SAC,
    "sac:fixed": _QUICK_SAC | {"horizon": 3},
    "sac:original": _QUICK_SAC,
    "td3": {"target_rate": 0.5, "rate": 0.05},
    "dqn": {"target_rate": 0.5, "rate": 0.05, "updates_per_step": 0.125},
    "pcl": _QUICK_PCL,
    "pcl:unified": _QUICK_PCL,
    "trust-pcl": _QUICK_PCL | {"lag_rate": 0.5},
}


@pytest.mark.parametrize("variant", [variant for variant in VARIANTS if variant not in ("reinforce", "bc")])
@pytest.mark.slow
def test_a_time_limit_is_not_learnt_as_an_ending(variant):
    """Taking the cut after 10 steps for an ending would give a value near 5, not 1 / (1 - 0.9)."""
    kwargs = {"continuous": variant == "td3"}
    algorithm = train(variant, "OneState", kwargs, 3200, anneal=True, **_QUICK[variant]).learner.algorithm
    state = {VECTOR: torch.ones(1, 1, 1)}
    if variant == "td3":
        values = algorithm.critics(state, algorithm.policy(state)[0].mean.clamp(-1, 1))
    elif variant == "dqn":
        values = algorithm.policy(state)[0].action_values
    else:
        values = algorithm.critics(state) if variant.startswith("sac") else algorithm.values(state)
    assert_close(values, torch.full_like(values, 10), atol=0.25, rtol=0)


@pytest.mark.parametrize("cut", [False, True])
def test_replay_never_pairs_a_step_with_another_episode(cut):
    feed = train("sac", "Countdown", {"lengths": [5], "cut": cut}, 300, {"replay.capacity": 90}, warm_up=1000)
    replay = feed.learner.algorithm.replay
    assert replay.steps == 90
    for paths in (replay.windows(200, 1), replay.windows(200, 7), replay.episodes(50, 7)):
        for path in slow.transitions(paths):
            assert all((step.successor - step.state).tolist() == [0, 1] for step in path)
            assert path[-1].terminated == (path[-1].successor[1] == 5 and not cut)


@pytest.mark.parametrize("name", ["ppo", "sac"])
def test_no_reset_is_trained_on(name):
    feed = train(name, "Countdown", {"lengths": [3]}, 300, steps=5)
    steps = [step for rollout in feed.rollouts for stretch in slow.stretches(rollout) for step in stretch]
    assert (len(steps), feed.loop.progress.episodes) == (300, 100)
    assert all(step.reward == 1 and (step.successor - step.state).tolist() == [0, 1] for step in steps)


def feed_of(variant, spaces, batches, alter=lambda rollout: rollout, seed=0, sections=None, **algo):
    def play(weights):
        return SampleResult([alter(random_rollout(spaces, weights.version, version=weights.version))], steps=24)

    sections = {"stop.steps": 24 * batches} | (sections or {})
    return Feed(build(variant, spaces, sections, expert=random_rollout(spaces, 99), seed=seed, **algo), play)


@pytest.mark.parametrize(
    ("variant", "continuous"),
    [pair for pair in product(VARIANTS, (False, True)) if pair not in {("td3", False), ("dqn", True)}],
)
def test_a_restored_algorithm_takes_the_same_next_step(tmp_path, variant, continuous):
    """Equal states could both lack something. An equal next update shows that they lack nothing."""
    spaces, folder = vector_spaces(continuous), CheckpointFolder(tmp_path)
    options = {"sections": {"network.normalise": True}, "rewards": "normalised", "anneal": True}
    options |= {"policy_every": 2} if variant.startswith("sac") else {}
    saved, loaded = (feed_of(variant, spaces, 6, seed=seed, **options) for seed in (0, 1))
    original, restored = saved.learner.algorithm, loaded.learner.algorithm
    for _ in range(5):
        saved.loop._train_on_one_batch()
    policy_spec = original.policy.spec
    folder.save(Manifest(policy_spec=policy_spec, progress=saved.loop.progress), saved.learner.state(), [], capacity=1)
    manifest, state = folder.load()
    restored.load_state_dict({name: torch.tensor(array) for name, array in state.items()})
    loaded.loop.progress = manifest.progress
    assert_close(restored.state_dict(), original.state_dict(), rtol=0, atol=0)

    restored.rng.bit_generator.state = original.rng.bit_generator.state
    for rollout in saved.rollouts if restored.off_policy else []:
        restored.replay.add(rollout)
    after = saved.run().learner.state()
    np.testing.assert_equal(loaded.run().learner.state(), after)
    assert not np.array_equal(after["policy.head.weight"], state["policy.head.weight"])


def awkward_features(rollout, constant=10):
    def awkward(arrays):
        first = arrays[VECTOR][..., 0]
        return {VECTOR: np.stack([first, first, np.full_like(first, constant)], axis=-1)}

    return replace(
        rollout, observations=awkward(rollout.observations), final_observations=awkward(rollout.final_observations)
    )


@pytest.mark.parametrize("normalise", [False, True])
@pytest.mark.parametrize(
    ("alter", "reward"), [(awkward_features, 1), (lambda rollout: rollout, 1e8)], ids=["awkward features", "1e8 reward"]
)
def test_acktr_learns_from_ill_conditioned_data(alter, reward, normalise):
    def paying_for_action_2(rollout):
        return replace(alter(rollout), rewards=np.where(rollout.actions == 2, reward, -reward).astype("f"))

    sections = {"network.normalise": normalise, "network.activation": "relu", "expert.weight": 0}
    feed = feed_of("acktr", vector_spaces(), 60, paying_for_action_2, sections=sections, gamma=0).run()
    policy = feed.learner.algorithm.policy
    states = policy.normalise({VECTOR: torch.tensor(feed.rollouts[0].observations[VECTOR][0, :, None])})
    assert policy(states)[0].log_probs[:, 2].exp().mean() > 0.6


def test_acktr_stays_finite_on_inputs_that_saturate_the_first_policy():
    """Such a policy has no Fisher, and no on-policy gradient to learn from."""
    sections = {"network.normalise": False, "network.activation": "relu", "expert.weight": 0}
    feed = feed_of("acktr", vector_spaces(), 60, lambda rollout: awkward_features(rollout, 1000), sections=sections)
    assert all(np.isfinite(array).all() for array in feed.run().learner.state().values())
    assert all(np.isfinite(array).all() for array in feed.learner.state().values())


@pytest.mark.parametrize("name", ["acktr", "pcl"])
def test_a_nan_reward_is_named_before_it_is_learnt_from(monkeypatch, name):
    monkeypatch.setattr("tests.envs.Countdown._reward", lambda self, action: np.nan)
    with pytest.raises(MenteeError, match="Countdown-v0 returned a reward that is NaN"):
        train(name, "Countdown", {}, 100)


@pytest.mark.parametrize("variant", [variant for variant in VARIANTS if variant != "bc"])
def test_a_nan_is_named_and_neither_sent_nor_saved(variant):
    def poison(rollout):
        if rollout.versions[0] == 4:
            rollout.observations[VECTOR][:] = np.nan
        return rollout

    feed = feed_of(variant, vector_spaces(continuous=variant != "dqn"), 12, poison)
    with pytest.raises(MenteeError, match=r"diverged at step \d+: \S+ became NaN"):
        feed.run().learner.state()
    assert all(np.isfinite(array).all() for weights in feed.sent for array in weights.arrays.values())
    with pytest.raises(MenteeError, match="NaN"):
        feed.learner.state()
