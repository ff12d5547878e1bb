"""Reads an episode's metrics and its success from the `info` of its steps."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from mentee.actors.envs.gym.contract import Info
from mentee.core.errors import MenteeError

SUCCESS_KEYS = ("is_success", "success")


def record_metrics(metrics: dict[str, float], keys: Sequence[str], info: Info) -> None:
    """Update `metrics` with each of these keys that has a finite value in `info`."""
    for key in keys:
        if info.get(key) is not None:
            try:
                value = float(np.asarray(info[key]).item())
            except TypeError, ValueError:
                raise MenteeError(f"env.metrics: info[{key!r}] is not one number, but {info[key]!r}.") from None
            if math.isfinite(value):
                metrics[key] = value


def success_after(so_far: bool | None, info: Info) -> bool | None:
    """Return the success after one more step. By convention `is_success` counts at the last, and `success` at any."""
    at_end, at_any_step = map(info.get, SUCCESS_KEYS)
    if _is_flag(at_end):
        return bool(at_end)
    return bool(so_far or at_any_step) if _is_flag(at_any_step) else so_far


def _is_flag(value: Any) -> bool:
    return value is not None and (isinstance(value, int | float) or np.size(value) == 1) and value in (0, 1)
