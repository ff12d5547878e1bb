"""From the defaults, demonstrations solve sparse tasks, and a middling teacher never makes things worse."""

from functools import partial

import gymnasium
import numpy as np
import pytest

import mentee
from tests.support.teachers import balance_by_the_angle, carry, carry_to_the_goal, demonstrate, steer_timidly

pytestmark = pytest.mark.slow

ONE_CORE = "actors.count=0", "learner.threads=1"
STEER = "tests.learning.envs:Steer-v0"
# The teacher, and for each algorithm about the steps that it needs without demonstrations.
TASKS = {
    STEER: (steer_timidly, {"ppo": 24_000, "acktr": 24_000, "sac": 6000, "pcl": 24_000, "td3": 24_000}),
    "CartPole-v1": (balance_by_the_angle, {"ppo": 48_000, "acktr": 24_000, "sac": 16_000, "pcl": 32_000}),
}
each_case = pytest.mark.parametrize(
    ("env_id", "name"), [(env_id, name) for env_id in TASKS for name in TASKS[env_id][1]]
)


@pytest.fixture(scope="module")
def scores(tmp_path_factory):
    """Evaluations of one run, after each of these numbers of steps."""
    known = {}

    def evaluations(env_id, name, marks, sloppiness=None):
        if sloppiness is None and name == "td3":
            name = "ppo"  # what the same command trains without demonstrations
        if (key := (env_id, name, marks, sloppiness)) not in known:
            folder, known[key] = tmp_path_factory.mktemp("run"), []
            demos = [] if sloppiness is None else demonstrate(env_id, TASKS[env_id][0], 10, sloppiness, folder)
            go_on = partial(mentee.train, env_id, {"algo.name": name, "expert.demos": demos}, run_dir=folder / "run")
            for mark in marks:
                run = go_on(*ONE_CORE, {"stop.steps": mark}, quiet=True)
                known[key].append(mentee.evaluate(run, episodes=50)["mean"])
                go_on = partial(mentee.resume, run)
        return known[key]

    return evaluations


def random_score(env_id):
    env = gymnasium.wrappers.RecordEpisodeStatistics(gymnasium.make(env_id, disable_env_checker=True))
    env.action_space.seed(0)
    for seed in range(50):
        env.reset(seed=seed)
        while not any(env.step(env.action_space.sample())[2:4]):
            pass
    return np.mean(env.return_queue)


def mark_set_by(score, env_id):
    """Above the score at which a task counts as solved, runs differ only by chance."""
    return min(score, gymnasium.spec(env_id.rpartition(":")[2]).reward_threshold or np.inf)


@each_case
def test_it_starts_at_the_clone_never_falls_far_below_and_needs_half_the_steps(scores, env_id, name):
    steps = TASKS[env_id][1][name]
    (clone,), (alone,) = scores(env_id, "bc", (1,), 0), scores(env_id, name, (steps,))
    taught = scores(env_id, name, (1, *(steps * eighths // 8 for eighths in (1, 2, 3, 4))), 0)
    assert min(taught) >= clone - 0.1 * (clone - random_score(env_id)), (clone, taught)
    assert taught[-1] >= mark_set_by(alone, env_id), (alone, taught)


@each_case
def test_a_teacher_who_acts_at_random_half_of_the_time_does_no_harm(scores, env_id, name):
    marks = (TASKS[env_id][1][name],)
    (taught,), (alone,) = scores(env_id, name, marks, 0.5), scores(env_id, name, marks)
    assert taught >= mark_set_by(alone, env_id)


@pytest.mark.parametrize(
    ("env_id", "teacher", "steps"), [("Carry-v0", carry, 25_000), ("GoalCarry-v0", carry_to_the_goal, 25_000)]
)
def test_five_demonstrations_solve_a_sparse_continuous_task(tmp_path, env_id, teacher, steps):
    env_id = f"tests.learning.envs:{env_id}"
    settings = {"expert.demos": demonstrate(env_id, teacher, 5, folder=tmp_path), "stop.steps": steps}
    run = mentee.train(env_id, settings, *ONE_CORE, run_dir=tmp_path / "run", quiet=True)
    assert mentee.evaluate(run)["success"] >= 0.8
