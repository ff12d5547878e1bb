"""Checks that an environment's `reset` and `step` return what Gymnasium's API requires.

A value of the wrong type is accepted if its meaning is unambiguous. Any other raises a one-sentence error.
"""

import math
import re
from collections.abc import Mapping
from typing import Any, Literal

import gymnasium
import numpy as np
from gymnasium.vector import VectorWrapper
from gymnasium.wrappers import TimeLimit

from mentee.core.errors import MenteeError
from mentee.core.spaces import MASK, VECTOR, Arrays, Numbers, Spaces

Info = Mapping[str, Any]
Occasion = Literal["reset", "step", "last step"]  # where an observation comes from

MASK_METHOD = "action_masks"
_OLD_API = "as in the old Gym API"
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
_SHORT = 32  # up to this many numbers, Python sums them sooner than a call to NumPy does


class BrokenContract(MenteeError):
    """A mistake in the environment's code. Rebuilding the environment would not repair it."""


class CheckedEnv:
    """A Gymnasium environment whose return values are checked, and whose observations are encoded.

    Observations are checked thoroughly at the first reset, step and final step, and later only if a cheap test fails.
    """

    def __init__(self, env: gymnasium.Env[Any, Any], name: str, spaces: Spaces) -> None:
        self._name = name
        self._spaces = spaces
        self._env, self._endings = _with_clear_endings(env, name)
        self._unchecked = {"reset", "step", "last step"}
        # Most small environments observe one short array, which needs none of the general encoding.
        parts = spaces.vector_parts
        is_one_array = not spaces.images and len(parts) == 1 and isinstance(parts[0], Numbers) and not parts[0].path
        self._short_shape = (spaces.vector_width,) if is_one_array and spaces.vector_width <= _SHORT else None

    def reset(self, **arguments: Any) -> tuple[Any, Arrays, Info]:
        """Reset the environment, and return the raw observation, the encoded observation and the info."""
        try:
            returned = self._env.reset(**arguments)
        except SystemExit as request:
            raise _exit_error(request) from request
        except TypeError as error:
            if not re.search("unexpected keyword argument '(seed|options)'", str(error)):
                raise
            raise BrokenContract(
                f"{self._name}'s reset lacks an argument, {_OLD_API}: write reset(self, *, seed=None, options=None)."
            ) from None
        observation, info = checked_reset(returned, self._name)
        return observation, self.encode(observation, "reset"), info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Info]:
        """Step the environment. The observation is raw, so that skipped frames need not be encoded."""
        try:
            returned = self._env.step(action)
        except SystemExit as request:
            raise _exit_error(request) from request
        if type(returned) is not tuple or len(returned) != 5:
            _check_step_tuple(returned, self._name)
        observation, reward, terminated, truncated, info = returned
        if type(info) is not dict and not isinstance(info, Mapping | None):
            raise _info_error(info, self._name)
        if terminated is not False or truncated is not False:
            terminated, truncated = _checked_flags(terminated, truncated, self._name)
            # A wrapper outside the time limit may set both flags at a time-out too.
            if terminated and truncated:
                terminated = self._endings.terminated
        reward = float(reward) if isinstance(reward, float) else self._as_number(reward)
        if not -_LARGEST_FLOAT32 <= reward <= _LARGEST_FLOAT32:
            raise _reward_error(self._name)
        return observation, reward, terminated, truncated, info or {}

    def encode(self, observation: Any, occasion: Occasion) -> Arrays:
        """Check and encode an observation."""
        if occasion not in self._unchecked:
            # Only a cheap test: a sum or a dot product finds any NaN or infinity.
            try:
                if self._short_shape:
                    vector = np.array(observation, np.float32)
                    if vector.shape == self._short_shape and math.isfinite(sum(vector.tolist())):
                        return {VECTOR: vector}
                arrays = self._spaces.encode(observation)
                if VECTOR not in arrays or math.isfinite(np.vdot(arrays[VECTOR], arrays[VECTOR])):
                    return arrays
            except LookupError, TypeError, ValueError:
                pass
        check_observation(observation, self._spaces, self._name, occasion)
        self._unchecked.discard(occasion)
        return self._spaces.encode(observation)

    def _as_number(self, reward: Any) -> float:
        try:
            return float(reward if isinstance(reward, int) else _only_item(reward))
        except TypeError, ValueError, RuntimeError:
            raise BrokenContract(f"{self._name} returned {_describe(reward)} as a reward, not one number.") from None


def checked_reset(returned: Any, name: str) -> tuple[Any, Info]:
    """Return the observation and the info that a `reset` returned."""
    if not isinstance(returned, tuple | list) or len(returned) != 2 or not isinstance(returned[1], Mapping | None):
        raise BrokenContract(
            f"{name}'s reset should return (observation, info), with a dict as the info, "
            f"and returned {_describe(returned)}."
        )
    return returned[0], returned[1] or {}


def checked_batch_step(returned: Any, width: int, name: str) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, Info]:
    """Return what a vector environment's `step` returned, with its rewards and flags as new arrays of [width]."""
    _check_step_tuple(returned, name)
    observations, rewards, terminated, truncated, info = returned
    if type(info) is not dict and not isinstance(info, Mapping | None):
        raise _info_error(info, name)
    try:
        rewards = np.array(rewards, np.float64).reshape(width)
        terminated, truncated = np.array(terminated, bool).reshape(width), np.array(truncated, bool).reshape(width)
    except TypeError, ValueError, RuntimeError:
        found = ", ".join(map(_describe, returned[1:4]))
        raise BrokenContract(
            f"{name}'s step should return a reward and two flags for each of {width} rows, and returned {found}."
        ) from None
    if not math.isfinite(np.vdot(rewards, rewards)):
        raise _reward_error(name)
    return observations, rewards, terminated, truncated, info or {}


def missing_mask_error() -> MenteeError:
    return MenteeError(f"info has no {MASK}. Give one at every step, or set env.masks=false.")


def check_observation(observation: Any, spaces: Spaces, name: str, occasion: Occasion) -> None:
    """Raise an error if one environment's observation does not fit its space."""
    if problem := spaces.misfit(observation):
        raise BrokenContract(f"{name} returned an observation from its {occasion} that {problem}.")


class _ClearEndings(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Decides whether an episode has terminated when the environment sets both `terminated` and `truncated`.

    Some environments do so at a time-out, and others at every ending. It counts as a time-out if no earlier episode was
    longer.
    """

    def __init__(self, env: gymnasium.Env[Any, Any], name: str) -> None:
        super().__init__(env)
        self._name = name
        self._steps = 0
        self._longest = 0
        self.terminated = False  # at the last step

    def reset(self, **arguments: Any) -> Any:
        self._steps = 0
        return self.env.reset(**arguments)

    def step(self, action: Any) -> Any:
        returned = self.env.step(action)
        if type(returned) is not tuple or len(returned) != 5:
            _check_step_tuple(returned, self._name)
        self._steps += 1
        self.terminated = False
        if returned[2] is False and returned[3] is False:
            return returned
        observation, reward, terminated, truncated, info = returned
        terminated, truncated = _checked_flags(terminated, truncated, self._name)
        if terminated or truncated:
            self._longest = max(self._longest, self._steps)
            if truncated and self._steps == self._longest:
                terminated = False
        self.terminated = terminated
        return observation, reward, terminated, truncated, info


def _with_clear_endings(env: gymnasium.Env[Any, Any], name: str) -> tuple[gymnasium.Env[Any, Any], _ClearEndings]:
    """Insert a `_ClearEndings` wrapper, and return the outermost environment and that wrapper.

    It goes beneath any `TimeLimit`, which also sets `truncated` when a real termination falls on the last step.
    """
    limits = [layer for layer in layers_of(env) if isinstance(layer, TimeLimit)]
    if not limits:
        endings = _ClearEndings(env, name)
        return endings, endings
    innermost_limit = limits[-1]
    endings = _ClearEndings(innermost_limit.env, name)
    innermost_limit.env = endings
    return env, endings


def layers_of(env: Any) -> list[Any]:
    """Return an environment's wrappers from the outside in, followed by the unwrapped environment."""
    return [env, *layers_of(env.env)] if isinstance(env, gymnasium.Wrapper | VectorWrapper) else [env]


def _check_step_tuple(returned: Any, name: str) -> None:
    if isinstance(returned, tuple | list) and len(returned) == 5:
        return
    is_old_api = isinstance(returned, tuple | list) and len(returned) == 4
    found = f"four values, {_OLD_API}" if is_old_api else _describe(returned)
    raise BrokenContract(
        f"{name}'s step returned {found}: return (observation, reward, terminated, truncated, info) instead."
    )


def _checked_flags(terminated: Any, truncated: Any, name: str) -> tuple[bool, bool]:
    return _checked_flag(terminated, "terminated", name), _checked_flag(truncated, "truncated", name)


def _checked_flag(value: Any, role: str, name: str) -> bool:
    if type(value) is bool or type(value) is np.bool_:
        return bool(value)
    if np.size(value) != 1 or _only_item(value) not in (0, 1):
        raise BrokenContract(f"{name}'s step returned {_describe(value)} as `{role}`, which should be true or false.")
    return bool(_only_item(value))


def _only_item(value: Any) -> Any:
    return value.item() if hasattr(value, "item") else np.asarray(value).item()


def _info_error(info: Any, name: str) -> BrokenContract:
    return BrokenContract(f"{name}'s step returned {_describe(info)} as its info, which should be a dict.")


def _reward_error(name: str) -> BrokenContract:
    return BrokenContract(f"{name} returned a reward that is NaN or infinite.")


def _exit_error(request: SystemExit) -> RuntimeError:
    return RuntimeError(f"the environment called sys.exit({request.code!r})")


def _describe(value: Any) -> str:
    return f"an array of shape {value.shape}" if getattr(value, "shape", ()) else f"{value!r:.60}"
