"""Finds and reads demonstration files."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from pydantic import Field, ValidationError

from mentee.core.action_log import ActionLog, LoggedGame, Renderer
from mentee.core.errors import MenteeError, nearest
from mentee.core.rollout import Rollout
from mentee.core.settings import Count, EnvSettings, Section
from mentee.core.spaces import Spaces
from mentee.replay.npz import NpzFile

SUFFIXES = (".json", ".npz")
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
        env_id = f"ALE/{self.rom.title().replace('_', '')}-v5"
        env = EnvSettings(id=env_id, kwargs={"full_action_space": True}, frame_skip=1, sticky=0.0, noops=0)
        return ActionLog(env=env, games=[LoggedGame(seed=0, score=self.score, actions=actions)])


def find_files(path: Path) -> list[Path]:
    """The file itself, or the demonstration files in a folder."""
    if not path.exists():
        raise MenteeError(
            f"There is no file {path}.{nearest(path.name, (file.name for file in path.parent.glob('*')))}"
        )
    if not path.is_dir():
        return [path]
    files = [file for file in sorted(path.iterdir()) if file.suffix.lower() in SUFFIXES and file.name[0] != "."]
    if not files:
        raise MenteeError(f"The folder {path} holds no {' or '.join(SUFFIXES)} file.")
    return files


def open_file(path: Path) -> NpzFile | ActionLog:
    match path.suffix.lower():
        case ".npz":
            return NpzFile(path)
        case ".json":
            return _read_action_log(path)
    raise MenteeError(f"its name does not end in {' or '.join(SUFFIXES)}")


def read_games(path: Path, settings: EnvSettings, spaces: Spaces, render: Renderer) -> Iterator[Rollout]:
    with blaming(path):
        file = open_file(path)
        yield from render(file, settings) if isinstance(file, ActionLog) else file.rollouts(settings, spaces)


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Readers say what is wrong with "it"; this says which file that is."""
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        problem = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
        raise MenteeError(f"Cannot use the demonstration {path}: {problem}. Repair or replace it.") from None
    except (MenteeError, OSError) as error:
        problem = (error.strerror if isinstance(error, OSError) else None) or str(error).rstrip(".")
        raise MenteeError(f"Cannot use the demonstration {path}: {problem}. Repair it, or use one that fits.") from None


def _read_action_log(path: Path) -> ActionLog:
    if path.stat().st_size > _LARGEST_LOG_BYTES:
        raise MenteeError(f"it is over the limit of {_LARGEST_LOG_BYTES // 2**20} MB for an action log")
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise MenteeError(f"it is damaged, or not JSON ({error})") from None
    if not isinstance(content, dict):
        raise MenteeError("it is not an action log, which is a JSON object with env and games")
    if "rom" in content:
        return _ButtonRecording.model_validate(content).as_action_log()
    if isinstance(version := content.get("version"), int) and version > 1:
        raise MenteeError(f"it has version {version}, from a newer Mentee")
    return ActionLog.model_validate(content)
