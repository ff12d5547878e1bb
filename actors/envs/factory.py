"""Chooses the `Emulator` class for an environment id, fills in its default settings, and makes it.

To add an emulator, write its class as `base.py` describes, and then:

1. Add a branch for it to `_emulator_class`, below. That function is given the id's entry in Gymnasium's registry, so
   the ids must be registered there. If importing a module registers them, list it in `_BUILT_IN` in `gym/providers.py`.
   Test the entry's `entry_point`, since `engine_of` knows only Atari and ViZDoom.
2. Declare any settings of its own in `EnvSettings` (`core/settings.py`) with a default of None. List them in the
   class's `defaults`, and in `_ENGINE_SETTINGS` here, so that other emulators refuse them. If one does not change how
   actions play out, list it in `_PRESENTATION` in `core/settings.py`, so that demonstrations may differ in it.
3. If it preprocesses observations, make `make_env_as_in_training` in `screens.py` do the same for `agent.make_env()`.

Every class but `GymEmulator` counts as built in: it must work in a forked process, and its snapshots must be exact.
"""

from contextlib import closing, suppress
from typing import NamedTuple

import gymnasium
from gymnasium.envs.registration import EnvSpec

from mentee.actors.envs.base import Emulator
from mentee.actors.envs.gym.contract import BrokenContract
from mentee.actors.envs.gym.registry import find_spec, make_env, refuse_one_shared_env
from mentee.actors.envs.gymnasium import GymEmulator
from mentee.actors.envs.screens import engine_of, with_screen_defaults
from mentee.actors.envs.watchdog import watchdog_for_this_thread
from mentee.core.errors import MenteeError
from mentee.core.seeds import Purpose, derive_seed, seed_global_generators
from mentee.core.settings import EnvSettings
from mentee.core.spaces import Spaces

_ENGINE_SETTINGS = ("sticky", "noops", "life_ends_episode", "buttons", "living_reward", "start")
_GYMNASIUM_SETTINGS = ("wrappers", "metrics", "masks")
_MASK_PROBES = 2  # resets to try, when finding out whether an environment has action masks


class EnvDescription(NamedTuple):
    """What a run needs to know about its environment before it starts."""

    settings: EnvSettings  # with the emulator's defaults filled in
    spaces: Spaces
    solved_score: float | None


def describe_env(settings: EnvSettings, timeout: float | None = None) -> EnvDescription:
    """Make the environment, to check its settings, fill in their defaults and read its spaces."""
    try:
        refuse_one_shared_env(settings)
        settings = with_defaults(with_screen_defaults(settings))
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
    """Return the settings with the emulator's defaults filled in. Refuse any that the emulator does not take."""
    spec = find_spec(settings.id)
    defaults = _emulator_class(spec).defaults
    for name in _ENGINE_SETTINGS:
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
    """Make an emulator. `seed` seeds the global generators, which an environment may draw from while it is made."""
    emulator_class = _emulator_class(find_spec(settings.id))
    seed_global_generators(seed)
    try:
        return emulator_class(settings)
    except SystemExit as request:
        raise MenteeError(f"{settings.id} called sys.exit({request.code!r}) while it was being made.") from None


def make_unlimited(settings: EnvSettings) -> Emulator:
    """Make an emulator that ignores `env.max_steps`, which limits the agent's episodes but not demonstrations."""
    return make_emulator(settings.model_copy(update={"max_steps": None}))


def with_rendering(settings: EnvSettings) -> EnvSettings:
    """Return settings under which `Emulator.screen` gives an image, or the same ones if the environment cannot."""
    if is_built_in(settings.id):
        return settings
    with make_env(settings) as env:
        can_render = "rgb_array" in env.metadata.get("render_modes", ())
    if can_render:
        rendering = settings.model_copy(update={"kwargs": settings.kwargs | {"render_mode": "rgb_array"}})
        # A function that makes the environment need not take that argument.
        with suppress(TypeError):
            make_env(rendering).close()
            return rendering
    return settings


def is_built_in(env_id: str) -> bool:
    """Return whether Mentee drives the engine directly, as it does ALE and ViZDoom, rather than through Gymnasium."""
    return _emulator_class(find_spec(env_id)) is not GymEmulator


def _shows_masks(settings: EnvSettings, timeout: float | None) -> bool:
    """Return whether the environment gives action masks.

    If its reset keeps failing or hanging, return False. Training then meets the same fault, and reports it in full.
    """
    if is_built_in(settings.id):
        return False
    with closing(watchdog_for_this_thread(timeout)) as watchdog:
        for attempt in range(_MASK_PROBES):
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
    """Return the class that steps this environment. A new emulator gets its branch here."""
    engine = engine_of(spec.entry_point)
    # Imported on demand: each emulator's library adds to the start-up of runs that do not use it.
    if engine == "ale_py":
        from mentee.actors.envs.atari import AtariEmulator

        return AtariEmulator
    if engine == "vizdoom":
        from mentee.actors.envs.vizdoom import DoomEmulator

        return DoomEmulator
    return GymEmulator
