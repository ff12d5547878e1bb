"""The ONNX file, and the video."""

import json
import os
import subprocess
import sys

import cv2
import gymnasium
import numpy as np
import pytest
import torch

import mentee
from mentee import MenteeError
from mentee.core.nn.exported_policy import _ImageReader
from mentee.core.spaces import Image
from tests.conftest import ROOT
from tests.support.exported import Exported, assert_export_acts_as_load_does
from tests.support.runs import train

WITHOUT_MENTEE = """
import json, sys, numpy, onnxruntime
observations = numpy.float32(json.load(sys.stdin))
print(onnxruntime.InferenceSession("policy.onnx").run(["action"], {"observation": observations})[0].tolist())
assert "torch" not in sys.modules
"""


@pytest.mark.parametrize("name", ["ppo", "sac"])
@pytest.mark.slow
def test_a_new_process_normalises_and_scales_as_load_does(cli, tmp_path, name):
    """The observations run into millions, and the bounds are lopsided."""
    run = train("tests.envs:Bounded-v0", name, "algo.rate=0.1", batches=4)
    done = cli("export", "run", "policy.onnx", "--greedy", env=os.environ if name == "ppo" else None)
    said = (
        "Wrote policy.onnx. Its inputs: observation, float32[batch, 2].",
        "For its score: mentee eval run eval.greedy=true",
    )
    assert (tuple(done.stdout.splitlines()), done.stderr) == (said, "")
    observations = (np.random.default_rng(0).random((50, 2)) * [2**24, 3]).round().tolist()
    output = subprocess.check_output([sys.executable, "-c", WITHOUT_MENTEE], input=json.dumps(observations).encode())
    agent, actions = mentee.load(run, greedy=True), np.float32(json.loads(output))
    np.testing.assert_allclose(actions, list(map(agent.act, observations)), atol=1e-5)
    assert len(np.unique(actions, axis=0)) > 10
    assert all(action in gymnasium.make("tests.envs:Bounded-v0").action_space for action in actions)
    assert str(ROOT).encode() not in (tmp_path / "policy.onnx").read_bytes()


@pytest.mark.parametrize(
    ("env_id", "more"),
    [
        ("ALE/Pong-v5", ["network.memory=4", "network.blank=[0,9]"]),
        ("VizdoomBasic-v1", ["env.buttons=[ATTACK,MOVE_LEFT]"]),
    ],
)
@pytest.mark.slow
def test_it_plays_gymnasiums_own_atari_and_doom(env_id, more):
    run = train(env_id, "ppo", "env.count=2", *more, batches=1)
    with mentee.load(run).make_env() as env:
        assert len(assert_export_acts_as_load_does(run, env, "policy.onnx", steps=20)) == 40


@pytest.mark.parametrize(
    ("native", "shape"),
    [
        ((210, 160, 3), (84, 84, 1)),
        ((120, 160, 3), (60, 80, 1)),
        ((240, 320, 3), (60, 80, 3)),
        ((200, 40, 6), (84, 84, 6)),
    ],
)
def test_images_are_read_as_opencv_reads_them(native, shape):
    image, pixels = (
        Image(shape=shape, native_shape=native),
        np.random.default_rng(0).integers(256, size=native, dtype="u1"),
    )
    errors = np.abs(_ImageReader(image)(torch.tensor(pixels[None]))[0].numpy() - image.encode(pixels))
    assert errors.max() <= 1
    # Where it enlarges, OpenCV has fewer bits.
    assert errors.mean() < (0.01 if native[1] > shape[1] else 0.2)


def test_by_default_an_export_draws_as_eval_and_the_agent_do():
    run = train("tests.envs:Lamp-v0", "ppo", "network.encoder=impala", "network.channels=[2]", "algo.rate=0.01")
    mentee.export(run, "policy.onnx")
    assert mentee.evaluate(run, episodes=1)["mode"] == "sampled"
    observation = np.zeros((36, 36, 3), np.uint8)
    shares = [
        np.mean([actor.act(observation) for _ in range(2000)]) for actor in (mentee.load(run), Exported("policy.onnx"))
    ]
    assert 0 < shares[1] < 1
    assert shares[0] == pytest.approx(shares[1], abs=0.08)


@pytest.mark.parametrize("file", ["game.mp4", "my videos/game.webm"])
def test_a_video_shows_the_first_episode_and_changes_no_score(file):
    run = train("CartPole-v1", "ppo")
    scores = mentee.evaluate(run, episodes=3, video=file)["scores"]
    assert scores == mentee.evaluate(run, episodes=3)["scores"]
    video = cv2.VideoCapture(file)
    frames = [frame for _ in range(1000) if (frame := video.read()[1]) is not None]
    assert (len(frames), frames[0].shape, video.get(cv2.CAP_PROP_FPS)) == (scores[0] + 1, (400, 600, 3), 50)
    assert np.abs(frames[0].astype(int) - frames[-1]).max() > 100


def test_files_that_cannot_be_made_are_refused(tmp_path):
    run = train("tests.envs:Countdown-v0", "ppo")
    for attempt, message in [
        (lambda: mentee.evaluate(run, video="game.mp4"), "does not draw itself"),
        (lambda: mentee.evaluate(run, video="game.gif"), r"ends in \.mp4 or \.webm"),
        (lambda: mentee.export(run, "run/config.yaml"), r"ends in \.onnx"),
    ]:
        with pytest.raises(MenteeError, match=message):
            attempt()
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


def test_the_manual_says_that_only_act_refuses_a_nan(trained):
    mentee.export(run := trained("Pendulum-v1", "sac"), "policy.onnx")
    assert np.isnan(Exported("policy.onnx").act([0, 0, np.nan])).all()
    with pytest.raises(MenteeError, match="holds NaN"):
        mentee.load(run).act([0, 0, np.nan])
    assert "a NaN in an observation gives" in " ".join((ROOT / "docs" / "using.md").read_text().split())
