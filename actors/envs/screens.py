"""Atari and ViZDoom as Gymnasium environments: those that a user's function makes, and those that a policy can play."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from mentee.actors.envs.gym.contract import layers_of
from mentee.actors.envs.gym.registry import find_spec, function_of, make_env
from mentee.core.settings import EnvSettings
from mentee.core.spaces import Image, sides

ATARI_KWARGS = ("mode", "difficulty", "full_action_space")
_FRAME_SKIP, _ATARI_STACK = 4, 4
_DOOM_SCREEN, _LEAST_ATARI_HEIGHT, _ATARI_WIDTH = (120, 160), 210, 160


def engine_of(entry_point: object) -> str | None:
    """`ale_py` or `vizdoom`, for the ids that Mentee steps without Gymnasium."""
    if entry_point == "ale_py.env:AtariEnv":
        return "ale_py"
    return "vizdoom" if str(entry_point).startswith("vizdoom.") else None


def for_screens(settings: EnvSettings) -> EnvSettings:
    """A new run's settings, where a function makes an Atari or ViZDoom game that nothing preprocesses.

    The plain game is taken by its id. A wrapped one gets the usual frame skip and stack.
    """
    if not (make := function_of(settings.id)) or settings.frame_skip is not None:
        return settings
    with make(**settings.kwargs) as env:
        *wrappers, game = layers_of(env)
        if not game.spec or not engine_of(game.spec.entry_point) or env.observation_space != game.observation_space:
            return settings
        spec, atari = game.spec, engine_of(game.spec.entry_point) == "ale_py"
    if spec.kwargs.get("obs_type") == "ram":
        return settings
    usual = gymnasium.spec(spec.id).kwargs
    kwargs = {name: value for name, value in spec.kwargs.items() if value != usual.get(name) and name != "render_mode"}
    plain = all(isinstance(wrapper, OrderEnforcing | PassiveEnvChecker) for wrapper in wrappers)
    if plain and kwargs.keys() <= set(ATARI_KWARGS if atari else ()) and not (settings.wrappers or settings.metrics):
        return settings.model_copy(update={"id": spec.id, "kwargs": kwargs})
    own_skip = int(np.max(spec.kwargs.get("frameskip" if atari else "frame_skip", 1)))
    stack = settings.frame_stack or (_ATARI_STACK if atari else 1)
    return settings.model_copy(update={"frame_skip": max(1, _FRAME_SKIP // own_skip), "frame_stack": stack})


def as_in_training(settings: EnvSettings, **kwargs: Any) -> gymnasium.Env[Any, Any]:
    """The Gymnasium environment whose steps last as long, and show the same, as those that a run trained on."""
    frames, engine = settings.frame_skip or 1, engine_of(find_spec(settings.id).entry_point)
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
    """Gymnasium's usual screens would mislead a policy: they have other greys, another size, or miss what flickers."""
    match sides(shape):
        case (height, width) if (height, width) in (_DOOM_SCREEN, image.shape[:2]):
            return None
        case (height, width) if height >= _LEAST_ATARI_HEIGHT and width == _ATARI_WIDTH:
            return None
    return f"has shape {shape}, and is not the grey screen of training. Play in agent.make_env(), which shows that"


class _FrameSkip(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Holds each action for some frames. If `pooled`, it shows the maximum of the last two."""

    def __init__(self, env: gymnasium.Env[Any, Any], frames: int, pooled: bool) -> None:
        super().__init__(env)
        self._frames, self._pooled = frames, pooled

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
        return np.maximum(earlier, self._latest) if self._pooled else self._latest, total, terminated, truncated, info
