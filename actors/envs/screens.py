"""Bridges the built-in Atari and ViZDoom emulators and their Gymnasium environments.

It recognises those environments when a user's function makes them, and builds ones that a trained policy can play.
"""

from contextlib import closing
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from mentee.actors.envs.gym.contract import layers_of
from mentee.actors.envs.gym.registry import find_spec, function_of, make_env
from mentee.actors.envs.gym.vector import takes_width
from mentee.core.settings import EnvSettings
from mentee.core.spaces import Image, squeezed_shape

ATARI_KWARGS = ("mode", "difficulty", "full_action_space")
_FRAME_SKIP = 4
_ATARI_STACK = 4
_DOOM_SCREEN = (120, 160)
_MIN_ATARI_HEIGHT = 210
_ATARI_WIDTH = 160


def engine_of(entry_point: object) -> str | None:
    """Return the engine behind a Gymnasium entry point: "ale_py", "vizdoom", or None for any other."""
    if entry_point == "ale_py.env:AtariEnv":
        return "ale_py"
    return "vizdoom" if str(entry_point).startswith("vizdoom.") else None


def with_screen_defaults(settings: EnvSettings) -> EnvSettings:
    """Adapt a new run's settings if `env.id` is a function that makes an Atari or ViZDoom game with raw screens.

    A plain game is replaced by its id, so that the built-in emulator steps it. A wrapped one gets the usual frame skip
    and frame stack. Any other settings are returned as they are.
    """
    make = function_of(settings.id)
    if not make or takes_width(make) or settings.frame_skip is not None:
        return settings
    with closing(make(**settings.kwargs)) as env:
        if isinstance(env, VectorEnv):
            return settings
        *wrappers, inner = layers_of(env)
        keeps_screens = env.observation_space == inner.observation_space
        spec = inner.spec
    if not spec or not engine_of(spec.entry_point) or not keeps_screens:
        return settings
    if spec.kwargs.get("obs_type") == "ram":
        return settings
    is_atari = engine_of(spec.entry_point) == "ale_py"
    usual = gymnasium.spec(spec.id).kwargs
    kwargs = {name: value for name, value in spec.kwargs.items() if value != usual.get(name) and name != "render_mode"}
    supported_kwargs = set(ATARI_KWARGS) if is_atari else set()
    is_plain = all(isinstance(wrapper, OrderEnforcing | PassiveEnvChecker) for wrapper in wrappers)
    if is_plain and kwargs.keys() <= supported_kwargs and not (settings.wrappers or settings.metrics):
        return settings.model_copy(update={"id": spec.id, "kwargs": kwargs})
    own_skip = int(np.max(spec.kwargs.get("frameskip" if is_atari else "frame_skip", 1)))
    usual_stack = _ATARI_STACK if is_atari else 1
    return settings.model_copy(
        update={"frame_skip": max(1, _FRAME_SKIP // own_skip), "frame_stack": settings.frame_stack or usual_stack}
    )


def make_env_as_in_training(settings: EnvSettings, **kwargs: Any) -> gymnasium.Env[Any, Any]:
    """Make a Gymnasium environment with the same frame skip, screens and time limit as a run trained on."""
    frames = settings.frame_skip or 1
    engine = engine_of(find_spec(settings.id).entry_point)
    if engine == "ale_py":
        kwargs |= {"frameskip": 1, "obs_type": "grayscale", "repeat_action_probability": settings.sticky}
    elif engine == "vizdoom":
        from mentee.actors.envs.vizdoom import SCREEN

        kwargs |= SCREEN | {"frame_skip": frames}
        frames = 1
    env = make_env(settings.model_copy(update={"kwargs": settings.kwargs | kwargs}))
    if frames > 1 or engine == "ale_py":
        env = _FrameSkip(env, frames, pooled=engine == "ale_py")
    return TimeLimit(env, settings.max_steps) if settings.max_steps else env


def screen_misfit(shape: tuple[int, ...], image: Image) -> str | None:
    """Return why a screen of this shape is not what the policy was trained on, or None if it is.

    Gymnasium's usual screens would mislead a policy: they have other greys or another size, or miss what flickers.
    """
    match squeezed_shape(shape):
        case (height, width) if (height, width) in (_DOOM_SCREEN, image.shape[:2]):
            return None
        case (height, width) if height >= _MIN_ATARI_HEIGHT and width == _ATARI_WIDTH:
            return None
    return f"has shape {shape}, and is not the grey screen of training. Play in agent.make_env(), which shows that"


class _FrameSkip(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Holds each action for some frames. If `pooled`, it shows the maximum of the last two."""

    def __init__(self, env: gymnasium.Env[Any, Any], frames: int, pooled: bool) -> None:
        super().__init__(env)
        self._frames = frames
        self._pooled = pooled

    def reset(self, **arguments: Any) -> Any:
        self._latest, info = self.env.reset(**arguments)
        return self._latest, info

    def step(self, action: Any) -> Any:
        total: Any = 0.0
        for _ in range(self._frames):
            earlier = self._latest
            self._latest, reward, terminated, truncated, info = self.env.step(action)
            total += reward
            if terminated or truncated:
                break
        observation = np.maximum(earlier, self._latest) if self._pooled else self._latest
        return observation, total, terminated, truncated, info
