"""`status`, `scale` and `stop`. A run is given by its folder or, with the address of its cluster, by its name.

None of this imports PyTorch, and only what the folder cannot answer imports Ray.
"""

import json
import os
from contextlib import AbstractContextManager, closing, suppress
from pathlib import Path
from time import monotonic, sleep
from typing import Any

import psutil

from mentee.cluster.ray.control_actor import NOT_RESPONDING
from mentee.cluster.ray.control_client import STOPPING_SECONDS, ControlClient, NotTraining, remote_control
from mentee.core import run_files
from mentee.core.errors import MenteeError, notify
from mentee.core.system.files import last_row, parse_row, users_path
from mentee.run.display import describe_row
from mentee.run.lock import OpenFolder

_POLL_SECONDS = 0.1
_FROZEN_SECONDS = 20  # that `stop` gives a driver which shows no sign of life

RunLocation = str | os.PathLike[str]


def status(run: RunLocation, address: str | None = None) -> dict[str, Any]:
    """Report how a run is doing, from any process.

    Args:
        run: The run's folder or, with `address`, its name.
        address: The Ray cluster on which the run trains.

    Returns:
        The run's newest metrics, its `name`, and its `state`: starting, training, recovering, not responding,
            finished, or broken off.
    """
    if address:
        with control(run, address) as remote:
            return remote.status()
    folder = _folder(run)
    row = last_row(folder / run_files.METRICS)
    facts = {"name": folder.name} | row
    with closing(OpenFolder(folder)) as opened:
        if not opened.is_owned():
            summary_file = folder / run_files.SUMMARY
            summary = parse_row(summary_file.read_bytes()) if summary_file.exists() else None
            if summary:
                return facts | summary | {"state": "finished"}
            return facts | {"state": "broken off"}
        if opened.owner_is_silent():
            return facts | {"state": NOT_RESPONDING, "silent": ["driver"]}
    if (folder / run_files.RAY_ACCESS).exists():
        with suppress(NotTraining), control(run) as remote:
            return remote.status() | {"name": folder.name}
    return facts | {"state": "training" if row else "starting"}


def scale(run: RunLocation, actors: int, address: str | None = None) -> dict[str, Any]:
    """Change a live run's number of actors, and wait up to a minute for that many to be at work.

    Args:
        run: The run's folder or, with `address`, its name.
        actors: How many actors the run should have.
        address: The Ray cluster on which the run trains.

    Returns:
        The run's status afterwards, as `status` gives it.
    """
    if not address and not _is_live(_folder(run)):
        raise MenteeError(f"{run} is not training. Go on with: mentee resume {run} actors.count={actors}")
    if not address:
        _move_to_ray(_folder(run))
    with control(run, address) as remote:
        return remote.scale(actors)


def _move_to_ray(folder: Path) -> None:
    """Ask a run that started without Ray to move there, and wait for that. Any other run is left alone."""
    request = folder / run_files.MOVE_REQUEST
    with suppress(FileNotFoundError), request.open("r+") as file:
        file.write("now")
    deadline = monotonic() + STOPPING_SECONDS
    while request.exists() and _is_live(folder) and monotonic() < deadline:
        sleep(_POLL_SECONDS)


def stop(run: RunLocation, address: str | None = None) -> bool:
    """End a live run with a checkpoint, and wait for that.

    A run that is given by its folder and does not end when asked is killed. Its last checkpoint then stands.

    Args:
        run: The run's folder or, with `address`, its name.
        address: The Ray cluster on which the run trains.

    Returns:
        True if the run was stopped, and False if the run in that folder was not training.
    """
    if address:
        with control(run, address) as remote:
            remote.stop()
        return True
    with closing(OpenFolder(_folder(run))) as folder:
        if not folder.is_owned():
            return False
        try:
            if not _ends_when_asked(folder):
                _kill(folder, run)
        finally:
            if path := folder.locate():
                (path / run_files.STOP_REQUEST).unlink(missing_ok=True)
    return True


def _ends_when_asked(folder: OpenFolder) -> bool:
    """Keep asking the run to stop, and return whether it did so in time."""
    started = last_heard = monotonic()
    while folder.is_owned():
        if path := folder.locate():
            (path / run_files.STOP_REQUEST).touch()
        if not folder.owner_is_silent():
            last_heard = monotonic()
        elif owner := folder.owner():
            # After a Ctrl-Z, its Ray is suspended too.
            with suppress(psutil.Error):
                for process in (*owner.children(recursive=True), owner):
                    process.resume()
        if monotonic() - last_heard > _FROZEN_SECONDS or monotonic() - started > STOPPING_SECONDS:
            return False
        sleep(_POLL_SECONDS)
    return True


def _kill(folder: OpenFolder, run: RunLocation) -> None:
    try:
        owner = folder.owner()
        if not owner or owner.pid == os.getpid():
            raise psutil.AccessDenied
        owner.kill()
    except psutil.Error:
        raise MenteeError(f"{run} does not end, and cannot be killed from here. End its driver yourself.") from None
    deadline = monotonic() + _FROZEN_SECONDS
    while folder.is_owned() and monotonic() < deadline:
        sleep(_POLL_SECONDS)
    notify(f"{run} did not end when asked, and was killed. Its last checkpoint stands.")


def describe_status(facts: dict[str, Any]) -> str:
    """Format the result of `status` for the terminal."""
    text = f"{facts['name']}: {facts['state']}"
    if "reason" in facts:
        text += f" ({facts['reason']})"
    if "silent" in facts:
        text += f" ({', '.join(facts['silent'])})"
    if "actors" in facts:
        actors = facts["actors"]
        wanted = facts.get("actors_wanted", actors)
        count = actors if actors == wanted else f"{actors} of {wanted}"
        text += f", {count} actors, {facts.get('restarts', 0)} restarts"
    if "steps_per_second" in facts:
        text += f"\n{describe_row(facts)}"
    return text


def control(run: RunLocation, address: str | None = None) -> AbstractContextManager[ControlClient]:
    """Open one connection to a live run, for a program that has many things to ask."""
    if address:
        return remote_control(Path(run).name, address)
    folder = _folder(run)
    access = folder / run_files.RAY_ACCESS
    if not access.exists():
        raise MenteeError(
            f"{run} has no Ray of its own. If it trains on a cluster, give its name and --address. If it has "
            "actors.count=0, stop it and resume it with actors. If it is still starting, try again."
        )
    details = json.loads(access.read_text())
    return remote_control(details.get("name", folder.name), details["address"], details["token"])


def _folder(run: RunLocation) -> Path:
    """Return the run's local folder, or raise if there is none."""
    run = os.fspath(run).removeprefix("file://")
    if "://" in run:
        raise MenteeError(
            "A storage URI does not lead to a live run. On a cluster, give the run's name and --address. Otherwise "
            f"give its working copy: the folder of the {run_files.RAY_ACCESS} that it named when it started."
        )
    folder = users_path(run).resolve()
    if not (folder / run_files.CONFIG).exists() and not (folder.is_dir() and _is_live(folder)):
        raise MenteeError(
            f"{run} is not a run's folder here: it has no config.yaml. To find a run by name, give --address."
        )
    return folder


def _is_live(folder: Path) -> bool:
    with closing(OpenFolder(folder)) as opened:
        return opened.is_owned()
