"""Gymnasium's contract: what an environment's `reset` and `step` must return.

An answer with one plain meaning is accepted. Any other is named in one sentence.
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
    """A mistake in the environment's code. Rebuilding the environment would not mend it."""


class CheckedEnv:
    """An environment, with its answers checked and its observations encoded.

    Observations are checked thoroughly at the first reset, step and ending, and later where a cheap test fails.
    """

    def __init__(self, env: gymnasium.Env[Any, Any], name: str, spaces: Spaces) -> None:
        self._name, self._spaces = name, spaces
        self._env, self._endings = _with_clear_endings(env, name)
        self._unchecked = {"reset", "step", "last step"}

    def reset(self, **arguments: Any) -> tuple[Any, Arrays, Info]:
        """The observation, as it came and encoded, and the info."""
        try:
            answer = self._env.reset(**arguments)
        except SystemExit as request:
            raise _exited(request) from request
        except TypeError as error:
            if not re.search("unexpected keyword argument '(seed|options)'", str(error)):
                raise
            raise BrokenContract(
                f"{self._name}'s reset lacks an argument, {_OLD_API}: write reset(self, *, seed=None, options=None)."
            ) from None
        if not isinstance(answer, tuple | list) or len(answer) != 2 or not isinstance(answer[1], Mapping | None):
            raise BrokenContract(
                f"{self._name}'s reset should return (observation, info), with a dict as the info, "
                f"and returned {_shown(answer)}."
            )
        return answer[0], self._encoded(answer[0], "reset"), answer[1] or {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Info]:
        try:
            observation, reward, terminated, truncated, info = _five(self._env.step(action), self._name)
        except SystemExit as request:
            raise _exited(request) from request
        if type(info) is not dict and not isinstance(info, Mapping | None):
            raise BrokenContract(f"{self._name}'s step returned {_shown(info)} as its info, which should be a dict.")
        terminated, truncated = _flag(terminated, "terminated", self._name), _flag(truncated, "truncated", self._name)
        # A wrapper outside the time limit may set both flags at a time-out too.
        terminated = terminated and (not truncated or self._endings.terminated)
        return observation, self._reward(reward), terminated, truncated, info or {}

    def encode(self, observation: Any, over: bool) -> Arrays:
        """What a step returned."""
        return self._encoded(observation, "last step" if over else "step")

    def _reward(self, reward: Any) -> float:
        try:
            number = float(reward if isinstance(reward, float | int) else _only_item(reward))
        except (TypeError, ValueError, RuntimeError):
            raise BrokenContract(f"{self._name} returned {_shown(reward)} as a reward, not one number.") from None
        if not abs(number) <= _LARGEST_FLOAT32:
            raise BrokenContract(f"{self._name} returned a reward that is NaN or infinite.")
        return number

    def _encoded(self, observation: Any, moment: str) -> Arrays:
        spaces = self._spaces
        if moment not in self._unchecked and (arrays := self._encoded_quickly(observation)):
            return arrays
        if problem := spaces.misfit(observation):
            raise BrokenContract(f"{self._name} returned an observation from its {moment} that {problem}.")
        self._unchecked.discard(moment)
        return spaces.encode(observation)

    def _encoded_quickly(self, observation: Any) -> Arrays | None:
        """None if it needs a closer look."""
        try:
            arrays = self._spaces.encode(observation)
        except (LookupError, TypeError, ValueError):
            return None
        return None if VECTOR in arrays and not math.isfinite(np.vdot(arrays[VECTOR], arrays[VECTOR])) else arrays


class _ClearEndings(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Settles what an environment means by setting both flags at once.

    Some do so at a time-out, and others at every ending. A time-out comes at the greatest length that episodes have.
    """

    def __init__(self, env: gymnasium.Env[Any, Any], name: str) -> None:
        super().__init__(env)
        self._name, self._steps, self._longest = name, 0, 0
        self.terminated = False  # at the last step

    def reset(self, **arguments: Any) -> Any:
        self._steps = 0
        return self.env.reset(**arguments)

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = _five(self.env.step(action), self._name)
        terminated, truncated = _flag(terminated, "terminated", self._name), _flag(truncated, "truncated", self._name)
        self._steps += 1
        if terminated or truncated:
            self._longest = max(self._longest, self._steps)
            terminated = terminated and not (truncated and self._steps == self._longest)
        self.terminated = terminated
        return observation, reward, terminated, truncated, info


def _with_clear_endings(env: gymnasium.Env[Any, Any], name: str) -> tuple[gymnasium.Env[Any, Any], _ClearEndings]:
    """Beneath any TimeLimit, which adds its flag to a real ending at the last step."""
    limits = [layer for layer in layers_of(env) if isinstance(layer, TimeLimit)]
    if not limits:
        endings = _ClearEndings(env, name)
        return endings, endings
    limits[-1].env = endings = _ClearEndings(limits[-1].env, name)
    return env, endings


def layers_of(env: gymnasium.Env[Any, Any]) -> list[gymnasium.Env[Any, Any]]:
    """Its wrappers from the outside in, and then the environment itself."""
    return [env, *layers_of(env.env)] if isinstance(env, gymnasium.Wrapper) else [env]


def _five(answer: Any, name: str) -> Any:
    if isinstance(answer, tuple | list) and len(answer) == 5:
        return answer
    found = f"four values, {_OLD_API}" if isinstance(answer, tuple | list) and len(answer) == 4 else _shown(answer)
    raise BrokenContract(
        f"{name}'s step returned {found}: return (observation, reward, terminated, truncated, info) instead."
    )


def _flag(value: Any, role: str, name: str) -> bool:
    if value is False or value is True:
        return value
    if np.size(value) != 1 or _only_item(value) not in (0, 1):
        raise BrokenContract(f"{name}'s step returned {_shown(value)} as `{role}`, which should be true or false.")
    return bool(_only_item(value))


def _only_item(value: Any) -> Any:
    return value.item() if hasattr(value, "item") else np.asarray(value).item()


def _exited(request: SystemExit) -> RuntimeError:
    return RuntimeError(f"the environment called sys.exit({request.code!r})")


def _shown(value: Any) -> str:
    return f"an array of shape {value.shape}" if getattr(value, "shape", ()) else f"{value!r:.60}"
