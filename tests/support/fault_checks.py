"""What the tests of faults, quick and slow, ask of a run."""

import json

from mentee.run.checkpoint import CheckpointFolder
from tests.support.stand_in import LENGTH, TARGET

ENDLESS = "stop.steps=1e9"


def checkpoints(folder):
    return CheckpointFolder(folder)


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


def suffer(run, fault, actors):
    """Inject a fault, and wait until that many actors train again."""
    restarts = run.rows()[-1]["restarts"]
    fault()
    return run.next_row(lambda row: row["restarts"] > restarts and row["actors"] == actors)


def reach_target(run):
    """Over a window of episodes that all come after this call."""
    episodes = run.next_row()["episodes"]
    return run.next_row(lambda row: row["episodes"] > episodes + 100 and row["score"] >= TARGET)


def assert_updates_keep_pace(row):
    assert row["updates"] == (row["steps"] - 256) // 32


def assert_replay_is_whole(folder):
    """The saved chunks follow one another from the first step, and cover every step that was counted."""
    position = 0
    for _, steps, end in checkpoints(folder).replay_chunks():
        assert end == (position := position + steps)
    assert position >= checkpoints(folder).manifest().progress.steps


def assert_only_whole_games_were_scored(folder):
    progress = checkpoints(folder).manifest().progress
    assert progress.episode_steps == progress.episodes * LENGTH > 0
