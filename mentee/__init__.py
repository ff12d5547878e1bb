"""Mentee: reinforcement learning from demonstrations and experience, on one machine or a Ray cluster."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mentee.agent import Agent, evaluate, load
    from mentee.core.errors import MenteeError
    from mentee.operations import scale, status, stop
    from mentee.training import Result, resume, train

__all__ = ["Agent", "MenteeError", "Result", "evaluate", "load", "resume", "scale", "status", "stop", "train"]

_HOMES = {
    "agent": ("Agent", "evaluate", "load"),
    "core.errors": ("MenteeError",),
    "operations": ("scale", "status", "stop"),
    "training": ("Result", "resume", "train"),
}


def __getattr__(name: str) -> Any:
    # On first use, so that `mentee --help` does not wait for PyTorch.
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"mentee.{module}"), name)
    raise AttributeError(f"module 'mentee' has no attribute {name!r}")
