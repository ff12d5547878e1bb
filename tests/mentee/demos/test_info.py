"""`demos info`, on logs that people write and in pipelines."""

import json

import gymnasium
import pytest

from mentee import MenteeError
from mentee.demos.info import inspect
from mentee.demos.logs.action_log import LoggedEpisode
from tests.support.demos import logged, saved


def test_a_log_as_people_write_it(caplog):
    env = gymnasium.make("Pendulum-v1")
    env.reset(seed=0)
    score = sum(env.step([action])[1] for action in (0.5, -0.25))
    game = {"seed": 0, "score": round(score, 1), "actions": [0.5, -0.25], "player": "me"}
    log = {"env": "Pendulum-v1", "games": [game], "comment": "first try"}
    facts = {"episodes": 1, "steps": [2], "scores": [pytest.approx(score)], "misfits": []}
    assert inspect(logged(log), "Pendulum-v1") == facts
    assert inspect(logged(log | {"games": [game | {"actions": ["0.5", "-0.25"]}]}), "Pendulum-v1") == facts
    for true, rounded in ((-2.04, -2.0), (7.3, 7), (0.03, 0.0)):
        assert LoggedEpisode(seed=0, score=rounded, actions=[0]).has_score(true)
    for change, cause in (
        ({"score": round(score + 0.1, 1)}, "replays to"),
        ({"actions": ["left"]}, r"games\.0\.actions: should be a list with a finite number"),
        ({"leadin": 1}, "Did you mean lead_in"),
    ):
        with pytest.raises(MenteeError, match=cause):
            inspect(logged(log | {"games": [game | change]}), None)


def test_info_can_gate_a_pipeline(cli, record):
    saved(record("CartPole-v1"))
    cli("demos", "info", "demos.npz", "--env", "CartPole-v1", "--check")
    assert "does not fit" in cli("demos", "info", "demos.npz", "--env", "Acrobot-v1", "--check", status=1).stdout
    assert json.loads(cli("demos", "info", "demos.npz", "--env", "Acrobot-v1", "--json").stdout)["misfits"]
