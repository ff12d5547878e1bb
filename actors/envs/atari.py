"""Atari 2600 games, stepped directly in ALE."""

import pickle
import re
from typing import Any

import numpy as np
from ale_py import Action, ALEInterface, LoggerMode, roms

from mentee.actors.envs.base import Emulator, Step
from mentee.actors.envs.gym.registry import find_spec
from mentee.actors.envs.screens import ATARI_KWARGS
from mentee.core.actions import DiscreteActions
from mentee.core.errors import MenteeError
from mentee.core.settings import EnvSettings
from mentee.core.spaces import Arrays, Image, Spaces


class AtariEmulator(Emulator):
    """Steps an Atari game in ALE, with the standard preprocessing.

    Frames are grey, and each is the maximum of a step's last two screens, which undoes the console's flicker. Sticky
    actions and no-op starts are drawn here, since ALE takes a new seed only by loading the ROM again.
    """

    defaults = {
        "frame_skip": 4,
        "frame_stack": 4,
        "size": (84, 84),
        "sticky": None,
        "noops": 30,
        "life_ends_episode": False,
    }
    frames_per_second = 60

    def __init__(self, settings: EnvSettings) -> None:
        super().__init__(settings)
        if unknown := settings.kwargs.keys() - ATARI_KWARGS:
            raise MenteeError(
                f"env.kwargs.{min(unknown)} does not apply to Atari, which takes {', '.join(ATARI_KWARGS)}. "
                "The rest are settings of their own, such as env.frame_skip and env.sticky."
            )
        kwargs = find_spec(settings.id).kwargs | settings.kwargs
        ALEInterface.setLoggerMode(LoggerMode.Error)
        self._ale = ale = ALEInterface()
        ale.setInt("random_seed", 0)
        ale.setFloat("repeat_action_probability", 0.0)
        ale.setInt("max_num_frames_per_episode", kwargs.get("max_num_frames_per_episode") or 0)
        rom = roms.get_rom_path(kwargs["game"])
        assert rom, "ale-py registers only games that it ships"
        ale.loadROM(rom)
        for name, choices, choose in (
            ("mode", ale.getAvailableModes(), ale.setMode),
            ("difficulty", ale.getAvailableDifficulties(), ale.setDifficulty),
        ):
            if kwargs.get(name) is not None:
                if kwargs[name] not in choices:
                    raise MenteeError(f"env.kwargs.{name}: {settings.id} has {', '.join(map(str, choices))}.")
                choose(kwargs[name])
        self._rng = np.random.default_rng(0)
        self._power_on = ale.cloneState(include_rng=True)
        self._actions = ale.getLegalActionSet() if kwargs.get("full_action_space") else ale.getMinimalActionSet()
        self.action_names = ["+".join(re.findall("UP|DOWN|LEFT|RIGHT|FIRE", action.name)) for action in self._actions]
        self._screens = [np.zeros(ale.getScreenDims(), np.uint8) for _ in range(2)]
        self.spaces = Spaces(
            images=(Image(shape=(*(settings.size or ()), 1)),),
            actions=DiscreteActions(count=len(self._actions)),
            stack=settings.frame_stack or 1,
        )

    def save(self) -> Any:
        # As bytes, since ALE's bindings report a leak for each state that is still there when Python exits.
        state = pickle.dumps(self._ale.cloneState())
        return state, self._held_action.value, self._lives, self._rng.bit_generator.state

    def restore(self, snapshot: Any, seed: int | None = None) -> None:
        state, held_action, self._lives, rng_state = snapshot
        self._ale.restoreState(pickle.loads(state))
        self._held_action = Action(held_action)
        self._steps_left = -1
        if seed is None:
            self._rng.bit_generator.state = rng_state
        else:
            self._rng = np.random.default_rng(seed)

    def ram(self) -> np.ndarray:
        return self._ale.getRAM()

    def screen(self) -> np.ndarray:
        return self._ale.getScreenRGB()

    def _reset(self, seed: int) -> Arrays:
        self._rng = np.random.default_rng(seed)
        # A reset alone keeps some of the console's memory, which would make an episode depend on the one before.
        self._ale.restoreState(self._power_on)
        self._ale.reset_game()
        self._held_action = Action.NOOP
        noops = self._rng.integers(self.settings.noops) + 1 if self.settings.noops else 0
        for _ in range(noops):
            self._ale.act(Action.NOOP)
            if self._ale.game_over():
                raise MenteeError(f"{self.settings.id} ends during its idle start. Lower env.noops.")
        self._lives = self._ale.lives()
        self._ale.getScreenGrayscale(self._screens[1])
        return self.spaces.encode(self._screens[1])

    def _step(self, action: int) -> Step:
        ale = self._ale
        sticky = self.settings.sticky
        earlier, latest = self._screens
        reward = 0
        frames = 0
        while frames < self._frame_skip and not ale.game_over():
            if frames == self._frame_skip - 1:
                ale.getScreenGrayscale(earlier)
            if not sticky or self._rng.random() >= sticky:
                self._held_action = self._actions[action]
            reward += ale.act(self._held_action)
            frames += 1
        ale.getScreenGrayscale(latest)
        if frames == self._frame_skip:
            np.maximum(earlier, latest, out=latest)
        lives_before = self._lives
        self._lives = ale.lives()
        life_lost = bool(self.settings.life_ends_episode) and self._lives < lives_before
        terminated = ale.game_over(with_truncation=False)
        return Step(self.spaces.encode(latest), reward, frames, terminated, ale.game_truncated(), life_lost)

    def close(self) -> None:
        # ALE's bindings report a leak for each of their objects that is still referred to when Python exits.
        del self._ale, self._power_on
