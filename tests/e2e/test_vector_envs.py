"""A user's vector environment, through the commands that follow training, and on Ray."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium
import pytest

import mentee
from tests.support.exported import assert_export_acts_as_load_does
from tests.support.live_run import until
from tests.support.runs import tiny, train
from tests.vector_envs import Native

POLES = "gymnasium.envs.classic_control.cartpole:CartPoleVectorEnv"


@pytest.mark.slow
def test_a_run_is_filmed_exported_and_imitated(cli):
    run = train(POLES, "ppo", "env.kwargs.max_episode_steps=12", "eval.every=32", "eval.episodes=2")
    assert max(json.loads(cli("eval", run.path, "--episodes", 9, "--json").stdout)["scores"]) == 12
    cli("eval", run.path, "--episodes", 1, "--video", "pole.mp4")
    assert Path("pole.mp4").stat().st_size
    with gymnasium.make("CartPole-v1") as env:
        assert_export_acts_as_load_does(run, env, "pole.onnx")
    cli("demos", "generate", run.path, "pole.json", "--episodes", 3)
    pupil = train(POLES, "dqn", "env.kwargs.max_episode_steps=12", "expert.demos=pole.json", run_dir="pupil")
    assert pupil.summary["updates"] > 0


@pytest.mark.slow
def test_a_hang_is_interrupted_and_its_episodes_are_not_scored():
    class Hanging(Native):
        def step(self, actions):
            if self._calls == 10:
                signal.pause()
            return super().step(actions)

    summary = train(Hanging, "ppo", "actors.timeout=0.5").summary
    assert (summary["reason"], summary["score"]) == ("steps", 3)


@pytest.mark.slow
def test_actors_share_the_rows_and_can_be_scaled(shared_ray, tmp_path):
    address, folder = shared_ray.get_runtime_context().gcs_address, tmp_path / "rows"

    def make(num_envs):
        with (tmp_path / "widths").open("a") as widths:
            print(num_envs, file=widths)
        return gymnasium.make_vec("CartPole-v1", num_envs)

    with ThreadPoolExecutor() as pool:
        settings = tiny("ppo") | {"env.count": 6, "actors.count": 1, "stop.steps": 1e9}
        training = pool.submit(mentee.train, make, settings, run_dir=folder, quiet=True)
        # A run that ends this soon has failed, and `result` raises its error.
        until(lambda: (training.done() and training.result()) or (folder / "metrics.jsonl").exists())
        try:
            mentee.scale("rows", 2, address)
            until(lambda: (tmp_path / "widths").read_text().split().count("3") == 2)
            steps = mentee.status("rows", address)["steps"]
            until(lambda: mentee.status("rows", address)["steps"] > steps)
        finally:
            mentee.stop("rows", address)
    assert training.result().summary["reason"] == "stopped"
    assert [width for width in (tmp_path / "widths").read_text().split() if width != "1"] == ["6", "3", "3"]
