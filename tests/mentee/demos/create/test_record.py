"""`demos record`, driven by real key presses on a virtual screen."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

import mentee
from mentee import MenteeError
from mentee.demos.create.keyboard import Keyboard
from mentee.demos.info import inspect
from tests.support.demos import games, logged
from tests.support.live_run import until
from tests.support.runs import train

pytestmark = pytest.mark.slow

CLIFF = "CliffWalking-v1", "cliff.json", "--keys", "up,right,down,left", "--speed", 15
AROUND_THE_CLIFF = ["Up", *["Right"] * 11, "Down"]


@pytest.fixture(scope="module")
def display():
    if not (shutil.which("Xvfb") and shutil.which("xdotool")):
        pytest.skip("needs Xvfb and xdotool on the PATH")
    with subprocess.Popen(["Xvfb", "-displayfd", "1", "-nolisten", "tcp"], stdout=subprocess.PIPE, text=True) as server:
        yield os.environ | {"DISPLAY": f":{server.stdout.readline().strip()}", "SDL_VIDEO_X11_WMCLASS": "recorder"}
        server.terminate()


class Player:
    def __init__(self, process, display):
        self.process, self._display = process, display

    def do(self, *arguments):
        return subprocess.run(["xdotool", *arguments], env=self._display, capture_output=True, text=True).stdout

    def status(self):
        return self.do("search", "--onlyvisible", "--class", "recorder", "getwindowname")

    def tap(self, *keys):
        """Each waits until the window's title shows what it did."""
        for key in keys:
            before = self.status()
            self.do("key", "--delay", "0", key)
            until(lambda before=before: self.status() != before, 30)

    def hold(self, keys, steps):
        self.do("keydown", *keys)
        until(lambda: int(self.status().split("Step ")[1].split()[0]) in steps, 30)
        self.do("keyup", *keys)


@contextmanager
def recording(display, *arguments):
    command = [sys.executable, "-m", "mentee", "demos", "record", *map(str, arguments)]
    with subprocess.Popen(command, env=display) as process:
        try:
            player = Player(process, display)
            until(lambda: process.poll() is not None or "Step" in player.status(), 120)
            player.do("search", "--class", "recorder", "windowfocus", "--sync")
            time.sleep(0.3)
            yield player
        finally:
            process.kill()


def games_in(name):
    return json.loads(Path(name).read_text())["games"] if Path(name).exists() else []


def test_a_recorded_episode_outlives_a_crash_and_trains_an_agent(display):
    with recording(display, *CLIFF) as player:
        player.tap("Up", "Up", "Up", "BackSpace", "BackSpace", *AROUND_THE_CLIFF[1:])
        until(lambda: games_in("cliff.json"), 30)
        player.tap("Left")
    assert [(game["actions"], game["score"]) for game in games_in("cliff.json")] == [([0, *[1] * 11, 2], -13)]
    cloning = "expert.demos=cliff.json", "expert.cloning=200", "expert.cloning_rate=0.02", "env.max_steps=50"
    assert mentee.evaluate(train("CliffWalking-v1", "bc", *cloning), "eval.greedy=true", episodes=1)["mean"] == -13


def test_a_game_goes_on_from_a_saved_state_whose_lead_in_is_not_learnt(display):
    start = logged({"env": {"id": "CliffWalking-v1"}, "games": [{"seed": 0, "score": -3, "actions": [3, 3, 0]}]})
    shutil.copy(start, "cliff.json")
    with recording(display, *CLIFF, "--from", start) as player:
        player.tap("Up", "Delete", "Right", "Right", "Escape")
        assert player.process.wait(30) == 0
    assert games_in("cliff.json")[1]["actions"] == [3, 3, 0, 1, 1]
    assert games("CliffWalking-v1", "cliff.json")[1].actions[:, 0].tolist() == [1, 1]


def test_atari_takes_keys_together_and_rewinds_exactly(display):
    with recording(display, "ALE/SpaceInvaders-v5", "game.json", "--speed", 6) as player:
        player.hold(["Right", "space"], range(120, 1000))
        player.hold(["BackSpace"], range(100))
        player.hold(["Left"], range(130, 1000))
        player.tap("Escape")
        assert player.process.wait(30) == 0
    (game,) = games_in("game.json")
    assert {3, 4} <= set(game["actions"])
    assert game["actions"][100:].count(4) == 0
    assert inspect(Path("game.json"), "ALE/SpaceInvaders-v5")["scores"] == [game["score"]]


def test_doom_is_recorded(display):
    with recording(display, "VizdoomMyWayHome-v1", "game.json", "--speed", 5) as player:
        player.hold(["Up"], range(10, 500))
        player.hold(["BackSpace"], range(8))
        player.tap("Left", "Escape")
        assert player.process.wait(30) == 0
    assert inspect(Path("game.json"), "VizdoomMyWayHome-v1")["episodes"] == 1


def test_without_a_screen_it_says_so(cli):
    blind = {name: value for name, value in os.environ.items() if "DISPLAY" not in name}
    assert "needs a screen" in cli("demos", "record", "CartPole-v1", "pole.json", status=1, env=blind).stderr


def test_keys_pick_the_action_that_takes_most_of_them():
    joystick = Keyboard(range(4), ["", "FIRE", "RIGHT", "RIGHT+FIRE"], None)
    assert [joystick.action(held) for held in (set(), {"up"}, {"right", "up"}, {"right", "space"})] == [0, 0, 2, 3]
    digits = Keyboard(range(5, 8), (), None)
    assert [digits.action(held) for held in (set(), {"2"})] == [None, 7]
    for count, keys in ((11, None), (2, "left"), (2, "left,left")):
        with pytest.raises(MenteeError, match=f"{count} different entries"):
            Keyboard(range(count), (), keys)
