"""What a run with demonstrations chooses for itself, and that it keeps those choices."""

import gymnasium
import numpy as np
import pytest

import mentee
from mentee import MenteeError
from mentee.demos.analysis import are_sparse
from mentee.demos.geometry import hand_and_points, hand_pairs, meeting_pairs
from mentee.run.folder import RunFolder
from tests.support.demos import CARRY, resolved, saved
from tests.support.exported import Exported
from tests.support.runs import resume, state, train
from tests.support.teachers import carry, carry_to_the_goal, demonstrate

GOAL = "tests.learning.envs:GoalCarry-v0"
BRIEFLY = {"actors.count": 0, "stop.steps": 1, "expert.cloning": 20}


@pytest.mark.parametrize(
    ("env_id", "settings", "name"),
    [
        ("Pendulum-v1", {}, "td3"),
        ("Pendulum-v1", {"algo.noise": 0.1, "algo.gamma": 0.9}, "td3"),
        ("tests.envs:Lamp-v0", {"env.kwargs.continuous": True}, "td3"),
        ("CartPole-v1", {}, "ppo"),
        ("Pendulum-v1", {"expert.demos": []}, "ppo"),
        ("Pendulum-v1", {"expert.release": False}, "ppo"),
        ("Pendulum-v1", {"algo.epochs": 2}, "ppo"),
        ("Pendulum-v1", {"expert.weight": 0.5}, "ppo"),
        ("Pendulum-v1", {"schedule.expert.weight": [[0, 1]]}, "ppo"),
        ("Pendulum-v1", {"network.memory": 8}, "ppo"),
        ("Pendulum-v1", {"algo.name": "sac"}, "sac"),
    ],
)
def test_the_algorithm_follows_from_the_spaces_and_the_settings(env_id, settings, name):
    assert resolved(env_id, {"expert.demos": "any.npz"}, settings)[0].algo.name == name


def test_a_mistake_beside_a_setting_of_td3s_is_the_one_that_is_named():
    with pytest.raises(MenteeError, match=r"stop\.stepz"):
        resolved("Pendulum-v1", {"expert.demos": "any.npz", "algo.stride": 0.1, "stop.stepz": 5})


def test_a_run_with_unbounded_actions_clones_them_whole_and_loads():
    env_id = "tests.learning.envs:UnboundedCarry-v0"
    demos = {"expert.demos": demonstrate(env_id, lambda observation: 5 * carry(observation), 3)}
    run = mentee.train(env_id, demos, "actors.count=0", "stop.steps=1", run_dir="run", quiet=True)
    observation = gymnasium.make(env_id).reset(seed=0)[0]
    np.testing.assert_allclose(mentee.load(run).act(observation), 5 * carry(observation), atol=1.5)


def test_the_papers_term_has_none_of_the_new_defaults():
    with_demos, _ = resolved("Pendulum-v1", {"expert.demos": "any.npz", "expert.release": False})
    without, _ = resolved("Pendulum-v1", {"expert.release": False})
    assert with_demos.model_dump(exclude={"expert": {"demos"}}) == without.model_dump(exclude={"expert": {"demos"}})


@pytest.mark.parametrize("seed", range(10))
def test_numbers_that_meet_are_paired_and_no_others(seed):
    rng, episodes = np.random.default_rng(seed), []
    for _ in range(8):
        share, (hand, goal, other, start) = np.linspace(0, 1, rng.integers(20, 60)), rng.normal(size=4)
        reaching, homing = hand + share * (goal + 0.3 - hand), start * (1 - share)
        # The last three: a copy, something else that ends at 0, and a constant.
        columns = reaching, goal, other, homing, homing, other * (1 - share) ** 2 * rng.normal(), 1
        episodes.append(np.column_stack(np.broadcast_arrays(*columns)))
    assert meeting_pairs(episodes) == [(0, 1)]


@pytest.mark.parametrize("seed", range(10))
def test_one_episode_pairs_the_hand_with_what_it_comes_near(seed):
    rng = np.random.default_rng(seed)
    actions = rng.normal(1, 1, (40, 3))
    hand = np.array([100, 200, 300]) + np.cumsum([np.zeros(3), *actions], axis=0)
    far, padding, passed = rng.normal(900, 1, 3), np.zeros(3), hand[20] + rng.normal(size=3)
    episode = np.hstack(np.broadcast_arrays(far, hand, padding, passed, padding, hand[[0, *range(40)]]))
    points = hand_and_points([episode], [actions])
    assert points == [[3, 4, 5], [15, 16, 17], [9, 10, 11]]
    assert hand_pairs([episode], points) == [(3, 9), (4, 10), (5, 11)]
    assert hand_and_points([episode], [rng.normal(size=(40, 3))]) == []


def test_a_hand_that_takes_a_roundabout_way_gets_no_corrections_from_many_demonstrations():
    def swerving(observation):
        straight = carry(observation)
        return np.clip(0.5 * straight + 0.6 * straight[::-1] * [1, -1], -1, 1)

    for episodes, corrected in ((3, True), (8, False)):
        demos = {"expert.demos": demonstrate(CARRY, swerving, episodes)}
        config = RunFolder(mentee.train(CARRY, demos, BRIEFLY, run_dir=str(episodes), quiet=True)).read_config()
        assert bool(config["expert"]["points"]) == corrected
        assert config["network"]["differences"]


@pytest.mark.parametrize("env_id", ["Hopper-v5", "Swimmer-v5", "HalfCheetah-v5", "Walker2d-v5"])
def test_the_velocities_that_torques_change_are_no_hand(record, env_id):
    arrays = record(env_id, episodes=1)
    assert hand_and_points([arrays["observations"]], [arrays["actions"][: len(arrays["observations"]) - 1]]) == []


def test_with_a_dense_reward_a_few_demonstrations_make_no_doubtful_hand(record):
    run = mentee.train("Reacher-v5", {"expert.demos": saved(record("Reacher-v5"))}, BRIEFLY, run_dir="run", quiet=True)
    assert RunFolder(run).read_config()["expert"]["points"] == []


@pytest.mark.parametrize("ends", [False, True])
def test_a_goal_tasks_rule_is_read_from_its_demonstrations(ends):
    demos = {"expert.demos": demonstrate(GOAL, carry_to_the_goal, 20, ends=ends), "env.kwargs.ends": ends}
    run = mentee.train(GOAL, demos, BRIEFLY, run_dir="run", quiet=True)
    mentee.resume(run, "stop.steps=400", quiet=True)
    goal = RunFolder(run).read_config()["algo"]["goal"]
    assert goal == {"radius": pytest.approx(0.08, abs=0.01), "reward": 0, "otherwise": -1, "ends": ends}


@pytest.mark.parametrize(("sparse", "settings"), [(False, {}), (True, {"algo.goal": None})])
def test_there_is_no_hindsight_for_another_rule_or_against_the_users_word(sparse, settings):
    demos = {"expert.demos": demonstrate(GOAL, carry_to_the_goal, 5, sparse=sparse), "env.kwargs.sparse": sparse}
    algo = RunFolder(mentee.train(GOAL, demos, BRIEFLY, settings, run_dir="run", quiet=True)).read_config()["algo"]
    assert (algo["goal"], algo["updates_per_step"]) == (None, 0.125)


def test_a_goal_is_refused_for_a_task_that_shows_none():
    with pytest.raises(MenteeError, match="needs observations with an achieved_goal"):
        train("Pendulum-v1", "td3", "algo.goal.radius=0.1")


@pytest.mark.parametrize(
    ("rewards", "sparse"),
    [
        ([0] * 9 + [1], True),
        ([-1] * 15 + [0] * 35, True),
        ([-0.1, -0.09] * 20 + [100], True),
        ([1] * 50, False),
        (np.linspace(0, 1, 50), False),
        ([np.nan] * 5, False),
    ],
)
def test_sparse_rewards_are_told_from_dense_ones(rewards, sparse):
    assert are_sparse([np.array(rewards, float)]) == sparse


def test_a_run_says_what_it_chose_and_keeps_it(capsys):
    demos = {"expert.demos": demonstrate(CARRY, carry, 8), "algo.noise": 0.2}
    run = mentee.train(CARRY, demos, BRIEFLY, run_dir="run")
    said, config = capsys.readouterr().out, RunFolder(run).read_config()
    assert "Training td3" in said
    assert "rewards are sparse. Chose algo.gamma=0.98, algo.stride=" in said
    assert "numbers 0 to 1 as a hand. Chose network.differences, expert.points." in said
    assert list(map(list, config["network"]["differences"])) == [[0, 2], [1, 3], [0, 4], [1, 5]]
    assert config["algo"]["noise"] == 0.2

    scale = state(run)["policy.features.scale"]
    mentee.resume(run, "stop.steps=500")
    assert "Chose" not in capsys.readouterr().out
    assert RunFolder(run).read_config()["network"] == config["network"]
    np.testing.assert_array_equal(state(run)["policy.features.scale"], scale)


def test_the_features_are_exported_and_inherited():
    env_id, demos = CARRY, {"expert.demos": demonstrate(CARRY, carry, 8)}
    run = mentee.train(env_id, demos, BRIEFLY, run_dir="run", quiet=True)
    assert RunFolder(run).read_config()["network"]["differences"]
    heir = mentee.train(env_id, demos, "actors.count=0", "stop.steps=1", "network.weights=run", quiet=True)
    mentee.export(run, "policy.onnx")
    env, agent = gymnasium.make(env_id), mentee.load(run, greedy=True)
    for other in (Exported("policy.onnx"), mentee.load(heir, greedy=True)):
        for observation in (env.reset(seed=seed)[0] for seed in range(10)):
            np.testing.assert_allclose(other.act(observation), agent.act(observation), atol=1e-5)


@pytest.mark.parametrize("name", ["td3", "sac"])
def test_demonstrations_without_rewards_are_imitated_and_never_replayed(record, name):
    run = train("Pendulum-v1", name, {"expert.demos": saved(record("Pendulum-v1") | {"rewards": None})})
    assert np.isfinite([run.summary["expert_loss"], run.summary["value_loss"]]).all()
    assert "demos/score" not in run.summary


def test_a_run_may_gain_and_lose_its_demonstrations_when_it_resumes(record):
    demos = {"expert.demos": saved(record("CartPole-v1"))}
    assert "expert_pull" in resume(train("CartPole-v1", "ppo"), demos, batches=3).summary
    taught = train("CartPole-v1", "ppo", demos, "expert.cloning=5", run_dir="taught")
    assert "expert_pull" not in resume(taught, "expert.demos=[]", batches=3).summary


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"network.differences": [[0, 1]]}, "needs network.fitted"),
        ({"network.differences": [[0, 4]], "network.fitted": True}, "has 4 numbers"),
        ({"expert.points": [[0, 1], [2, 3]]}, "needs bounded continuous actions"),
    ],
)
def test_features_that_do_not_fit_are_refused(settings, cause):
    with pytest.raises(MenteeError, match=cause):
        train("CartPole-v1", "ppo", settings)
