"""`demos add`, to a live run and to a shared set."""

from pathlib import Path

import pytest
import redis

import mentee
from mentee import MenteeError
from mentee.demos.add import add_to_run, add_to_set
from tests.support.demos import saved
from tests.support.live_run import REDIS, LiveRun
from tests.support.runs import resume, train

COUNTDOWN = "tests.envs:Countdown-v0"
LIVE = COUNTDOWN, "actors.count=0", "stop.steps=1e9"


@pytest.fixture(autouse=True)
def files(record, in_own_folder):
    for name, episodes in (("first.npz", 2), ("more.npz", 5)):
        saved(record(COUNTDOWN, episodes), name)
    saved(record("CartPole-v1"), "other.npz")


@pytest.mark.slow
def test_a_live_run_takes_more_in_and_keeps_them(tmp_path, cli, redis_url):
    with LiveRun.train(tmp_path / "run", *LIVE, "expert.demos=first.npz") as run:
        assert run.next_row()["expert_steps"] == 6
        assert "Added 5 episodes" in cli("demos", "add", "run", "more.npz").stdout
        run.next_row(lambda row: row["expert_steps"] == 21)
        assert add_to_run("run", Path("more.npz")) == 0
        with pytest.raises(MenteeError, match=r"other\.npz: its observations have shape"):
            add_to_run("run", Path("other.npz"))
        run.kill_one(REDIS)
        steps = run.next_row(lambda row: row["restarts"] and row["expert_steps"] == 21)["steps"]
        run.command("stop").check_returncode()
    Path("more.npz").unlink()
    assert resume("run", batches=steps // 32 + 400).summary["expert_steps"] == 21


@pytest.mark.slow
def test_runs_share_a_set_which_grows_and_outlasts_them(tmp_path, cli, redis_url):
    shared = "expert.demos=set:ours", f"replay.url={redis_url}"
    with pytest.raises(MenteeError, match="set:ours is empty"):
        train(COUNTDOWN, "ppo", *shared, run_dir="early")
    assert "holds 1 files" in cli("demos", "add", "set:ours", "first.npz", "--url", redis_url).stdout
    with LiveRun.train(tmp_path / "run", *LIVE, *shared) as run:
        run.next_row()
        for name in ("more.npz", "other.npz"):
            add_to_set("set:ours", Path(name), redis_url)
        run.next_row(lambda row: row["expert_steps"] == 21 and "set:ours, file 3" in run.output)
        run.command("stop").check_returncode()
    client = redis.Redis.from_url(redis_url)
    assert (client.keys(), client.ttl("mentee:set:ours")) == ([b"mentee:set:ours"], -1)


def test_a_run_that_is_moved_takes_nothing_in_twice(monkeypatch):
    monkeypatch.setattr("mentee.demos.watcher._POLL_SECONDS", 0)
    add_to_run(str(train(COUNTDOWN, "ppo", "expert.demos=first.npz").path), Path("more.npz"))

    class Mover(mentee.Callback):
        def on_checkpoint(self, run, steps):
            Path(run).rename(f"moved-{steps}")

    run = mentee.resume("run", "stop.steps=1000", "checkpoint.seconds=1e-4", callbacks=Mover(), quiet=True)
    assert run.summary["expert_steps"] == 21


def test_episodes_without_rewards_do_not_join_a_replay_of_episodes_with_them(record):
    run = train(COUNTDOWN, "sac", "expert.demos=first.npz")
    with pytest.raises(MenteeError, match="has no rewards"):
        add_to_run(str(run.path), Path(saved(record(COUNTDOWN) | {"rewards": None})))


def test_what_cannot_be_added_to_says_so(redis_url):
    with pytest.raises(MenteeError, match="trains without demonstrations"):
        add_to_run(str(train(COUNTDOWN, "ppo").path), Path("more.npz"))
    with pytest.raises(MenteeError, match="a set's name"):
        add_to_set("set:a}:b*", Path("more.npz"), redis_url)
    with pytest.raises(MenteeError, match="needs --url"):
        add_to_set("set:ours", Path("more.npz"), None)
