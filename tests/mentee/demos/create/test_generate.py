"""Demonstrations from a search or a trained run, and the report of where more are needed."""

import json
from pathlib import Path

import cv2
import gymnasium
import numpy as np
import pytest

import mentee
from mentee import MenteeError
from mentee.actors.evaluation import Evaluator
from mentee.demos.convert import convert
from mentee.demos.create.generate import generate_file
from mentee.demos.gaps import report_gaps
from mentee.demos.info import inspect
from mentee.run.folder import RunFolder
from mentee.run.trained import open_trained
from tests.support.demos import LEDGE, MAP, ledge_games, resolved, saved
from tests.support.runs import resume, train


def scores_in_gymnasium(log):
    """Played without any of Mentee's code."""
    env = gymnasium.make(LEDGE)
    for game in log["games"]:
        env.reset(seed=game["seed"])
        yield sum(env.step(action)[1] for action in game["actions"])


def test_exploring_and_then_following_give_winning_games_from_different_starts():
    log = json.loads(Path(ledge_games(episodes=12)).read_text())
    assert list(scores_in_gymnasium(log)) == [1] * 12
    assert len({game["seed"] for game in log["games"]}) == 12
    # The beam's phase differs, so one episode's presses do not serve for all.
    assert len({tuple(game["actions"]) for game in log["games"]}) > 2
    assert log["search_steps"] > sum(len(game["actions"]) for game in log["games"])
    assert Path(ledge_games("again.json", episodes=12)).read_text() == Path("ledge.json").read_text()


def test_detours_are_recovered_from_and_corrected():
    settings = {"expert.demos": ledge_games(episodes=1), "expert.detours": 0.2, "expert.episodes": 5}
    log = generate_file(*resolved(LEDGE, MAP, settings), Path("more.json"))
    assert list(scores_in_gymnasium(log.model_dump())) == [1] * 5
    assert any(game.expert_actions() != game.actions for game in log.games)


def test_a_recording_at_another_frame_skip_is_searched_once_and_kept(shared):
    settings = {
        "search.score": 100,
        "expert.episodes": 2,
        "expert.cloning": 2,
        "expert.cache": 5000,
        "expert.starts": 0.5,
    }
    run = train("montezuma-first-room", "ppo", settings, {"expert.demos": shared / "demos/montezuma_revenge.json"})
    (searched,) = RunFolder(run).read_config()["expert"]["demos"]
    facts = inspect(Path(searched), "montezuma-first-room")
    assert (facts["scores"], facts["misfits"]) == ([100, 100], [])
    assert run.summary["search_steps"] > sum(facts["steps"])
    assert resume(run, batches=3).summary["expert_steps"] == sum(facts["steps"])
    assert list(RunFolder(run).demonstrations.iterdir()) == [Path("run/demonstrations", Path(searched).name)]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"map.near": [99]}, "its memory holds 35 numbers"),
        ({"search.until": [99, 1], "search.score": None}, r"search\.until has an address"),
        ({"map.near": []}, "a search needs a map"),
        ({"expert.demos": "missing.json"}, "missing.json"),
        ({"env.id": "Pendulum-v1"}, "need Discrete actions"),
    ],
)
def test_a_search_that_cannot_work_says_why(settings, cause):
    with pytest.raises(MenteeError, match=cause):
        generate_file(*resolved(LEDGE, MAP, settings), Path("out.json"))


def test_a_trained_run_plays_demonstrations(cli):
    run = train("CartPole-v1", "ppo")
    cli("demos", "generate", run.path, "all.json", "--episodes", 20)
    scores = inspect(Path("all.json"), "CartPole-v1")["scores"]
    cli("demos", "generate", run.path, "good.npz", "--episodes", 20, "--least", 20)
    assert inspect(Path("good.npz"), "CartPole-v1")["scores"] == [score for score in scores if score >= 20]
    assert min(scores) < 20
    assert scores != mentee.evaluate(run, episodes=20)["scores"]


@pytest.mark.parametrize("missing", [range(6, 12), range(17, 27)])
def test_the_report_of_gaps_points_to_the_stretch_that_was_cut(missing):
    convert(Path(ledge_games(episodes=30)), Path("whole.npz"), LEDGE)
    arrays = {name: array for name, array in np.load("whole.npz").items() if array.ndim and "final" not in name}
    kept = ~np.isin(arrays["observations"][:, 0], missing)
    arrays["truncations"] = np.append(~kept[1:], False)
    cut = saved({name: array[kept] for name, array in arrays.items()})
    cloning = {"expert.demos": cut, "expert.cloning": 600, "expert.cloning_rate": 0.01, "expert.batch": 64}
    run = train(LEDGE, "bc", cloning, "network.hidden=[64]", "expert.cache=10000", batches=1)
    worst, *_ = gaps = report_gaps(open_trained(run, []), Path("gaps"), episodes=40)
    assert worst["place"][0] in missing
    assert sum(gap["games"] for gap in gaps if gap["place"][0] in missing) > 0.7 * sum(gap["games"] for gap in gaps)
    assert cv2.imread(f"gaps/{worst['picture']}")[0, :, 0].argmax() == worst["place"][0]
    assert inspect(Path("gaps", worst["start"]), LEDGE)["steps"] == [max(1, worst["step"] - 8)]


@pytest.mark.slow
def test_a_search_on_ray_finds_what_one_process_does(request):
    recording = resolved(LEDGE, MAP, {"expert.demos": ledge_games(episodes=1), "expert.episodes": 2})
    alone = generate_file(*recording, Path("alone.json"))
    request.getfixturevalue("shared_ray")
    assert generate_file(*recording, Path("ray.json"), announce=(said := []).append) == alone
    assert "8 at a time" in said[0]


def test_a_runs_episodes_and_its_gaps_begin_where_no_demonstration_did(cli, monkeypatch):
    cli("demos", "generate", "MountainCar-v0", "script.json")
    run = train("MountainCar-v0", "ppo", "expert.demos=script.json", "env.max_steps=5").path
    heir = train("MountainCar-v0", "ppo", "env.max_steps=5", run_dir="heir").path
    for name in (run, heir):
        cli("demos", "generate", name, f"{name}.json")
    seeds = [game["seed"] for log in Path().glob("*.json") for game in json.loads(log.read_text())["games"]]
    looked_at, play = [], Evaluator.play
    monkeypatch.setattr(Evaluator, "play", lambda *call: looked_at.extend(play(*call)) or looked_at)
    cli("demos", "gaps", run, "gaps")
    seeds += [game.seed for game in looked_at]
    assert len(set(seeds)) == len(seeds) == 3 * 14 + 20


@pytest.mark.parametrize(
    ("source", "cause"),
    [("my-way-home-planner", "plays VizdoomMyWayHome"), ("mine.json", "mine.json, a search needs a map")],
)
def test_generate_uses_what_was_named(cli, source, cause):
    assert cause in cli("demos", "generate", "MountainCar-v0", "out.json", f"expert.demos={source}", status=1).stderr
    cli("demos", "generate", "MountainCar-v0", "out.json", "expert.demos=out.json", "--episodes", 1)
