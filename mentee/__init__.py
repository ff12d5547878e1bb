"""Mentee: reinforcement learning from demonstrations and experience, on one machine or a Ray cluster."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mentee.agent import Agent, load
    from mentee.callbacks import Callback, Stop
    from mentee.core.errors import MenteeError
    from mentee.evaluating import evaluate
    from mentee.exporting import export
    from mentee.operations import scale, status, stop
    from mentee.reporting.page import report
    from mentee.sweeping import Sweep, sweep
    from mentee.training import Result, resume, train

__all__ = [
    "Agent",
    "Callback",
    "MenteeError",
    "Result",
    "Stop",
    "Sweep",
    "evaluate",
    "export",
    "load",
    "report",
    "resume",
    "scale",
    "status",
    "stop",
    "sweep",
    "train",
]

_HOMES = {
    "agent": ("Agent", "load"),
    "callbacks": ("Callback", "Stop"),
    "core.errors": ("MenteeError",),
    "exporting": ("export",),
    "operations": ("scale", "status", "stop"),
    "reporting.page": ("report",),
    "evaluating": ("evaluate",),
    "sweeping": ("Sweep", "sweep"),
    "training": ("Result", "resume", "train"),
}


def __getattr__(name: str) -> Any:
    # On first use, so that `mentee --help` does not wait for PyTorch.
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"mentee.{module}"), name)
    raise AttributeError(f"module 'mentee' has no attribute {name!r}")
