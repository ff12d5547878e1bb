"""Bad input ends with its name and a remedy, before Ray starts, and leaves nothing behind."""

import socket
from pathlib import Path

import numpy as np
import pytest

import mentee
from mentee import MenteeError
from tests.support.runs import files, resume, train

SECRET = "hunter2"


@pytest.fixture(autouse=True)
def no_ray(monkeypatch):
    monkeypatch.setattr("mentee.cluster.ray.session.ray_session", lambda *_: pytest.fail("Ray was about to start"))


@pytest.fixture
def closed_port():
    """Bound, so that nothing else can take it, but not listening."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("CartPole-v1 algo.gama=0.9", "algo.gama is not a setting. Did you mean algo.gamma?"),
        ("CartPole-v1 gamma=0.9", "Did you mean algo.gamma?"),
        ("CartPole-v1 actor.count=1", "Did you mean actors.count?"),
        ("CartPole-v1 algo.learning_rate=0.1", "Did you mean algo.rate?"),
        ("CartPole-v1 stop.after=3", "stop has steps, seconds, score, success, window."),
        ("CartPole-v1 algo.kl_clip=1", "algo.kl_clip is a setting of acktr, not of ppo."),
        ("CartPole-v1 algo.name=akctr", "Did you mean acktr?"),
        ("CartPole-v1 algo=ppo", "as in algo.name=ppo"),
        ("CartPole-v1 stop.steps 5", "Write each as key=value"),
        ("CartPole-v1 algo.gamma=1.5", "algo.gamma: should be less than or equal to 1, not 1.5."),
        ("CartPole-v1 algo.gamma=", "algo.gamma: should be a valid number, and cannot be left empty."),
        ("CartPole-v1 algo.rate=.nan", "algo.rate: should be"),
        ("CartPole-v1 algo.steps=1e12", "algo.steps: should be less than or equal to 1000000"),
        ("CartPole-v1 stop.steps=1M", "not '1M'. Write a count as 1000000 or 1e6."),
        ("CartPole-v1 network.hidden=64,64", "Write a list in brackets"),
        ("CartPole-v1 env.sticky=0.1", "env.sticky does not apply to CartPole-v1"),
        ("CartPole-v1 actors.count=9 env.count=8 actors.lag=0", "9 actors cannot share 8 environments in lock-step"),
        ("pong env.sticky=true", "env.sticky: should be a number, not True."),
        ("my-way-home env.size=[10,10]", "shrink a 10×10 image to nothing"),
        ("my-way-home env.buttons=[MOVE_FORWRD]", "Did you mean MOVE_FORWARD?"),
        ("my_way_home", "Did you mean my-way-home?"),
        ("cartpole-v1", "Did you mean CartPole-v1?"),
        ("Breakout-v5", "Did you mean ALE/Breakout-v5?"),
        ("absent:Maze-v0", "cannot import absent"),
        ("absent.yaml", "Cannot read absent.yaml"),
        ("my-way-home expert.demos=my-way-home-planer", "Did you mean my-way-home-planner?"),
        (f"CartPole-v1 replay.ur=redis://:{SECRET}@127.0.0.1", "Did you mean replay.url?"),
        (f"CartPole-v1 redis://:{SECRET}@127.0.0.1", "is not a setting"),
        (f"CartPole-v1 replay=redis://:{SECRET}@127.0.0.1", "replay is a group of settings"),
    ],
)
def test_a_mistake_is_named_with_its_remedy(tmp_path, arguments, message):
    with pytest.raises(MenteeError) as refusal:
        mentee.train(*arguments.split(), run_dir="run")
    assert message in str(refusal.value)
    assert SECRET not in str(refusal.value)
    assert list(tmp_path.iterdir()) == []


def test_a_damaged_or_mismatched_demonstration_is_named(record):
    np.savez("acrobot.npz", **record("Acrobot-v1", episodes=1))
    Path("cut.npz").write_bytes(Path("acrobot.npz").read_bytes()[:-100])
    for name, fault in (("acrobot.npz", "its observations have shape"), ("cut.npz", "it is damaged")):
        with pytest.raises(MenteeError, match=rf"{name}: {fault}.* use one that fits"):
            mentee.train("CartPole-v1", f"expert.demos={name}", run_dir="run")
    assert not Path("run").exists()


def test_the_command_shows_one_line_without_a_traceback_or_password(cli, closed_port):
    done = cli("train", "CartPole-v1", f"replay.url=redis://:{SECRET}@127.0.0.1:{closed_port}", status=1)
    (line,) = (done.stdout + done.stderr).splitlines()
    assert line.startswith(f"Error: Redis at redis://127.0.0.1:{closed_port} cannot be reached. Start it")
    assert SECRET not in line


def test_a_run_is_neither_overwritten_nor_changed_into_another():
    run = train("CartPole-v1", "ppo").path
    before = files(run)
    with pytest.raises(MenteeError, match=r"run already holds a run. Go on with `mentee resume run`"):
        mentee.train("Acrobot-v1", run_dir=run)
    for change in ("algo.name=a2c", "env.id=Acrobot-v1", "network.hidden=[8]"):
        with pytest.raises(MenteeError, match=f"{change.partition('=')[0]} cannot change within a run"):
            resume(run, change, batches=3)
    with pytest.raises(MenteeError, match="Acrobot-v1 has other observations or actions"):
        mentee.evaluate(run, "env.id=Acrobot-v1")
    assert files(run) == before


@pytest.mark.parametrize("command", [mentee.resume, mentee.evaluate, mentee.load])
def test_a_folder_without_a_run_is_named(tmp_path, command):
    with pytest.raises(MenteeError, match="absent is not a run's folder"):
        command("absent")
    assert list(tmp_path.iterdir()) == []
