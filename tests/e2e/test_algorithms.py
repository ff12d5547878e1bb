"""Every algorithm through the whole pipeline: in one process, through Ray actors, and after a resume."""

import shutil

import gymnasium
import numpy as np
import pytest
import redis

import mentee
from mentee import MenteeError
from mentee.actors.collector import Collector
from mentee.learner.algorithms import ALGORITHMS
from tests.envs import Bounded
from tests.support.runs import BATCH, resume, rows, state, tiny, train

every_algorithm = pytest.mark.parametrize("name", ALGORITHMS)


@pytest.fixture
def demonstrated(record):
    """The setting that gives a run a few episodes of an environment."""

    def setting(env_id, **kwargs):
        np.savez("demos.npz", **record(env_id, **kwargs))
        return "expert.demos=demos.npz"

    return setting


def head(run):
    return state(run)["policy.head.weight"]


@pytest.mark.parametrize(
    ("name", "env_id"),
    [
        *((name, "tests.envs:Lamp-v0") for name in ALGORITHMS),
        *((name, "tests.envs:Bounded-v0") for name in ALGORITHMS if name != "dqn"),
    ],
)
def test_it_trains_resumes_and_acts_in_one_process(demonstrated, name, env_id):
    """Bounded raises outside its bounds, and an environment that raises is counted among the restarts."""
    kwargs = {"continuous": True} if name == "td3" and "Lamp" in env_id else {}
    first = train(env_id, name, demonstrated(env_id, **kwargs), {"env.kwargs": kwargs})
    before = head(first)
    second = resume(first, batches=4).summary
    assert (second["steps"], second["reason"], second["restarts"]) == (4 * BATCH, "steps", 0)
    assert second["updates"] > first.summary["updates"] > 0
    assert second["expert_steps"] > 0
    assert not np.array_equal(head(first), before)
    assert [row["steps"] for row in rows(first)] == sorted({row["steps"] for row in rows(first)})
    if ALGORITHMS[name].off_policy:
        assert second["replay_steps"] == 4 * BATCH

    greedy = name in ("td3", "dqn") or "Bounded" in env_id
    assert mentee.evaluate(first, episodes=2)["mode"] == ("greedy" if greedy else "sampled")
    env, agent = gymnasium.make(env_id, disable_env_checker=True, **kwargs), mentee.load(first, greedy=False, seed=0)
    assert all(agent.act(env.reset(seed=seed)[0]) in env.action_space for seed in range(20))


@every_algorithm
@pytest.mark.slow
def test_it_resumes_through_ray_actors_as_it_would_in_one_process(shared_ray, demonstrated, name):
    env_id = "Pendulum-v1" if name == "td3" else "CartPole-v1"
    run = train(env_id, name, demonstrated(env_id), "network.normalise=true")
    before = head(run)
    alone = resume(shutil.copytree(run, "copy"), batches=6)
    through_ray = resume(run, "actors.count=1", batches=6)
    assert (through_ray.summary["steps"], through_ray.summary["actors"]) == (6 * BATCH, 1)
    np.testing.assert_equal(state(through_ray), state(alone))
    assert not np.array_equal(head(through_ray), before)


@pytest.mark.parametrize("name", ["acktr", "sac"])
@pytest.mark.slow
def test_in_lock_step_a_seed_fixes_the_weights_whichever_actor_is_first(shared_ray, demonstrated, name):
    settings = demonstrated("CartPole-v1"), "actors.count=2", "actors.lag=0"
    first, second = (train("CartPole-v1", name, *settings, run_dir=folder, batches=30) for folder in "ab")
    np.testing.assert_equal(state(first), state(second))


@every_algorithm
def test_the_seed_and_nothing_else_tells_two_runs_apart(demonstrated, name):
    env_id = "CartPole-v1" if name == "dqn" else "Pendulum-v1"
    demos = demonstrated(env_id), "env.max_steps=5"
    first, again, other = (
        train(env_id, name, *demos, {"seed": seed}, run_dir=str(number)) for number, seed in enumerate([1, 1, 2])
    )
    np.testing.assert_equal(state(first), state(again))
    assert not np.array_equal(head(first), head(other))


@pytest.mark.parametrize("name", ["ppo", "sac", "trust-pcl"])
def test_the_first_rollout_after_a_resume_uses_the_saved_weights_and_statistics(monkeypatch, name):
    run = train("CartPole-v1", name, "network.normalise=true")
    saved = {key.removeprefix("policy."): array for key, array in state(run).items() if key.startswith("policy.")}
    used, collect = [], Collector.collect
    monkeypatch.setattr(Collector, "collect", lambda self, weights: used.append(weights) or collect(self, weights))
    resume(run, batches=3)
    np.testing.assert_equal(used[0].arrays, saved)
    assert saved["moments.mean"].any()


def test_an_algorithm_that_does_not_fit_is_refused_with_those_that_do(monkeypatch, tmp_path):
    monkeypatch.setattr(Bounded, "action_space", gymnasium.spaces.Box(-np.inf, np.inf, (2,)))
    with pytest.raises(MenteeError, match=r"sac cannot train .* finite bounds") as refusal:
        train("tests.envs:Bounded-v0", "sac")
    assert list(tmp_path.iterdir()) == []
    fitting = str(refusal.value).partition("By their defaults, ")[2].removesuffix(" can.").split(", ")
    assert set(fitting) == ALGORITHMS.keys() - {"sac", "td3", "dqn", "bc"}
    for name in fitting:
        assert train("tests.envs:Bounded-v0", name, run_dir=name).summary["updates"] > 0


def test_a_full_redis_ends_the_run_with_a_checkpoint_to_go_on_from(redis_url, capsys):
    server = redis.Redis.from_url(redis_url)
    server.config_set("maxmemory", server.info("memory")["used_memory"] + 2_000_000)
    settings = {"replay.url": redis_url, "actors.count": 0, "replay.capacity": 10_000, "stop.steps": 10_000}
    with pytest.raises(MenteeError, match=r"Redis at redis://127\.0\.0\.1:\d+ is full\. Raise its maxmemory"):
        mentee.train("tests.envs:Lamp-v0", tiny("sac"), settings, run_dir="run")
    assert "Saved a checkpoint" in capsys.readouterr().out
    assert server.keys() == []

    server.config_set("maxmemory", 0)
    summary = resume("run", {"replay.url": redis_url}, batches=1).summary
    assert summary["replay_steps"] == summary["steps"] > 2 * BATCH
    assert summary["updates"] > 0


@pytest.mark.slow
def test_batched_inference_trains_the_weights_that_local_inference_does(shared_ray):
    settings = "actors.count=2", "actors.lag=0", "network.memory=4", "network.precision=float32"
    batched, local = (
        train("tests.envs:Lamp-v0", "ppo", *settings, f"actors.inference={kind}", run_dir=kind, batches=6)
        for kind in ("batched", "local")
    )
    assert batched.summary["score"] == local.summary["score"]
    np.testing.assert_allclose(head(batched), head(local), atol=1e-4)
