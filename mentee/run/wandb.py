"""Sends a run's config and metrics to Weights & Biases."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mentee.config.stored import to_stored
from mentee.core import run_files
from mentee.core.errors import MenteeError, import_extra
from mentee.core.settings import Config
from mentee.core.system.files import write_atomically
from mentee.run.callbacks import Callback
from mentee.run.folder import RunFolder


class _Tracker(Callback):
    def __init__(self, run: Any) -> None:
        self._run = run

    def on_metrics(self, row: dict[str, Any]) -> None:
        self._run.log({name: value for name, value in row.items() if value is not None})


@contextmanager
def tracking(config: Config, folder: RunFolder) -> Iterator[list[Callback]]:
    """Start a Weights & Biases run if `wandb.project` is set, and yield the callbacks that log to it."""
    if config.wandb.project is None:
        yield []
        return
    wandb = import_extra("wandb", extra="wandb")
    id_file = folder.path / run_files.WANDB_ID
    if not id_file.exists():
        write_atomically(id_file, secrets.token_hex(8).encode())
    try:
        run = wandb.init(
            project=config.wandb.project,
            name=folder.name,
            id=id_file.read_text(),
            resume="allow",
            reinit="create_new",  # beside any run that the user's program has begun
            dir=folder.path,
            config=to_stored(config),
            # By default it would also upload the command line, which may hold a password, and the terminal's output.
            settings=wandb.Settings(x_disable_meta=True, console="off", disable_code=True, disable_git=True),
        )
    except wandb.Error as error:
        raise MenteeError(f"Weights & Biases did not start: {error}") from None
    with run:
        # Plot against `steps`. W&B's own step may never decrease, but a run's does when it goes back to a checkpoint.
        run.define_metric("*", step_metric="steps")
        for name in ("eval/score", "eval/success"):
            run.define_metric(name, step_metric="eval/steps")
        yield [_Tracker(run)]
