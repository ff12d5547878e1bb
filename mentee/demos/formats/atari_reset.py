"""Reads the `.demo` files of openai/atari-reset. They are pickles, but nothing that one names is ever called."""

import pickle
import re
import struct
from pathlib import Path
from typing import Any, NamedTuple

from mentee.actors.envs.factory import describe_env, make_emulator
from mentee.actors.envs.gym.registry import find_spec
from mentee.core.errors import MenteeError
from mentee.core.settings import EnvSettings
from mentee.demos.logs.action_log import ActionLog, atari_log

_STRUCT_FORMATS = {"f8": "<d", "f4": "<f", "i8": "<q", "i4": "<i", "u1": "<B"}
# How many idle frames a recording may begin with that today's ALE does not count, in the order in which they are tried.
_IDLE_FRAMES_TO_DROP = (0, 4, 1, 2, 3, 5, 6, 7, 8)


class _Presses(NamedTuple):
    """One episode: for each frame, an index into the game's minimal action set, and a reward."""

    actions: list[int]
    rewards: list[float]


def read_demo(path: Path, env: EnvSettings | None) -> ActionLog:
    """Read a recording of the game that `env` names or, without one, of the game that the file is named after.

    The ALE that made these files counted a few more idle frames at the start. How many is found by playing it.
    """
    from ale_py import Action

    presses = _read_presses(path)
    rom = _rom_of(env.id) if env else _rom_named(path.stem)
    # Only the rewards matter here, so the frames are as small as can be.
    log_env = atari_log(rom, [0], 0).env
    settings = describe_env(log_env.model_copy(update={"kwargs": {}, "size": (1, 1)})).settings
    with make_emulator(settings) as emulator:
        names = [name.replace("+", "") or "NOOP" for name in emulator.action_names]
        if not all(0 <= action < len(names) for action in presses.actions):
            raise MenteeError(f"it has an action that {rom} lacks, so it may be of another game")
        for dropped in _IDLE_FRAMES_TO_DROP:
            actions = presses.actions[dropped:]
            rewards = presses.rewards[dropped:]
            if not actions or any(presses.actions[:dropped]):
                continue
            emulator.reset(0)
            if all(emulator.step(action).reward == reward for action, reward in zip(actions, rewards, strict=True)):
                ale_actions = [Action.__members__[names[action]].value for action in actions]
                return atari_log(rom, ale_actions, sum(rewards))
    raise MenteeError(f"its presses do not earn its rewards in {rom}, so it may be of another game")


class _Inert:
    """Stands in for NumPy's types and arrays. The arrays are emulator states, which today's ALE cannot load."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        pass


def _scalar(dtype: _Inert, data: bytes) -> Any:
    return struct.unpack(_STRUCT_FORMATS[dtype.arguments[0]], data)[0]


class _Unpickler(pickle.Unpickler):
    """Loads plain data and NumPy's scalars, and refuses every other class or function."""

    def find_class(self, module: str, name: str) -> Any:
        # Each gets a function of its own, since a pickle can set attributes on whatever it is handed.
        if module in ("numpy", "numpy.core.multiarray", "numpy._core.multiarray"):
            if name == "scalar":
                return lambda dtype, data: _scalar(dtype, data)
            if name in ("dtype", "ndarray", "_reconstruct"):
                return lambda *arguments: _Inert(*arguments)
        wanted = f"{module}.{name}"[:100]
        raise MenteeError(f"it asks for {wanted!r}, which could run code; a recording holds only numbers")


def _read_presses(path: Path) -> _Presses:
    try:
        with path.open("rb") as file:
            content = _Unpickler(file).load()
        actions = content["actions"]
        rewards = list(map(float, content["rewards"]))
        if not actions or len(actions) != len(rewards) or not all(isinstance(action, int) for action in actions):
            raise ValueError("it should have one whole number and one reward for each frame")
    except MenteeError, OSError:
        raise
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise MenteeError(f"it is damaged, or not a recording of openai/atari-reset ({error!r:.200})") from None
    return _Presses(list(actions), rewards)


def _rom_of(env_id: str) -> str:
    kwargs = find_spec(env_id).kwargs
    if "game" not in kwargs:
        raise MenteeError(f"it is of an Atari game, which {env_id} is not")
    return str(kwargs["game"])


def _rom_named(stem: str) -> str:
    """Return the ROM with the longest name that the file's name begins with."""
    from ale_py import roms

    letters = re.sub("[^a-z0-9]", "", stem.lower())
    named = [rom for rom in roms.get_all_rom_ids() if letters.startswith(rom.replace("_", ""))]
    if not named:
        raise MenteeError("it does not say which game it is of; name the file after the game, or give --env")
    return max(named, key=len)
