"""Any Gymnasium environment."""

from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces as gym_spaces

from mentee.actors.emulator import Emulator, Step
from mentee.core.errors import MenteeError
from mentee.core.settings import EnvSettings
from mentee.core.spaces import VECTOR, Arrays, Choice, ContinuousActions, DiscreteActions, Image, Numbers, Spaces

# The default convolutions need 36 pixels a side; anything smaller is read as a vector.
_SMALLEST_IMAGE = 36
_LARGEST_UNRESIZED = 128


class GymEmulator(Emulator):
    defaults = {"frame_skip": 1, "frame_stack": 1}

    def __init__(self, settings: EnvSettings) -> None:
        super().__init__(settings)
        self._env = gymnasium.make(settings.id, **{"disable_env_checker": True, **settings.kwargs})
        self.frames_per_second = self._env.metadata.get("render_fps") or 30
        parts = list(_observation_parts(self._env.observation_space, (), settings.size))
        self.spaces = Spaces(
            vector_parts=tuple(part for part in parts if not isinstance(part, Image)),
            images=tuple(part for part in parts if isinstance(part, Image)),
            actions=_actions(self._env.action_space),
            stack=settings.frame_stack or 1,
        )

    def memory(self) -> np.ndarray:
        return self._observation.get(VECTOR, np.empty(0))

    def screen(self) -> Any:
        return self._env.render() if self._env.render_mode == "rgb_array" else None

    def _reset(self, seed: int) -> Arrays:
        self._observation = self.spaces.encode(self._env.reset(seed=seed)[0])
        return self._observation

    def _step(self, action: Any) -> Step:
        total, frames = 0.0, 0
        while True:
            observation, reward, terminated, truncated, _ = self._env.step(action)
            total += float(reward)
            frames += 1
            if terminated or truncated or frames == self._frame_skip:
                self._observation = self.spaces.encode(observation)
                return Step(self._observation, total, frames, terminated, truncated)

    def close(self) -> None:
        self._env.close()


def _observation_parts(
    space: gymnasium.Space[Any], path: tuple[str | int, ...], size: tuple[int, int] | None
) -> Iterator[Numbers | Choice | Image]:
    match space:
        case gym_spaces.Dict():
            for key, member in space.items():
                yield from _observation_parts(member, (*path, key), size)
        case gym_spaces.Tuple():
            for index, member in enumerate(space):
                yield from _observation_parts(member, (*path, index), size)
        case gym_spaces.Discrete():
            yield Choice(path=path, width=int(space.n), start=int(space.start))
        case gym_spaces.Box() | gym_spaces.MultiBinary() | gym_spaces.MultiDiscrete():
            yield _image(space, path, size) or Numbers(path=path, shape=space.shape)
        case _:
            raise MenteeError(f"{type(space).__name__} observations are not supported. Wrap them into a Box.")


def _image(space: gymnasium.Space[Any], path: tuple[str | int, ...], size: tuple[int, int] | None) -> Image | None:
    shape = space.shape or ()
    if space.dtype != np.uint8 or len(shape) not in (2, 3):
        return None
    channels_first = len(shape) == 3 and shape[0] < min(shape[1:])
    height, width, channels = (*shape[1:], shape[0]) if channels_first else (*shape, 1)[:3]
    if min(height, width) < _SMALLEST_IMAGE and size is None:
        return None
    size = size or ((84, 84) if max(height, width) > _LARGEST_UNRESIZED else (height, width))
    return Image(path=path, shape=(*size, channels), channels_first=channels_first, native_shape=shape)


def _actions(space: gymnasium.Space[Any]) -> DiscreteActions | ContinuousActions:
    if isinstance(space, gym_spaces.Discrete):
        return DiscreteActions(count=int(space.n), start=int(space.start))
    if isinstance(space, gym_spaces.Box) and np.issubdtype(space.dtype, np.floating):
        # Environments write "no bound" as the largest float as often as they write infinity.
        low, high = (
            np.where(np.abs(bound) > 1e30, np.copysign(np.inf, bound), bound).ravel().tolist()
            for bound in (space.low.astype(float), space.high.astype(float))
        )
        return ContinuousActions(shape=space.shape, low=low, high=high, dtype=str(space.dtype))
    raise MenteeError(f"The action space {space} is not supported. Wrap it into a Discrete or a Box of floats.")
