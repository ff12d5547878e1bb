"""Finds an environment by its id, and picks the emulator for it."""

import importlib
import sys
from pathlib import Path
from typing import NamedTuple

import gymnasium
from gymnasium.envs.registration import EnvSpec

from mentee.actors.emulator import Emulator
from mentee.actors.gym import GymEmulator
from mentee.core.errors import MenteeError, nearest
from mentee.core.settings import EnvSettings
from mentee.core.spaces import Spaces

_FAMILY_SETTINGS = ("sticky", "noops", "life_ends_episode", "buttons", "living_reward", "start")


class UnknownEnvironment(MenteeError):
    """No environment is registered under the id."""


class Description(NamedTuple):
    settings: EnvSettings  # with the emulator's defaults filled in
    spaces: Spaces
    solved_score: float | None


def describe(settings: EnvSettings) -> Description:
    settings = with_defaults(settings)
    try:
        with make_emulator(settings) as emulator:
            return Description(settings, emulator.spaces, find_spec(settings.id).reward_threshold)
    except MenteeError:
        raise
    except (gymnasium.error.Error, ImportError) as error:
        raise MenteeError(f"env.id: {settings.id} cannot be made: {error}") from None
    except Exception as error:
        # Without kwargs, the fault is in the environment's code, and its author needs the traceback.
        if not settings.kwargs:
            raise
        raise MenteeError(f"env.kwargs do not fit {settings.id}: {type(error).__name__}: {error}") from None


def with_defaults(settings: EnvSettings) -> EnvSettings:
    spec = find_spec(settings.id)
    defaults = _emulator_class(spec).defaults
    for name in _FAMILY_SETTINGS:
        if getattr(settings, name) is not None and name not in defaults:
            raise MenteeError(f"env.{name} does not apply to {settings.id}. Leave it out.")
    if "sticky" in defaults:
        defaults = defaults | {"sticky": spec.kwargs.get("repeat_action_probability", 0.25)}
    unset = {name: value for name, value in defaults.items() if getattr(settings, name) is None}
    return settings.model_copy(update=unset)


def make_emulator(settings: EnvSettings) -> Emulator:
    return _emulator_class(find_spec(settings.id))(settings)


def make_unlimited(settings: EnvSettings) -> Emulator:
    """Without `env.max_steps`, which bounds what an agent plays and not what a demonstration may."""
    return make_emulator(settings.model_copy(update={"max_steps": None}))


def make_visible(settings: EnvSettings) -> Emulator:
    """One whose `screen` shows the game, if the environment can draw it."""
    if not is_built_in(settings.id):
        with gymnasium.make(settings.id, **settings.kwargs) as env:
            if "rgb_array" in env.metadata.get("render_modes", ()):
                settings = settings.model_copy(update={"kwargs": settings.kwargs | {"render_mode": "rgb_array"}})
    return make_unlimited(settings)


def is_built_in(env_id: str) -> bool:
    """Whether Mentee drives the engine itself, as it does ALE and ViZDoom."""
    return _emulator_class(find_spec(env_id)) is not GymEmulator


def find_spec(env_id: str) -> EnvSpec:
    module, colon, name = env_id.rpartition(":")
    if colon:
        _import_users_module(module)
    for provider in ("ale_py", "vizdoom.gymnasium_wrapper"):
        if name not in gymnasium.registry:
            importlib.import_module(provider)
    if name not in gymnasium.registry:
        in_a_namespace = [known for known in gymnasium.registry if known.endswith(f"/{name}")]
        hint = nearest(name, in_a_namespace) or nearest(name, gymnasium.registry) or " For your own, write module:Id."
        raise UnknownEnvironment(f"env.id: there is no environment {name}.{hint}")
    return gymnasium.registry[name]


def _import_users_module(module: str) -> None:
    if module.endswith(".py") or "/" in module or ":" in module or not all(module.split(".")):
        raise MenteeError("env.id: name the module as `import` would, such as maze:Maze-v0 for ./maze.py.")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MenteeError(
            f"env.id: cannot import {module}: {error}. Install it, or run from the folder that holds it."
        ) from None


def _emulator_class(spec: EnvSpec) -> type[Emulator]:
    # Imported on demand: each emulator's library adds to the start-up of runs that do not use it.
    if spec.entry_point == "ale_py.env:AtariEnv":
        from mentee.actors.atari import AtariEmulator

        return AtariEmulator
    if str(spec.entry_point).startswith("vizdoom."):
        from mentee.actors.doom import DoomEmulator

        return DoomEmulator
    return GymEmulator
