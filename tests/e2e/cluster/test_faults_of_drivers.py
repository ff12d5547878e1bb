"""One run is killed outright fifty times over, and resumed each time. `pytest -s` shows the tally."""

import random
import time
from collections import Counter

import pytest

import mentee
from tests.support import fault_checks as checks
from tests.support import stand_in
from tests.support.fault_checks import ENDLESS, checkpoints
from tests.support.live_run import LiveRun, until

pytestmark = pytest.mark.timeout(3600)

# The environments sleep so long that one batch takes one checkpoint interval.
INTERVAL, BATCH, SLOTS = 0.1, 128, 8
SETTINGS = [*stand_in.OFF_POLICY, "network.hidden=[256,256]", f"checkpoint.seconds={INTERVAL}", ENDLESS]
# When each kill comes, and how many actors the run has then.
KILLS = [("training", 0), ("writing", 0), ("starting", 0), ("writing", 0), ("training", 0)] * 8
KILLS += [("starting", 1), ("writing", 1)] * 5


def saved_steps(folder):
    return checkpoints(folder).load().manifest.progress.steps if checkpoints(folder).exists() else 0


def is_writing(folder):
    return any((folder / "checkpoints").rglob("*.partial"))


def kill(run, moment, rng):
    if moment == "starting":
        time.sleep(rng.uniform(0, 8))
    else:
        steps = saved_steps(run.folder)
        until(lambda: saved_steps(run.folder) > steps or run.driver.poll() is not None, seconds=400)
        time.sleep(rng.uniform(0, 0.5))
    while moment == "writing" and not is_writing(run.folder) and run.driver.poll() is None:
        time.sleep(0.0005)
    assert run.driver.poll() is None, run.output
    run.driver.kill()
    assert run.leftovers(seconds=90) == []


def take_steps_played(orders):
    """The environments' own record of their episodes shows how far a process had really come."""
    episodes = len((orders / "seeds").read_text().split())
    (orders / "seeds").write_text("")
    return max(0, episodes - SLOTS) * stand_in.LENGTH


def test_fifty_sigkills_each_lose_at_most_one_interval(tmp_path):
    folder, rng, steps, most_lost, tally = tmp_path / "run", random.Random(0), 0, 0, Counter()
    (orders := tmp_path / "orders").mkdir()
    recipe = stand_in.recipe(continuous=True, orders=orders, pause=INTERVAL / BATCH)
    arguments = ["train", *recipe, *SETTINGS, "--run-dir", folder]
    for moment, actors in KILLS:
        with LiveRun(folder, *arguments, f"actors.count={actors}", "actors.wait=300") as run:
            kill(run, moment, rng)
        before, steps = steps, saved_steps(folder)
        most_lost = max(most_lost, take_steps_played(orders) - (steps - before))
        assert steps >= before
        assert most_lost <= BATCH
        checks.assert_replay_is_whole(folder)
        tally["before a new checkpoint"] += steps == before
        tally["within a write"] += steps > before and is_writing(folder)
        arguments = ["resume", folder]
    summary = mentee.resume(folder, f"stop.steps={steps + 2000}", "actors.count=0", quiet=True).summary
    print(f"\nKills {dict(tally)}; at most {most_lost} steps lost; {steps:,} steps, then a score of {summary['score']}")
    assert tally["within a write"] >= 10
    assert summary["score"] >= stand_in.TARGET
    assert summary["replay_steps"] == summary["steps"]
    checks.assert_updates_keep_pace(summary)
