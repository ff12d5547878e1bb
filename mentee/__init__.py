"""Mentee: reinforcement learning from demonstrations and experience, on one machine or a Ray cluster."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mentee.api.agent import Agent, load
    from mentee.api.evaluate import evaluate
    from mentee.api.export import export
    from mentee.api.operate import scale, status, stop
    from mentee.api.sweep import Sweep, sweep
    from mentee.api.train import restore, resume, start, train
    from mentee.core.errors import MenteeError
    from mentee.reporting.page import report
    from mentee.run.callbacks import Callback, Stop
    from mentee.run.run import Result, Run

__all__ = [
    "Agent",
    "Callback",
    "MenteeError",
    "Result",
    "Run",
    "Stop",
    "Sweep",
    "evaluate",
    "export",
    "load",
    "report",
    "restore",
    "resume",
    "scale",
    "start",
    "status",
    "stop",
    "sweep",
    "train",
]

_HOMES = {
    "api.agent": ("Agent", "load"),
    "api.evaluate": ("evaluate",),
    "api.export": ("export",),
    "api.operate": ("scale", "status", "stop"),
    "api.sweep": ("Sweep", "sweep"),
    "api.train": ("restore", "resume", "start", "train"),
    "core.errors": ("MenteeError",),
    "reporting.page": ("report",),
    "run.callbacks": ("Callback", "Stop"),
    "run.run": ("Result", "Run"),
}

# An installed package holds `core`, `actors` and the rest. In a checkout they lie beside this folder.
if not Path(__file__).with_name("core").is_dir():
    __path__.append(str(Path(__file__).parent.parent))


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `mentee --help` does not wait for PyTorch.
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"mentee.{module}"), name)
    raise AttributeError(f"module 'mentee' has no attribute {name!r}")
