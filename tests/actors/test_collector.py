import multiprocessing
import os
import signal
import time

import numpy as np
import pytest
import torch

from mentee.actors.evaluation import Evaluator
from mentee.actors.inference.server import BatchedInference, InferenceServer
from mentee.actors.process_pool import ProcessPool
from mentee.core.errors import MenteeError
from mentee.core.spaces import VECTOR

COUNTDOWN = "tests.envs:Countdown-v0"


def episode_numbers(result):
    """The number that Countdown drew for each episode that ended, by slot."""
    (rollout,) = result.rollouts
    drawn = rollout.observations[VECTOR][:-1, :, 0]
    return {slot: drawn[rollout.ended[:, i], i].tolist() for i, slot in enumerate(rollout.slots.tolist())}


@pytest.mark.parametrize("cut", [False, True])
def test_a_reset_is_never_a_step(stage, cut):
    made = stage(COUNTDOWN, "algo.steps=75", {"env.kwargs.cut": cut})
    result = made.collector(dict.fromkeys(range(4), 0)).collect(made.weights)
    (rollout,) = result.rollouts
    assert result.scores == [3] * 100
    assert rollout.steps == 300
    assert (rollout.rewards == 1).all()
    assert (rollout.terminated.sum(), rollout.truncated.sum()) == ((0, 100) if cut else (100, 0))
    states, successors = np.moveaxis(rollout.frames()[VECTOR][rollout.frame_rows()], 2, 0)
    np.testing.assert_array_equal(successors, states + np.array([0, 1]))


def test_no_two_episodes_share_a_seed_across_restarts_and_new_slots(stage):
    def play(seed):
        made, drawn, next_episodes = stage(COUNTDOWN, "algo.steps=30", f"seed={seed}"), [], {}

        def collect(first_episodes):
            result = made.collector(first_episodes).collect(made.weights)
            drawn.extend(number for numbers in episode_numbers(result).values() for number in numbers)
            next_episodes.update(result.next_episodes)

        for actor in range(3):
            collect(dict.fromkeys(range(actor, 12, 3), 0))
        collect({slot: next_episodes[slot] for slot in range(0, 12, 3)})
        collect(dict.fromkeys(range(12, 16), 0))
        return drawn

    drawn = play(seed=1)
    assert len(set(drawn)) == len(drawn) == 200
    assert play(seed=1) == drawn
    assert not set(play(seed=2)) & set(drawn)


def test_a_slot_plays_the_same_on_whichever_actor_holds_it(stage):
    made = stage("CartPole-v1", "algo.steps=60")
    (together,) = made.collector({0: 0, 1: 0, 2: 0}).collect(made.weights).rollouts
    (alone,) = made.collector({2: 0}).collect(made.weights).rollouts
    np.testing.assert_array_equal(alone.actions[:, 0], together.actions[:, 2])
    np.testing.assert_array_equal(alone.observations[VECTOR][:, 0], together.observations[VECTOR][:, 2])


@pytest.mark.parametrize("recipe", ["CartPole-v1", "Pendulum-v1", "tests.envs:Nested-v0", "tests.envs:Lamp-v0"])
def test_batched_inference_gives_the_rollouts_that_local_inference_does(stage, recipe):
    made = stage(recipe, "algo.steps=20", "env.frame_stack=2", "network.precision=float32")
    slots = dict.fromkeys(range(5), 0)
    server = InferenceServer(made.policy_spec, torch.device("cpu"), rows=5)
    server.load(made.policy.state_dict())
    batched = made.collector(slots, BatchedInference(made.policy_spec, server.address))
    local = made.collector(slots)
    for _ in range(2):
        (expected,), (found,) = local.collect(made.weights).rollouts, batched.collect(made.weights).rollouts
        # Matrix products round differently at different batch sizes.
        torch.testing.assert_close(vars(found), vars(expected), rtol=1e-4, atol=1e-4)


def scores_of(made, count):
    return [game.score for game in Evaluator.of(made.policy, made.config).play(range(count))]


@pytest.mark.parametrize("environments", [1, 16])
def test_evaluation_does_not_favour_short_episodes(stage, environments):
    def scores(count):
        made = stage(COUNTDOWN, "env.kwargs.lengths=[10,1000]", f"env.count={environments}")
        return scores_of(made, count)

    # The episodes are fixed by their numbers, so the same ones are played whatever their company.
    lengths = scores(24)
    assert lengths[:2] == scores(2)
    assert set(lengths) == {10, 1000}
    # Two standard errors.
    assert np.mean(lengths) == pytest.approx(505, abs=2 * 495 / 24**0.5)


def test_evaluation_plays_the_same_episodes_in_any_number_of_environments(stage):
    stages = [stage("CartPole-v1", f"env.count={count}") for count in (1, 3, 16)]
    first, *others = (scores_of(made, 20) for made in stages)
    assert len(set(first)) > 5
    assert others == [first, first]


@pytest.mark.parametrize("env_id", ["ALE/Asterix-v5", "VizdoomBasic-v1"])
def test_evaluation_plays_the_same_episodes_on_any_number_of_cores(stage, monkeypatch, env_id):
    small = "network.convolutions=[[4,8,4]]", "network.hidden=[8]", "network.precision=float32"
    made, scores = stage(env_id, "env.count=2", "eval.max_steps=100", *small), []
    for cores in (1, 2):
        monkeypatch.setattr("mentee.actors.process_pool.usable_cores", lambda cores=cores: cores)
        scores.append(scores_of(made, 5))
    assert scores[0] == scores[1]
    assert len(set(scores[0])) > 1


def test_a_fork_that_fails_ends_the_others_with_its_error():
    def refuse():
        raise MenteeError("Lower env.noops.")

    for job, message in ((refuse, "Lower env.noops"), (lambda: os._exit(1), "crashed")):
        with pytest.raises(MenteeError, match=message):
            list(ProcessPool(2).run([job, signal.pause, signal.pause]))
        assert multiprocessing.active_children() == []


def test_forks_give_their_outcomes_in_order_whichever_ends_first():
    jobs = [lambda pause=pause: time.sleep(pause) or pause for pause in (0.2, 0, 0.05, 0.01)]
    assert list(ProcessPool(2).run(jobs)) == [0.2, 0, 0.05, 0.01]


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs Linux")
def test_pinned_jobs_that_fill_the_cores_each_have_one_of_their_own():
    cores = os.sched_getaffinity(0)
    jobs = [lambda: os.sched_getaffinity(0)] * 2 * len(cores)
    given = list(ProcessPool(len(cores), pinned=True).run(jobs))
    assert {len(one) for one in given} == {1}
    assert set().union(*given[: len(cores)]) == cores == os.sched_getaffinity(0)
    assert list(ProcessPool(len(cores) + 1, pinned=True).run(jobs)) == [cores] * len(jobs)
