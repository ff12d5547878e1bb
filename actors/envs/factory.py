"""Picks the emulator for an environment, and describes it."""

from contextlib import closing, suppress
from typing import NamedTuple

import gymnasium
from gymnasium.envs.registration import EnvSpec

from mentee.actors.envs.base import Emulator
from mentee.actors.envs.gym.contract import BrokenContract
from mentee.actors.envs.gym.registry import find_spec, make_env, refuse_one_shared_env
from mentee.actors.envs.gymnasium import GymEmulator
from mentee.actors.envs.screens import engine_of, for_screens
from mentee.actors.envs.watchdog import watchdog_for_this_thread
from mentee.core.errors import MenteeError
from mentee.core.seeds import Purpose, derive_seed, seed_global_generators
from mentee.core.settings import EnvSettings
from mentee.core.spaces import Spaces

_FAMILY_SETTINGS = ("sticky", "noops", "life_ends_episode", "buttons", "living_reward", "start")
_GYMNASIUM_SETTINGS = ("wrappers", "metrics", "masks")
_PROBES = 2


class EnvDescription(NamedTuple):
    settings: EnvSettings  # with the emulator's defaults filled in
    spaces: Spaces
    solved_score: float | None


def describe_env(settings: EnvSettings, timeout: float | None = None) -> EnvDescription:
    try:
        refuse_one_shared_env(settings)
        settings = with_defaults(for_screens(settings))
        if settings.masks is None:
            settings = settings.model_copy(update={"masks": _shows_masks(settings, timeout)})
        with make_emulator(settings) as emulator:
            return EnvDescription(settings, emulator.spaces, find_spec(settings.id).reward_threshold)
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
    for name in _GYMNASIUM_SETTINGS:
        if getattr(settings, name) and name not in defaults:
            raise MenteeError(
                f"env.{name} does not apply to {settings.id}, which Mentee steps without Gymnasium. Leave it out, or "
                "give a function that makes the environment."
            )
    if "sticky" in defaults:
        defaults = defaults | {"sticky": spec.kwargs.get("repeat_action_probability", 0.25)}
    unset = {name: value for name, value in defaults.items() if getattr(settings, name) is None}
    return settings.model_copy(update=unset)


def make_emulator(settings: EnvSettings, seed: int = 0) -> Emulator:
    """`seed` is for whatever the environment draws while it is made."""
    kind = _emulator_class(find_spec(settings.id))
    seed_global_generators(seed)
    try:
        return kind(settings)
    except SystemExit as request:
        raise MenteeError(f"{settings.id} called sys.exit({request.code!r}) while it was being made.") from None


def make_unlimited(settings: EnvSettings) -> Emulator:
    """Without `env.max_steps`, which bounds what an agent plays and not what a demonstration may."""
    return make_emulator(settings.model_copy(update={"max_steps": None}))


def visible(settings: EnvSettings) -> EnvSettings:
    """Those under which an emulator's `screen` shows the game, if the environment can draw it."""
    if is_built_in(settings.id):
        return settings
    drawing = settings.model_copy(update={"kwargs": settings.kwargs | {"render_mode": "rgb_array"}})
    # A function that makes the environment need not take that argument.
    with make_env(settings) as env:
        draws = "rgb_array" in env.metadata.get("render_modes", ())
    with suppress(TypeError):
        if draws:
            make_env(drawing).close()
            return drawing
    return settings


def is_built_in(env_id: str) -> bool:
    """Whether Mentee drives the engine itself, as it does ALE and ViZDoom."""
    return _emulator_class(find_spec(env_id)) is not GymEmulator


def _shows_masks(settings: EnvSettings, timeout: float | None) -> bool:
    """A reset that keeps failing or hanging is left for training to meet, which reports it in full."""
    if is_built_in(settings.id):
        return False
    with closing(watchdog_for_this_thread(timeout)) as watchdog:
        for attempt in range(_PROBES):
            with make_emulator(settings) as emulator:
                try:
                    watchdog.call = object()
                    return emulator.shows_masks(derive_seed(0, Purpose.LEARNER, attempt))
                except BrokenContract:
                    raise
                except Exception:
                    continue
                finally:
                    watchdog.call = None
    return False


def _emulator_class(spec: EnvSpec) -> type[Emulator]:
    # Imported on demand: each emulator's library adds to the start-up of runs that do not use it.
    if (engine := engine_of(spec.entry_point)) == "ale_py":
        from mentee.actors.envs.atari import AtariEmulator

        return AtariEmulator
    if engine == "vizdoom":
        from mentee.actors.envs.vizdoom import DoomEmulator

        return DoomEmulator
    return GymEmulator
