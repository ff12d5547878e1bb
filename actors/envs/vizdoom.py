"""ViZDoom scenarios, stepped directly in the engine."""

import signal
import tempfile
from itertools import compress
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import psutil
import vizdoom

from mentee.actors.envs.base import Emulator, Step
from mentee.actors.envs.gym.registry import make_env
from mentee.core.actions import DiscreteActions
from mentee.core.errors import MenteeError, nearest
from mentee.core.settings import EnvSettings, StartPosition
from mentee.core.spaces import Arrays, Image, Spaces
from mentee.core.system.processes import Reaper, shielding_children

SCREEN = {"screen_resolution": vizdoom.ScreenResolution.RES_160X120, "screen_format": vizdoom.ScreenFormat.GRAY8}
# Without these sections in its config file, the engine creates a folder in the working directory.
_ENGINE_CONFIG = "".join(f"[{game}.AutoExec]\n" for game in ("Doom", "Heretic", "Hexen", "Strife", "Chex"))


class DoomEmulator(Emulator):
    """Steps a ViZDoom scenario, with discrete actions and only grey pixels as observations.

    The engine is a process of its own, which starts at the first reset. A tic is its word for a frame.
    """

    defaults = {
        "frame_skip": 4,
        "frame_stack": 1,
        "size": (60, 80),
        "buttons": None,
        "living_reward": None,
        "start": None,
    }
    frames_per_second = 35

    def __init__(self, settings: EnvSettings) -> None:
        super().__init__(settings)
        if "frame_skip" in settings.kwargs:
            raise MenteeError("env.kwargs.frame_skip does not apply to ViZDoom. Set env.frame_skip.")
        scenario = _scenario(settings)
        self.game = game = scenario.game
        self._presses = self._choose_buttons(scenario)
        buttons = [button.name for button in game.get_available_buttons()]
        self.action_names = ["+".join(compress(buttons, presses)) for presses in self._presses]
        game.set_config(SCREEN)
        if settings.living_reward is not None:
            game.set_living_reward(settings.living_reward)
        if settings.start:
            game.add_game_args("+sv_cheats 1")
            game.add_available_button(vizdoom.Button.TURN_LEFT_RIGHT_DELTA)
        # Count tics here, since the engine's own time limit drops the final frame, which is needed to bootstrap.
        self._tic_limit = game.get_episode_timeout() or -1
        game.set_episode_timeout(0)
        self._reaper: Reaper | None = None
        self.spaces = Spaces(
            images=(Image(shape=(*(settings.size or ()), 1)),),
            actions=DiscreteActions(count=len(self._presses)),
            stack=settings.frame_stack or 1,
        )

    def _choose_buttons(self, scenario: Any) -> list[list[float]]:
        """Set the engine's buttons, and return for each action which of them it presses."""
        names = self.settings.buttons
        known = vizdoom.Button.__members__
        if names:
            if unknown := set(names) - known.keys():
                name = min(unknown)
                raise MenteeError(f"env.buttons: ViZDoom has no button {name}.{nearest(name, known)}")
            self.game.set_available_buttons([known[name] for name in names])
            return np.eye(len(names)).tolist()
        if not isinstance(scenario.action_space, gymnasium.spaces.Discrete):
            raise MenteeError(f"{self.settings.id} has no discrete action set. Name its buttons in env.buttons.")
        return np.array(scenario.button_map, float).tolist()

    def action_for(self, button: vizdoom.Button) -> int | None:
        """Return the action that presses this button and no other, or None if there is none."""
        alone = [float(available == button) for available in self.game.get_available_buttons()]
        alone = alone[: len(self._presses[0])]
        return self._presses.index(alone) if any(alone) and alone in self._presses else None

    def ram(self) -> np.ndarray:
        names = ("POSITION_X", "POSITION_Y", "POSITION_Z", "ANGLE")
        return np.array([self.game.get_game_variable(getattr(vizdoom.GameVariable, name)) for name in names])

    def screen(self) -> np.ndarray | None:
        state = self.game.get_state()
        if state is None:
            return None
        return np.repeat(state.screen_buffer.reshape(120, 160, 1), 3, axis=2)

    def _start_engine(self) -> Reaper:
        """Start the engine, and return a reaper that removes its process and files if this process is killed."""
        scratch = Path(tempfile.mkdtemp(prefix="mentee-doom-"))
        config_file = scratch / "vizdoom.ini"
        config_file.write_text(_ENGINE_CONFIG)
        self.game.set_doom_config_path(str(config_file))
        with shielding_children(signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            self.game.init()
        children = (child.as_dict(["pid", "cmdline"]) for child in psutil.Process().children())
        engine = next(child for child in children if str(config_file) in (child["cmdline"] or ()))
        arguments = engine["cmdline"]
        instance = arguments[arguments.index("+viz_instance_id") + 1]
        return Reaper(engine["pid"], [scratch, *Path("/dev/shm").glob(f"ViZDoom*{instance}")])

    def _reset(self, seed: int) -> Arrays:
        if self._reaper is None:
            self._reaper = self._start_engine()
        self.game.set_seed(seed % 2**32)
        self.game.new_episode()
        if self.settings.start:
            self._move_to(self.settings.start, np.random.default_rng(seed))
        self._tics_left = self._tic_limit
        self._observation = self.spaces.encode(self.game.get_state().screen_buffer)
        return self._observation

    def _move_to(self, start: StartPosition, rng: np.random.Generator) -> None:
        heading = start.heading + rng.uniform(-start.spread, start.spread)
        clockwise = (self.game.get_game_variable(vizdoom.GameVariable.ANGLE) - heading + 180) % 360 - 180
        idle = [0.0] * len(self._presses[0])
        self.game.send_game_command(f"warp {start.x} {start.y}")
        self.game.make_action([*idle, clockwise])
        self.game.make_action([*idle, 0.0])

    def _step(self, action: int) -> Step:
        tics = self._frame_skip if self._tics_left < 0 else min(self._frame_skip, self._tics_left)
        reward = self.game.make_action(self._presses[action], tics)
        self._tics_left -= tics
        terminated = self.game.is_episode_finished()
        if not terminated:
            self._observation = self.spaces.encode(self.game.get_state().screen_buffer)
        truncated = self._tics_left == 0 and not terminated
        return Step(self._observation, reward, tics, terminated, truncated)

    def close(self) -> None:
        self.game.close()
        if self._reaper:
            self._reaper.dismiss()
            self._reaper = None


def gymnasium_actions(settings: EnvSettings) -> list[Any]:
    """Return, for each of the emulator's actions, the action of ViZDoom's Gymnasium environment that does the same."""
    scenario = _scenario(settings)
    if not settings.buttons:
        return list(range(scenario.action_space.n))
    available = [button.name for button in scenario.game.get_available_buttons()]
    if missing := set(settings.buttons) - set(available):
        raise MenteeError(f"The agent presses {min(missing)}, which Gymnasium's {settings.id} does not have.")
    presses = [[int(button == name) for button in available] for name in settings.buttons]
    if isinstance(scenario.action_space, gymnasium.spaces.Discrete):
        return [np.array(scenario.button_map).tolist().index(press) for press in presses]
    return list(np.array(presses, scenario.action_space.dtype))


def _scenario(settings: EnvSettings) -> Any:
    return make_env(settings).unwrapped
