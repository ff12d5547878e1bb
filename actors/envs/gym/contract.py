"""Checks that an environment's `reset` and `step` return what Gymnasium's API requires.

A value of the wrong type is accepted if its meaning is unambiguous. Any other raises a one-sentence error.
"""

import math
import re
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import TimeLimit

from mentee.core.errors import MenteeError
from mentee.core.spaces import VECTOR, Arrays, Spaces

Info = Mapping[str, Any]

_OLD_API = "as in the old Gym API"
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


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
        if not isinstance(returned, tuple | list) or len(returned) != 2 or not isinstance(returned[1], Mapping | None):
            raise BrokenContract(
                f"{self._name}'s reset should return (observation, info), with a dict as the info, "
                f"and returned {_describe(returned)}."
            )
        observation, info = returned
        return observation, self._encode_checked(observation, "reset"), info or {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Info]:
        """Step the environment. The observation is raw, so that skipped frames need not be encoded."""
        try:
            observation, reward, terminated, truncated, info = _checked_step_tuple(self._env.step(action), self._name)
        except SystemExit as request:
            raise _exit_error(request) from request
        if type(info) is not dict and not isinstance(info, Mapping | None):
            raise BrokenContract(f"{self._name}'s step returned {_describe(info)} as its info, which should be a dict.")
        terminated = _checked_flag(terminated, "terminated", self._name)
        truncated = _checked_flag(truncated, "truncated", self._name)
        # A wrapper outside the time limit may set both flags at a time-out too.
        if terminated and truncated:
            terminated = self._endings.terminated
        return observation, self._checked_reward(reward), terminated, truncated, info or {}

    def encode(self, observation: Any, done: bool) -> Arrays:
        """Check and encode an observation from `step`. `done` says whether that step ended the episode."""
        return self._encode_checked(observation, "last step" if done else "step")

    def _checked_reward(self, reward: Any) -> float:
        try:
            number = float(reward if isinstance(reward, float | int) else _only_item(reward))
        except (TypeError, ValueError, RuntimeError):
            raise BrokenContract(f"{self._name} returned {_describe(reward)} as a reward, not one number.") from None
        if not abs(number) <= _LARGEST_FLOAT32:
            raise BrokenContract(f"{self._name} returned a reward that is NaN or infinite.")
        return number

    def _encode_checked(self, observation: Any, occasion: str) -> Arrays:
        spaces = self._spaces
        arrays = None if occasion in self._unchecked else self._encode_quickly(observation)
        if arrays:
            return arrays
        if problem := spaces.misfit(observation):
            raise BrokenContract(f"{self._name} returned an observation from its {occasion} that {problem}.")
        self._unchecked.discard(occasion)
        return spaces.encode(observation)

    def _encode_quickly(self, observation: Any) -> Arrays | None:
        """Encode an observation with only a cheap test. Return None if that fails, so that it is checked in full."""
        try:
            arrays = self._spaces.encode(observation)
        except (LookupError, TypeError, ValueError):
            return None
        # One dot product finds any NaN or infinity.
        if VECTOR in arrays and not math.isfinite(np.vdot(arrays[VECTOR], arrays[VECTOR])):
            return None
        return arrays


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
        observation, reward, terminated, truncated, info = _checked_step_tuple(self.env.step(action), self._name)
        terminated = _checked_flag(terminated, "terminated", self._name)
        truncated = _checked_flag(truncated, "truncated", self._name)
        self._steps += 1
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


def layers_of(env: gymnasium.Env[Any, Any]) -> list[gymnasium.Env[Any, Any]]:
    """Return an environment's wrappers from the outside in, followed by the unwrapped environment."""
    return [env, *layers_of(env.env)] if isinstance(env, gymnasium.Wrapper) else [env]


def _checked_step_tuple(returned: Any, name: str) -> Any:
    if isinstance(returned, tuple | list) and len(returned) == 5:
        return returned
    is_old_api = isinstance(returned, tuple | list) and len(returned) == 4
    found = f"four values, {_OLD_API}" if is_old_api else _describe(returned)
    raise BrokenContract(
        f"{name}'s step returned {found}: return (observation, reward, terminated, truncated, info) instead."
    )


def _checked_flag(value: Any, role: str, name: str) -> bool:
    if value is False or value is True:
        return value
    if np.size(value) != 1 or _only_item(value) not in (0, 1):
        raise BrokenContract(f"{name}'s step returned {_describe(value)} as `{role}`, which should be true or false.")
    return bool(_only_item(value))


def _only_item(value: Any) -> Any:
    return value.item() if hasattr(value, "item") else np.asarray(value).item()


def _exit_error(request: SystemExit) -> RuntimeError:
    return RuntimeError(f"the environment called sys.exit({request.code!r})")


def _describe(value: Any) -> str:
    return f"an array of shape {value.shape}" if getattr(value, "shape", ()) else f"{value!r:.60}"
