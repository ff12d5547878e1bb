"""`status`, `scale` and `stop`. A run is given by its folder or, with the address of its cluster, by its name.

None of this imports PyTorch, and only what the folder cannot answer imports Ray.
"""

import fcntl
import json
import os
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from time import sleep
from typing import Any

from mentee.cluster.control import ACCESS_FILE, STOP_FILE
from mentee.cluster.remote_control import NotTraining, RemoteControl, remote_control
from mentee.core.errors import MenteeError
from mentee.core.files import last_row, users_path
from mentee.display import describe_row

_POLL_SECONDS = 0.1

Run = str | os.PathLike[str]


def status(run: Run, address: str | None = None) -> dict[str, Any]:
    """The newest metrics, and a `state`: starting, training, recovering, finished, or broken off."""
    if address:
        with control(run, address) as remote:
            return remote.status()
    folder = _folder(run)
    facts = {"name": folder.name}
    if not _is_live(folder):
        if (summary := folder / "summary.json").exists():
            return facts | json.loads(summary.read_text()) | {"state": "finished"}
        return facts | last_row(folder / "metrics.jsonl") | {"state": "broken off"}
    if (folder / ACCESS_FILE).exists():
        with suppress(NotTraining), control(run) as remote:
            return remote.status()
    row = last_row(folder / "metrics.jsonl")
    return facts | row | {"state": "training" if row else "starting"}


def scale(run: Run, actors: int, address: str | None = None) -> dict[str, Any]:
    """Change a live run's number of actors, wait for that, and return its status."""
    if not address and not _is_live(_folder(run)):
        raise MenteeError(f"{run} is not training. Go on with: mentee resume {run} actors.count={actors}")
    with control(run, address) as remote:
        return remote.scale(actors)


def stop(run: Run, address: str | None = None) -> bool:
    """End a run with a checkpoint, and wait for that. False if it was not training."""
    if address:
        with control(run, address) as remote:
            remote.stop()
        return True
    if not _is_live(folder := _folder(run)):
        return False
    (folder / STOP_FILE).touch()
    try:
        while _is_live(folder):
            sleep(_POLL_SECONDS)
    finally:
        (folder / STOP_FILE).unlink(missing_ok=True)
    return True


def describe_status(facts: dict[str, Any]) -> str:
    line = f"{facts['name']}: {facts['state']}" + (f" ({facts['reason']})" if "reason" in facts else "")
    if "actors" in facts:
        wanted = facts.get("actors_wanted", facts["actors"])
        line += f", {facts['actors']}{f' of {wanted}' if wanted != facts['actors'] else ''} actors"
        line += f", {facts.get('restarts', 0)} restarts"
    return f"{line}\n{describe_row(facts)}" if "steps_per_second" in facts else line


def control(run: Run, address: str | None = None) -> AbstractContextManager[RemoteControl]:
    """One connection to a live run, for a program that has many things to ask."""
    if address:
        return remote_control(Path(run).name, address)
    folder = _folder(run)
    if not (access := folder / ACCESS_FILE).exists():
        raise MenteeError(
            f"{run} has no Ray of its own. If it trains on a cluster, give its name and --address. If it has "
            "actors.count=0, stop it and resume it with actors. If it is still starting, try again."
        )
    details = json.loads(access.read_text())
    return remote_control(folder.name, details["address"], details["token"])


def _folder(run: Run) -> Path:
    if "://" in (run := os.fspath(run).removeprefix("file://")):
        raise MenteeError(
            "A storage URI does not lead to a live run. On a cluster, give the run's name and --address. Otherwise "
            f"give its working copy: the folder of the {ACCESS_FILE} that it named when it started."
        )
    folder = users_path(run).resolve()
    if not (folder / "config.yaml").exists() and not (folder.is_dir() and _is_live(folder)):
        raise MenteeError(f"{run} is not a run's folder on this machine. To find a run by name, give --address.")
    return folder


def _is_live(folder: Path) -> bool:
    """Its driver holds a lock on the folder, which ends with the process."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False
