"""Hooks into a run that is training."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from mentee.cluster.progress import Update
from mentee.core.errors import MenteeError
from mentee.core.messages import Episode


class Stop(Exception):
    """The exception that a callback raises to end the run with a checkpoint."""


class Callback:
    """The base class of hooks into training. Subclass it, and override any of its methods.

    The hooks run in the program that called `train`, not in the learner's process. Events are delivered in order,
    about twice a second. Any hook may raise `Stop`.
    """

    def on_episode(self, episode: Episode) -> None:
        """Called for each whole training episode that has ended.

        Args:
            episode: Its `score`, `length`, `success` and `info`, and the run's `steps` when it was counted.
        """

    def on_update(self, update: Update) -> None:
        """Called each time the learner has learnt from a batch.

        Args:
            update: The run's `steps`, and its `measures`: losses, scheduled settings and the `updates` so far.
        """

    def on_metrics(self, row: dict[str, Any]) -> None:
        """Called when a row has been added to `metrics.jsonl`.

        Args:
            row: The metrics, by name.
        """

    def on_evaluation(self, result: dict[str, Any]) -> None:
        """Called after each evaluation that `eval.every` asks for, in order. Training has gone on meanwhile.

        Args:
            result: The `steps` after which the policy was taken, the episodes' `scores` and their `mean`, and whether
                that is the `best` so far.
        """

    def on_checkpoint(self, run: Path, steps: int) -> None:
        """Called once a checkpoint has been written in full.

        Args:
            run: The run's folder. `mentee.load(run)` gives the checkpoint's policy.
            steps: The run's step count at the checkpoint.
        """


class Callbacks:
    """Checks and calls all of a run's callbacks.

    After one raises `Stop`, they all still receive every event, up to the last checkpoint.
    """

    def __init__(self, callbacks: Callback | Iterable[Callback]) -> None:
        self.members = list(callbacks) if isinstance(callbacks, Iterable) else [callbacks]
        self.want_to_stop = False
        for callback in self.members:
            if not isinstance(callback, Callback):
                raise MenteeError(f"callbacks: {callback!r} is not an instance of a subclass of mentee.Callback.")
            for name in dir(callback):
                if name.startswith("on_") and callable(getattr(callback, name)) and not hasattr(Callback, name):
                    hooks = ", ".join(hook for hook in vars(Callback) if hook.startswith("on_"))
                    raise MenteeError(f"callbacks: {name} would never be called. The hooks are {hooks}.")

    def call(self, hook: str, *arguments: Any) -> None:
        for callback in self.members:
            try:
                getattr(callback, hook)(*arguments)
            except Stop:
                self.want_to_stop = True
