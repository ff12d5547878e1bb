"""Hooks into a run that is training."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from mentee.cluster.progress import Update
from mentee.core.errors import MenteeError
from mentee.core.messages import Episode


class Stop(Exception):
    """Raised by a callback, it ends the run with a checkpoint."""


class Callback:
    """Override any of these. They run in the program that called `train`, in order, about twice a second."""

    def on_episode(self, episode: Episode) -> None:
        """A whole game has ended."""

    def on_update(self, update: Update) -> None:
        """The learner has learnt from a batch."""

    def on_metrics(self, row: dict[str, Any]) -> None:
        """A row has been added to metrics.jsonl."""

    def on_evaluation(self, result: dict[str, Any]) -> None:
        """With `eval.every`. The result has `steps`, `mean`, `scores`, and whether it is the `best` so far."""

    def on_checkpoint(self, run: Path, steps: int) -> None:
        """A checkpoint is whole, and `mentee.load(run)` gives its policy."""


class Callbacks:
    """All of a run's. After a `Stop` each still hears of everything, down to the last checkpoint."""

    def __init__(self, callbacks: Callback | Iterable[Callback]) -> None:
        self.members = list(callbacks) if isinstance(callbacks, Iterable) else [callbacks]
        self.want_to_stop = False
        for member in self.members:
            if not isinstance(member, Callback):
                raise MenteeError(f"callbacks: {member!r} is not an instance of a subclass of mentee.Callback.")
            for name in dir(member):
                if name.startswith("on_") and callable(getattr(member, name)) and not hasattr(Callback, name):
                    hooks = ", ".join(hook for hook in vars(Callback) if hook.startswith("on_"))
                    raise MenteeError(f"callbacks: {name} would never be called. The hooks are {hooks}.")

    def call(self, hook: str, *arguments: Any) -> None:
        for member in self.members:
            try:
                getattr(member, hook)(*arguments)
            except Stop:
                self.want_to_stop = True
