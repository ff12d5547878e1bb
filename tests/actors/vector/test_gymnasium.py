"""Users' vector environments, in each autoreset mode, from the collector's rollouts to whole runs."""

from collections import Counter
from functools import partial

import gymnasium
import numpy as np
import pytest
import torch

import mentee
from mentee.actors.inference.local import LocalInference, run_policy
from mentee.actors.inference.server import BatchedInference, InferenceServer
from mentee.api.train import configure
from mentee.core.errors import MenteeError
from mentee.core.messages import SampleResult
from mentee.core.spaces import MASK, MEMORY, VECTOR
from tests.support import runs, slow
from tests.support.algorithms import train
from tests.vector_envs import MODES, Blind, Native, pooled, synchronous, three_wide

NATIVE, SYNC, POOLED = (f"tests.vector_envs:{name}" for name in ("Native", "synchronous", "pooled"))
each_mode = pytest.mark.parametrize("mode", MODES)
each_kind = pytest.mark.parametrize("env_id", [NATIVE, SYNC])


def slots(count):
    return dict.fromkeys(range(count), 0)


def collected(made, collector, rollouts):
    total = SampleResult()
    for _ in range(rollouts):
        total.merge(collector.collect(made.weights))
    return total


def transitions(rollouts):
    return [step for rollout in rollouts for stretch in slow.stretches(rollout) for step in stretch]


def is_one_step_on(step):
    return step.reward == 1 and (step.successor - step.state).tolist() == [0, 1]


def episode_numbers(result):
    return [int(step.state[0]) for step in transitions(result.rollouts) if step.state[1] == 0]


@each_mode
@pytest.mark.parametrize("make", [Native, synchronous])
@pytest.mark.slow
def test_a_time_limit_is_not_learnt_as_an_ending(make, mode):
    """Taking the cut after 10 steps for an ending would give a value near 5, not 1 / (1 - 0.9)."""
    kwargs = {"mode": mode, "lengths": [10], "cut": True}
    feed = train("ppo", lambda num_envs: Blind(make(num_envs, **kwargs)), {}, 3200, anneal=True, rate=0.1)
    assert feed.learner.algorithm.values({VECTOR: torch.ones(1, 1, 2)}).item() == pytest.approx(10, abs=0.25)


@each_mode
@each_kind
@pytest.mark.parametrize("cut", [False, True])
def test_replay_never_pairs_a_step_with_another_episode(env_id, mode, cut):
    kwargs = {"mode": mode, "lengths": [2, 5], "cut": cut}
    replay = train("sac", env_id, kwargs, 300, {"replay.capacity": 90}, warm_up=1000).learner.algorithm.replay
    assert replay.steps == 90
    for paths in (replay.windows(200, 1), replay.windows(200, 7), replay.episodes(50, 7)):
        for path in slow.transitions(paths):
            assert all(map(is_one_step_on, path))
            assert not (cut and path[-1].terminated)
    assert {len(path) for path in slow.transitions(replay.episodes(50, 7))} == {2, 5}


@each_mode
@pytest.mark.parametrize("env_id", [NATIVE, SYNC, "tests.vector_envs:asynchronous", "tests.vector_envs:Native-v0"])
def test_no_reset_is_trained_on(env_id, mode):
    feed = train("ppo", env_id, {"mode": mode}, 300, steps=5)
    steps = transitions(feed.rollouts)
    assert (len(steps), feed.loop.progress.steps, feed.loop.progress.episodes) == (300, 300, 100)
    assert all(map(is_one_step_on, steps))
    assert set(feed.loop.progress.recent_scores) == {3}


@each_mode
@pytest.mark.parametrize("length", [1, 7])
def test_uneven_episodes_stay_whole_and_in_order_across_rollouts(stage, mode, length):
    made = stage(
        NATIVE, {"env.kwargs": {"mode": mode, "lengths": [1, 2, 9]}, "algo.steps": length}, "env.frame_stack=3"
    )
    result = collected(made, made.collector(slots(5)), 280 // length)
    stacks = np.concatenate([rollout.frames()[VECTOR][rollout.frame_rows()] for rollout in result.rollouts])
    ended = np.concatenate([rollout.ended for rollout in result.rollouts])
    times = np.concatenate([rollout.episode_steps() for rollout in result.rollouts])
    assert (stacks[..., 0] == stacks[..., :1, 0]).all()
    np.testing.assert_array_equal(stacks[..., 1], np.maximum(times[..., None] + np.arange(-2, 2), 0))
    np.testing.assert_array_equal(times[1:], np.where(ended[:-1], 0, times[:-1] + 1))
    np.testing.assert_array_equal(stacks[1:, :, :-1][~ended[:-1]], stacks[:-1, :, 1:][~ended[:-1]])
    assert len(set(stacks[times == 0, 0, 0])) == (times == 0).sum()
    # Only the steps and episodes that wait for the next rollout are missing.
    assert 0 <= result.steps - ended.size <= 5 * 4
    assert Counter((times[ended] + 1).tolist()) <= Counter(result.scores)
    assert set(result.scores) == {1, 2, 9}


@each_mode
def test_each_step_holds_what_a_recurrent_policy_saw_and_chose(stage, mode):
    settings = {"env.kwargs": {"mode": mode, "member": "CartPole-v1"}, "network.memory": 4, "network.shared": True}
    made = stage(SYNC, settings, "env.frame_stack=2")
    for rollout in collected(made, made.collector(slots(4)), 3).rollouts:
        rows = rollout.frame_rows().reshape(-1, 3)
        states = {name: torch.tensor(frames[rows[:, :-1]]) for name, frames in rollout.frames().items()}
        noise = 1e3 * torch.eye(2)[rollout.actions.ravel()]
        with torch.inference_mode():
            output = run_policy(made.policy, states, noise)
        assert rollout.ended.any()
        np.testing.assert_allclose(output.log_probs, rollout.log_probs.ravel(), atol=1e-5)
        np.testing.assert_allclose(output.values, rollout.values.ravel(), atol=1e-5)
        np.testing.assert_allclose(output.memory, rollout.frames()[MEMORY][rows[:, -1]], atol=1e-5)


@pytest.mark.parametrize("member", ["CartPole-v1", "Pendulum-v1", "Taxi-v4", "tests.envs:Nested-v0"])
def test_without_autoreset_the_rollouts_are_those_of_single_environments(stage, member):
    common = "algo.steps=40", "env.max_steps=15", "network.precision=float32"
    single, vector = (
        stage(member, *common),
        stage(SYNC, {"env.kwargs": {"mode": "Disabled", "member": member}}, *common),
    )
    expected, found = (made.collector({1: 0, 4: 7}).collect(made.weights) for made in (single, vector))
    np.testing.assert_equal(vars(found.rollouts[0]), vars(expected.rollouts[0]))
    assert (found.episodes, found.next_episodes) == (expected.episodes, expected.next_episodes)


@each_mode
@each_kind
def test_no_episode_repeats_across_actors_scaling_and_restarts_and_a_seed_fixes_them(stage, env_id, mode):
    def play(seed):
        made = stage(env_id, {"env.kwargs.mode": mode}, "algo.steps=10", f"seed={seed}")
        first, second = made.collector({0: 0, 1: 0}), made.collector({2: 0, 3: 0})
        result = collected(made, first, 1)
        result.merge(collected(made, second, 1))
        first.assign({0: 0, 1: 0, 4: 0}, LocalInference(made.policy_spec))
        result.merge(collected(made, first, 1))
        result.merge(collected(made, made.collector(result.next_episodes), 1))
        assert all(map(is_one_step_on, transitions(result.rollouts)))
        return episode_numbers(result)

    drawn = play(seed=1)
    assert len(set(drawn)) == len(drawn) == 48
    assert play(seed=1) == drawn
    assert not set(play(seed=2)) & set(drawn)


@each_mode
@pytest.mark.parametrize("member", ["Reporting-v0", "MaskedByMethod-v0"])
def test_masks_metrics_and_success_belong_to_their_own_episodes(stage, mode, member):
    kwargs = {"mode": mode, "member": member, "lengths": [1, 2, 5], "cut": True}
    made = stage(SYNC, {"env.kwargs": kwargs}, "env.metrics=steps")
    result = collected(made, made.collector(slots(1)), 3)
    result.merge(together := collected(made, made.collector({1: 0, 2: 0, 3: 0}), 2))
    assert not result.faults
    alone = result.episodes[: -len(together.episodes)]
    numbers = episode_numbers(result)[: len(alone)]
    assert [episode.success for episode in alone] == [number % 2 == 0 for number in numbers]
    if member == "Reporting-v0":
        assert all(episode.info == {"steps": episode.length} for episode in result.episodes)
        for frames in (rollout.frames() for rollout in result.rollouts):
            np.testing.assert_array_equal(frames[MASK], np.arange(2) == frames[VECTOR][:, 1:] % 2)


@each_mode
def test_a_failure_truncates_every_row_unscored_and_three_in_a_row_end_the_run(stage, mode):
    made = stage(NATIVE, {"env.kwargs": {"mode": mode, "lengths": [2, 3], "fails_at": 8}})
    result = collected(made, made.collector(slots(4)), 2)
    broken = [step for step in transitions(result.rollouts) if not is_one_step_on(step)]
    assert broken
    assert all(step.ended and not step.terminated and step.successor.equal(step.state) for step in broken)
    assert set(result.scores) == {2, 3}
    assert set(result.faults) == {"Rebuilt the vector environment of 4 after OSError: the simulator has gone"}
    made = stage(NATIVE, {"env.kwargs": {"mode": mode, "fails_at": 2}})
    with pytest.raises(MenteeError, match=r"(?s)failed in 3 episodes in a row.*the simulator has gone"):
        made.collector(slots(4)).collect(made.weights)


@pytest.mark.parametrize(
    ("mode", "fault", "message"),
    [
        ("NextStep", [0, [[0, float("nan")]] * 2], "holds NaN"),
        ("NextStep", [0, [[0, 0, 0]] * 2], r"has shape \(3,\)"),
        ("NextStep", [0, 1.0], "without a row for each"),
        ("NextStep", [1, 1.0], "a reward and two flags for each of 2"),
        ("NextStep", [1, [0, float("inf")]], "NaN or infinite"),
        ("NextStep", [2, [True, True]], "declares the autoreset mode NEXT_STEP"),
        ("SameStep", [4, {}], "without info..final_obs"),
        ("Disabled", [4, [{}, {}]], "should be a dict"),
    ],
)
def test_a_broken_contract_is_named(stage, mode, fault, message):
    made = stage(lambda num_envs: Native(num_envs, mode, fault=fault))
    with pytest.raises(MenteeError, match=message) as raised:
        made.collector(slots(2)).collect(made.weights)
    assert "\n" not in str(raised.value)


def test_a_row_that_never_ends_beside_one_that_does_is_reported(stage, monkeypatch):
    monkeypatch.setattr("mentee.actors.splicer._LONGEST_WAIT", 50)
    members = [partial(gymnasium.make, "Countdown-v0", lengths=[length]) for length in (1, 10**6)]
    made = stage(lambda: gymnasium.vector.SyncVectorEnv(members))
    with pytest.raises(MenteeError, match="Give the environment a time limit"):
        collected(made, made.collector(slots(2)), 3)


@each_mode
def test_a_fixed_width_sets_the_defaults_and_can_still_be_shared_out(stage, mode):
    made = stage(three_wide, {"env.kwargs": {"mode": mode, "lengths": [2, 5]}})
    assert (made.config.env.count, made.config.actors.count) == (3, 1)
    for share in (slots(3), {1: 0}):
        result = collected(made, made.collector(share), 2)
        assert len(transitions(result.rollouts)) == 2 * len(share) * made.config.algo.steps
        assert all(map(is_one_step_on, transitions(result.rollouts)))
        assert (set(result.scores), result.faults) == ({2, 5}, [])


def test_batched_inference_serves_all_rows_as_one_group(stage):
    made = stage(NATIVE, "env.kwargs.lengths=[2,5]")
    server = InferenceServer(made.policy_spec, torch.device("cpu"), rows=5)
    server.load(made.policy.state_dict())
    (found,) = (
        made.collector(slots(5), BatchedInference(made.policy_spec, server.address)).collect(made.weights).rollouts
    )
    (expected,) = made.collector(slots(5)).collect(made.weights).rollouts
    server.close()
    torch.testing.assert_close(vars(found), vars(expected), rtol=1e-4, atol=1e-4)


def undeclared(num_envs):
    env = Native(num_envs)
    env.metadata = {}
    return env


@pytest.mark.parametrize(
    ("env", "setting", "message"),
    [
        (NATIVE, "env.wrappers=TimeAwareObservation", "env.wrappers does not apply"),
        (NATIVE, "env.frame_skip=2", "env.frame_skip does not apply"),
        (NATIVE, "env.max_steps=2", "env.max_steps does not apply.*DISABLED"),
        (NATIVE, "expert.starts=0.5", "expert.starts does not apply"),
        (three_wide, "env.count=6", "env.count is 6, but .* always makes 3"),
        (lambda num_envs: Native(4), {}, "made 4 environments, where num_envs is 1"),
        (lambda made=Native(2): made, {}, "returns the same object"),  # noqa: B008
        (lambda num_envs: gymnasium.wrappers.vector.NormalizeReward(synchronous(num_envs)), {}, "keeps statistics"),
        (undeclared, {}, "does not say how it resets"),
    ],
)
def test_what_cannot_work_is_refused_before_the_start(env, setting, message):
    with pytest.raises(MenteeError, match=message):
        configure(env, [setting])


@each_mode
@pytest.mark.parametrize("env_id", [NATIVE, "tests.vector_envs:three_wide"])
def test_a_run_resumes_and_its_policy_plays_in_one_row(env_id, mode):
    run = runs.train(env_id, "ppo", {"env.kwargs": {"mode": mode, "lengths": [2, 30]}, "env.count": 3})
    assert runs.resume(run, batches=4).summary["steps"] >= 4 * runs.BATCH
    scores = mentee.evaluate(run, episodes=12)["scores"]
    assert set(scores) == {2, 30}
    assert mentee.evaluate(run, episodes=5)["scores"] == scores[:5]
    agent = mentee.load(run)
    with agent.make_env() as env:
        observation, _ = env.reset(seed=0)
        seen, over = [observation], False
        while not over:
            observation, _, over, _, _ = env.step(agent.act(observation))
            seen.append(observation)
    assert (np.diff(seen, axis=0) == [0, 1]).all()


def test_ales_vector_environment_gives_whole_stacks_and_final_frames(stage):
    kwargs = {
        "game": "pong",
        "num_threads": 1,
        "max_num_frames_per_episode": 40,
        "noop_max": 0,
        "use_fire_reset": False,
    }
    for mode in ("NextStep", "SameStep"):
        small = "network.convolutions=[[4,8,4]]", "network.hidden=[8]", "algo.steps=25"
        made = stage("ale_py.vector_env:AtariVectorEnv", {"env.kwargs": kwargs | {"autoreset_mode": mode}}, *small)
        result = made.collector(slots(2)).collect(made.weights)
        (rollout,) = result.rollouts
        pairs = rollout.frames()["image"][rollout.frame_rows()]
        assert (rollout.truncated.sum(), [episode.length for episode in result.episodes]) == (4, [10] * 4)
        np.testing.assert_array_equal(pairs[:, :, 1, ..., :-1], pairs[:, :, 0, ..., 1:])


class TestEnvPool:
    @pytest.fixture(autouse=True)
    def envpool(self):
        return pytest.importorskip("envpool")

    def test_no_reset_is_trained_on_and_each_successor_is_one_step_on(self, stage):
        made = stage(POOLED, "env.kwargs.max_episode_steps=20")
        result = collected(made, made.collector(slots(4)), 10)
        steps = transitions(result.rollouts)
        for step in steps:
            position, velocity, angle, _ = step.state.tolist()
            assert step.reward == 1
            assert step.successor[0].item() == pytest.approx(position + 0.02 * velocity, abs=1e-6)
            assert abs(angle) < 0.21
            assert not step.terminated or abs(step.successor[2]) > 0.2
        assert {step.terminated for step in steps if step.ended} == {True, False}
        assert all(episode.score == episode.length <= 20 for episode in result.episodes)

    @pytest.mark.slow
    def test_a_time_limit_is_not_learnt_as_an_ending(self):
        """No pole falls within 3 steps. Taking that limit for an ending would give values of at most 2.71."""

        def one_state(num_envs, seed):
            return Blind(pooled(num_envs, seed, max_episode_steps=3))

        algorithm = train("ppo", one_state, {}, 3200, anneal=True, rate=0.1).learner.algorithm
        assert algorithm.values({VECTOR: torch.ones(1, 1, 4)}).item() == pytest.approx(10, abs=0.25)

    def test_seeds_differ_between_actors_and_fix_training_and_evaluation(self, stage):
        made = stage(POOLED)
        starts = [made.collector(share).envs.observations[VECTOR] for share in ({0: 0}, {0: 0}, {1: 0}, {0: 1})]
        assert (starts[0] == starts[1]).all()
        assert len(np.unique(starts, axis=0)) == 3
        run = runs.train(POOLED, "ppo")
        scores = mentee.evaluate(run, episodes=8)["scores"]
        assert len(set(scores)) > 2
        assert mentee.evaluate(run, "env.count=1", episodes=8)["scores"] == scores

    def test_an_unseeded_or_asynchronous_pool_is_refused(self, envpool):
        with pytest.raises(MenteeError, match="does not pass its seed"):
            configure(lambda num_envs: envpool.make_gymnasium("CartPole-v1", num_envs=num_envs), [])
        with pytest.raises(MenteeError, match="Leave out its batch_size"):
            configure(partial(pooled, batch_size=1), ["env.kwargs.num_envs=2"])
