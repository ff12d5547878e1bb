"""Finds and reads demonstration files."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from pydantic import Field, ValidationError

from mentee.core.action_log import FORMAT_VERSION, ActionLog, Presses, atari_log
from mentee.core.errors import MenteeError, nearest
from mentee.core.settings import Count, Section
from mentee.replay.atari_reset import read_presses
from mentee.replay.minari_datasets import is_dataset, read_dataset
from mentee.replay.npz import read_npz
from mentee.replay.recordings import Recording

_NOTES = ("namespace_metadata.json",)  # which Minari keeps beside its datasets
_LARGEST_LOG_BYTES = 256 * 2**20
_LONGEST_RECORDING_FRAMES = 10_000_000


class _ButtonRecording(Section):
    """One Atari game from a reset, as [ALE action name, frames held]."""

    rom: str
    frames: Annotated[int, Field(le=_LONGEST_RECORDING_FRAMES)]
    score: float
    actions: list[tuple[str, Count]]

    def as_action_log(self) -> ActionLog:
        from ale_py import Action

        if unknown := {name for name, _ in self.actions} - Action.__members__.keys():
            raise MenteeError(f"ALE has no action {min(unknown)}")
        if sum(held for _, held in self.actions) != self.frames:
            raise MenteeError(f"its actions do not add up to {self.frames} frames")
        actions = [Action.__members__[name].value for name, held in self.actions for _ in range(held)]
        return atari_log(self.rom, actions, self.score)


def find_files(path: Path) -> list[Path]:
    """The file or dataset itself, or those in a folder."""
    if not path.exists():
        raise MenteeError(
            f"There is no file {path}.{nearest(path.name, (file.name for file in path.parent.glob('*')))}"
        )
    if not path.is_dir() or is_dataset(path):
        return [path]
    visible = (file for file in sorted(path.iterdir()) if file.name[0] != "." and file.name not in _NOTES)
    if not (files := [file for file in visible if file.suffix.lower() in _READERS or is_dataset(file)]):
        raise MenteeError(f"The folder {path} holds no {', '.join(_READERS)} file, and no Minari dataset.")
    return files


def open_file(path: Path) -> Recording | ActionLog | Presses:
    if is_dataset(path):
        return read_dataset(path)
    if (suffix := path.suffix.lower()) not in _READERS:
        raise MenteeError(f"its name does not end in {', '.join(_READERS)}")
    if suffix != ".npz" and path.stat().st_size > _LARGEST_LOG_BYTES:
        raise MenteeError(f"it is over the limit of {_LARGEST_LOG_BYTES // 2**20} MB for an action log")
    return _READERS[suffix](path)


@contextmanager
def blaming(path: object) -> Iterator[None]:
    """Readers say what is wrong with "it"; this says which file that is."""
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        place, fault = ".".join(map(str, first["loc"])), first["msg"].removeprefix("Value error, ").rstrip(".")
        problem = f"it has no {place}" if first["type"] == "missing" else f"{place}: {fault}".removeprefix(": ")
        raise MenteeError(f"Cannot use the demonstration {path}: {problem}. Repair or replace it.") from None
    except (MenteeError, OSError) as error:
        problem = (error.strerror if isinstance(error, OSError) else None) or str(error).rstrip(".")
        raise MenteeError(f"Cannot use the demonstration {path}: {problem}. Repair it, or use one that fits.") from None


def _read_action_log(path: Path) -> ActionLog:
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise MenteeError(f"it is damaged, or not JSON ({error})") from None
    if not isinstance(content, dict):
        raise MenteeError("it is not an action log, which is a JSON object with env and games")
    if "rom" in content:
        return _ButtonRecording.model_validate(content).as_action_log()
    if isinstance(version := content.get("version"), int) and version > FORMAT_VERSION:
        raise MenteeError(f"it has version {version}, from a newer Mentee")
    return ActionLog.model_validate(content)


_READERS: dict[str, Callable[[Path], Recording | ActionLog | Presses]] = {
    ".json": _read_action_log,
    ".npz": read_npz,
    ".demo": read_presses,
}
