"""How a run tells the user where it stands: success rates, the demonstrations' own score, and advice."""

import json
from pathlib import Path

import numpy as np
import pytest

import mentee
from mentee.actors.envs.factory import make_emulator
from mentee.cli.main import app
from mentee.cluster.progress import Progress
from mentee.core.messages import Episode, SampleResult, TeacherScore
from mentee.run.advice import advise
from tests.envs import Countdown
from tests.learning.envs import Carry
from tests.support.demos import resolved
from tests.support.runs import rows, train
from tests.support.teachers import carry, demonstrate

CARRY = "tests.learning.envs:Carry-v0"


@pytest.mark.parametrize(
    ("infos", "success"),
    [
        ([{"success": 0.0}, {"success": 1.0}, {"success": 0.0}], True),
        ([{"is_success": np.float32(1)}, {"is_success": np.float32(0)}], False),
        ([{}, {"is_success": np.array([True])}], True),
        ([{"success": "nearly"}, {"success": [1, 1]}, {"success": 0.3}], None),
    ],
    ids=["at any step", "at the end", "only when true", "not a flag"],
)
def test_success_is_read_as_its_key_is_usually_meant(monkeypatch, infos, success):
    monkeypatch.setattr(Carry, "step", lambda self, action: (self._state, 0, False, False, infos.pop(0)))
    with make_emulator(resolved(CARRY)[0].env) as emulator:
        emulator.reset(0)
        while infos:
            emulator.step(np.zeros(2))
        assert emulator.success is success
        emulator.reset(1)
        assert emulator.success is None


def test_episodes_without_a_flag_count_as_failures_once_any_has_one():
    progress = Progress()
    for flags, share in (([None, None], None), ([True, None], 0.25), ([None], 0.2)):
        progress.add(SampleResult(episodes=[Episode(0, 1, {}, success=flag) for flag in flags]), window=100)
        assert progress.success == share


@pytest.mark.parametrize("flag", ["success", "is_success"])
def test_success_and_the_demonstrations_score_are_shown_everywhere(capsys, flag):
    settings = {"expert.demos": demonstrate(CARRY, carry, 8, flag=flag), "env.kwargs.flag": flag, "eval.every": 1000}
    run = mentee.train(CARRY, settings, "actors.count=0", "stop.steps=1000", "expert.cloning=200", run_dir="run")
    summary = run.summary
    assert 0 < summary["success"] == summary["score"] == rows(run)[-1]["success"]
    assert (summary["demos/score"], summary["demos/success"]) == (1, 1)
    assert summary["eval/success"] == summary["eval/score"]
    assert f"(demos 1.00)  success {summary['success']:.0%}" in capsys.readouterr().out

    app(["eval", "run", "--episodes", "10", "--json"], standalone_mode=False)
    result = json.loads(capsys.readouterr().out)
    assert (result["success"], result["demos/score"]) == (result["mean"], 1)
    app(["eval", "run", "--episodes", "10"], standalone_mode=False)
    said = capsys.readouterr().out
    assert f"{result['success']:.0%} of the episodes succeeded" in said
    assert "The demonstrations average 1.00, and 100% of them succeed" in said

    page = Path(mentee.report(run)).read_text()
    assert "success by steps" in page
    assert "Demonstrations" in page
    assert f"{summary['success']:.0%}" in page


def test_without_a_flag_there_is_no_success_rate():
    run = train("CartPole-v1", "ppo", batches=10)
    assert "success" not in run.summary.keys() | mentee.evaluate(run, episodes=2).keys()


def test_a_run_with_demonstrations_stops_once_it_nearly_always_succeeds():
    config, _ = resolved(CARRY, "expert.demos=any.json")
    for failures, reason in ((3, None), (2, "success")):
        progress = Progress(recent_successes=[False] * failures + [True] * (100 - failures))
        assert progress.reason_to_stop(config.stop) == reason


def test_a_run_that_finds_no_reward_says_so(capsys):
    settings = "actors.count=0", "stop.steps=3000", "env.max_steps=20"
    run = mentee.train("MountainCar-v0", *settings, run_dir="run")
    assert "found no reward: every episode has scored -20. Give it a few demonstrations" in run.summary["advice"]
    assert run.summary["advice"] in capsys.readouterr().out


@pytest.mark.parametrize(
    ("settings", "scores", "teacher", "words"),
    [
        ({}, [0, 0], 1, "expert.starts=0.5"),
        ({"expert.release": False}, [-90, -78], -83.8, "expert.release=true"),
        ({"algo.name": "bc"}, [-90, -78], -83.8, "Cloning goes no further"),
        ({}, [-90, -78], -83.8, "The pull has let go"),
        ({}, [-70, -60], -83.8, None),
        ({"expert.release": False}, [1] * 49 + [0], 1, None),
        ({}, [500, 500], 500, None),
    ],
)
def test_the_advice_fits_the_case(settings, scores, teacher, words):
    progress = Progress()
    progress.add(SampleResult(episodes=[Episode(score, 1, {}) for score in scores * 20]), window=100)
    advice = advise(progress, resolved("CartPole-v1", "expert.demos=any.json", settings)[0], TeacherScore(teacher))
    assert words in advice if words else advice is None


def test_a_small_score_keeps_its_digits(cli, monkeypatch):
    monkeypatch.setattr(Countdown, "_reward", lambda *_: 0.0004 / 3)
    assert (
        "score 0.00040"
        in cli("train", "tests.envs:Countdown-v0", "actors.count=0", "stop.steps=1", "--run-dir", "run").stdout
    )
    assert "Mean score 0.00040" in cli("eval", "run", "--episodes", 1).stdout


def test_episodes_that_never_end_are_pointed_out_early(cli, monkeypatch):
    monkeypatch.setattr("mentee.run.run._ROW_SECONDS", 0.01)
    endless = "tests.envs:Countdown-v0", "env.kwargs.lengths=[1e9]", "algo.name=reinforce", "env.count=2"
    lines = cli(
        "train", *endless, "actors.count=0", "stop.steps=2e4", "checkpoint.seconds=0.05", "--run-dir", "run"
    ).stdout.splitlines()
    first = next(number for number, line in enumerate(lines) if "No episode has ended" in line)
    assert "env.max_steps" in lines[first]
    assert "steps/s" in lines[first + 1]
    assert "2 of the episodes had not ended" in cli("eval", "run", "eval.max_steps=9", "--episodes", 2).stdout
