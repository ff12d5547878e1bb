"""Callbacks, own metrics, schedules, evaluation during training, and starting from another run."""

import fcntl
import os
import re
from collections import defaultdict
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import mentee
from mentee import MenteeError
from mentee.core.settings import ADJUSTABLE, ExpertSettings
from mentee.learner.algorithms import ALGORITHMS
from mentee.run.folder import RunFolder
from tests.envs import Countdown
from tests.support.runs import BATCH, files, resume, rows, state, tiny, train


class Diary(mentee.Callback):
    def __init__(self, stop_at=None):
        self.heard, self._stop_at = defaultdict(list), stop_at

    def on_episode(self, episode):
        self.heard["episodes"].append(episode)

    def on_update(self, update):
        self.heard["updates"].append(update)
        if update.steps == self._stop_at:
            raise mentee.Stop

    def on_metrics(self, row):
        self.heard["rows"].append(row)

    def on_evaluation(self, result):
        self.heard["evaluations"].append(result)

    def on_checkpoint(self, run, steps):
        self.heard["checkpoints"].append((steps, RunFolder(run).checkpoints.manifest().progress.steps))


class Telling(gymnasium.Wrapper):
    def step(self, action):
        observation, *outcome, _ = super().step(action)
        return (
            observation,
            *outcome,
            {"second": np.array([7])} if observation[1] == 2 else {"depth": observation[1], "absent": np.inf},
        )


def watched(callback, *settings, env="tests.envs:Countdown-v0", batches=6):
    limits = {"actors.count": 0, "stop.steps": batches * BATCH}
    return mentee.train(env, tiny("ppo"), limits, *settings, run_dir="run", callbacks=callback, quiet=True)


@pytest.mark.parametrize("actors", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_a_callback_hears_of_everything_once(actors, request):
    if actors:
        request.getfixturevalue("shared_ray")
    settings = {"env.wrappers": Telling, "env.metrics": ["depth", "second", "absent"], "env.kwargs.lengths": [3, 4]}
    run = watched(diary := Diary(), settings, {"actors.count": actors})
    episodes, summary = diary.heard["episodes"], run.summary
    assert len(episodes) == summary["episodes"] > 40
    assert all(game.score == game.length and game.info == {"depth": game.length, "second": 7} for game in episodes)
    steps = list(range(BATCH, 7 * BATCH, BATCH))
    assert [update.steps for update in diary.heard["updates"]] == sorted({game.steps for game in episodes}) == steps
    assert diary.heard["updates"][-1].measures["value_loss"] == summary["value_loss"]
    assert (diary.heard["rows"], diary.heard["checkpoints"]) == (rows(run), [(steps[-1], steps[-1])])
    mean = pytest.approx(summary["score"])
    assert [summary[key] for key in ("length", "info/depth", "info/second", "info/absent")] == [mean, mean, 7, None]


def test_a_callback_stops_a_run_with_a_checkpoint():
    summary = watched(diary := Diary(stop_at=BATCH), batches=10**9).summary
    assert summary["reason"] == "stopped"
    assert diary.heard["updates"][-1].steps == diary.heard["checkpoints"][-1][1] == summary["steps"]


def test_a_callbacks_error_is_raised_as_it_is_and_loses_nothing():
    class Faulty(mentee.Callback):
        def on_episode(self, episode):
            raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        watched(Faulty())
    assert RunFolder("run").checkpoints.manifest().progress.steps > 0


def test_a_callback_that_would_never_be_called_is_refused():
    misnamed = type("Misnamed", (mentee.Callback,), {"on_step": print})()
    for callback, message in ((misnamed, "on_step would never be called"), (Diary, "not an instance")):
        with pytest.raises(MenteeError, match=message):
            watched(callback)


def test_a_schedule_is_followed_by_steps_across_a_resume():
    run = watched(diary := Diary(), "schedule.algo.clip=[[32,0.4],[1.6e2,0.2]]", batches=3)
    mentee.resume(run, {"stop.steps": 7 * BATCH}, callbacks=[diary], quiet=True)
    clips = [update.measures["schedule/algo.clip"] for update in diary.heard["updates"]]
    assert clips == pytest.approx([0.4, 0.4, 0.35, 0.3, 0.25, 0.2, 0.2])


# Settings under which each has an effect within two batches.
_LIVELY = {
    "acktr": {"algo.cold_updates": 1},
    "ppo": {"algo.rate": 0.1},
    "sac": {"algo.variant": "fixed"},
    "td3": {"env.max_steps": 3},
    "trust-pcl": {"env.max_steps": 3, "algo.max_kl": 10},
}
_ADJUSTABLE = [
    (name, f"{section}.{key}")
    for name, algorithm in ALGORITHMS.items()
    for section, model in (("algo", algorithm.Settings), ("expert", ExpertSettings))
    for key, field in model.model_fields.items()
    if ADJUSTABLE in field.metadata and (section == "algo" or name == ("sac" if key == "share" else "ppo"))
]


@pytest.mark.parametrize(("name", "key"), _ADJUSTABLE)
def test_a_level_schedule_trains_as_the_setting_itself_does(name, key, record):
    env_id = "Pendulum-v1" if name == "td3" else "CartPole-v1"
    np.savez("games.npz", **record(env_id))
    common = {"expert.demos": "games.npz", "algo.rate": 2**-5} | _LIVELY.get(name, {})
    common |= {"algo.variant": "kl"} if key == "algo.target_kl" else {}
    set_, scheduled = (
        state(train(env_id, name, common, settings, run_dir=f"run-{len(settings)}", batches=3))
        for settings in ({key: 2**-4}, {key: 2**-9, f"schedule.{key}": [[0, 2**-4]]})
    )
    np.testing.assert_allclose(scheduled["policy.head.weight"], set_["policy.head.weight"], atol=1e-6)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("schedule.algo.gamma=[[0,1]]", "with ppo, schedule.algo takes rate, trace, clip"),
        ("schedule.algo.rate=[[5,1],[5,0]]", "pairs with rising steps"),
        ("schedule.algo.rate=0.1", "Write a list in brackets"),
        ("schedule.expert.smoothing=[[0,2]]", "schedule.expert.smoothing: should be less than or equal to 1, not 2.0"),
        ("schedule.algo.rate=[[0,1]] algo.anneal=true", "Set algo.anneal=false"),
        ("schedule.algo.temperature=[[0,1]] algo.name=sac", "set algo.variant=fixed"),
    ],
)
def test_a_schedule_that_cannot_be_followed_is_refused(settings, message):
    with pytest.raises(MenteeError, match=re.escape(message)):
        mentee.train("CartPole-v1", *settings.split())


def test_the_best_policy_is_kept_and_evaluating_changes_no_training():
    # It learns, and is then wrecked.
    settings = "algo.rate=0.01", "schedule.algo.rate=[[0,0.01],[1500,0.01],[1501,3]]", "eval.episodes=4"
    run = watched(diary := Diary(), *settings, "eval.every=320", env="CartPole-v1", batches=65)
    results = diary.heard["evaluations"]
    assert [result["steps"] for result in results] == [*range(320, 2000, 320), 2080]
    means, best = [result["mean"] for result in results], RunFolder(run).checkpoints.load(best=True).manifest
    assert [result["best"] for result in results] == (means == np.maximum.accumulate(means)).tolist()
    assert (best.score, best.progress.steps) == (max(means), results[np.argmax(means)]["steps"])
    assert run.summary["eval/score"] == rows(run)[-1]["eval/score"] == means[-1]
    assert mentee.evaluate(run, episodes=20, best=True)["mean"] > 2 * mentee.evaluate(run, episodes=20)["mean"]
    assert mentee.evaluate(run, episodes=4, best=True)["scores"] != results[np.argmax(means)]["scores"]
    np.testing.assert_equal(state(train("CartPole-v1", "ppo", *settings, run_dir="plain", batches=65)), state(run))
    resume(run, batches=70)
    assert RunFolder(run).checkpoints.load(best=True).manifest == best


@pytest.mark.parametrize(("first", "second"), [("ppo", "acktr"), ("sac", "sac"), ("reinforce", "trust-pcl")])
def test_a_run_starts_from_anothers_weights_and_then_needs_it_no_more(first, second):
    source = train("CartPole-v1", first, "network.hidden=[5]", "network.activation=relu", run_dir="my first")
    still = {"actors.count": 0, "stop.steps": 1, "schedule.algo.rate": [[0, 0]], "network.weights": source}
    run = mentee.train("CartPole-v1", f"algo.name={second}", still, run_dir="run", quiet=True)
    theirs, ours = state(source), state(run)
    for name in ("policy.head.weight", "policy.encoder.dense.0.bias", "critic.head.weight", "critics.head.weight"):
        if name in theirs:
            np.testing.assert_array_equal(ours[name], theirs[name])
    assert ours["policy.moments.count"] == theirs["policy.moments.count"] + run.summary["steps"]
    if second == "trust-pcl":
        np.testing.assert_array_equal(ours["lagged.0.head.weight"], theirs["policy.head.weight"])
    Path("my first").rename("gone")
    assert resume(run, batches=40).summary["steps"] >= 40 * BATCH


def test_weights_that_do_not_fit_are_refused():
    train("CartPole-v1", "ppo", run_dir="first")
    for change, message in (
        ("env.id=Acrobot-v1", "other observations"),
        ("network.activation=relu", "activation=tanh"),
    ):
        with pytest.raises(MenteeError, match=message):
            train("CartPole-v1", "ppo", "network.weights=first", change)
    with pytest.raises(MenteeError, match="gives action values"):
        train("CartPole-v1", "dqn", "network.weights=first")
    assert not Path("run").exists()


def test_weights_and_biases_gets_the_rows_and_no_password(cli, monkeypatch, redis_url, tmp_path):
    for name, value in {"MODE": "offline", "ERROR_REPORTING": "false"}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    settings = "actors.count=0", "stop.steps=1", "wandb.project=2027", f"replay.url={redis_url}"
    cli("train", "CartPole-v1", *settings, "--run-dir", "run", env=os.environ)
    (log,) = tmp_path.glob("run/wandb/offline-run-*/*.wandb")
    assert all(
        text.encode() in log.read_bytes() for text in ("CartPole-v1", "value_loss", repr(rows("run")[0]["score"]))
    )
    password = re.search(":([^:/]+)@", redis_url)[1].encode()
    assert not [file for file in tmp_path.rglob("*") if file.is_file() and password in file.read_bytes()]


def test_an_environment_that_allows_one_instance_is_refused_evaluations_at_the_start():
    class Licensed(Countdown):
        def __init__(self):
            super().__init__()
            self._licence = Path("licence").open("w")  # noqa: SIM115
            fcntl.flock(self._licence, fcntl.LOCK_EX | fcntl.LOCK_NB)

        def close(self):
            self._licence.close()

    with pytest.raises(MenteeError, match=r"eval\.every needs more instances .* BlockingIOError"):
        train(Licensed, "ppo", "env.count=1", "eval.every=1e3")
    assert mentee.evaluate(train(Licensed, "ppo", "env.count=1"), episodes=3, best=True)["mean"] == 3


def test_a_fixed_temperature_can_change_at_a_resume():
    run = train("CartPole-v1", "sac", "algo.variant=fixed")
    assert resume(run, "algo.temperature=0.01", batches=3).summary["temperature"] == pytest.approx(0.01)


def test_an_inherited_run_leaves_no_password_and_no_reward_scale():
    train("CartPole-v1", "ppo", run_dir="memory://user:hunter2@host/first")
    run = train("CartPole-v1", "ppo", "network.weights=memory://user:hunter2@host/first", "algo.rewards=raw")
    assert state(run)["reward_normaliser.moments.scale"] == 1
    assert not [path for path, content in files(run.path).items() if b"hunter2" in content]
