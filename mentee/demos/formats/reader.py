"""Finds demonstration files, and opens each with the reader for its format.

A new format is a module in this folder, and a line in `_READERS`. Its reader returns a `Recording` if the file holds
observations, or an `ActionLog` if its actions are to be played again. Neither imports PyTorch, so `demos info` is quick.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import ValidationError

from mentee.core.errors import MenteeError, nearest
from mentee.core.settings import EnvSettings
from mentee.demos.arrays.recording import Recording
from mentee.demos.formats.atari_reset import read_demo
from mentee.demos.formats.json_log import read_json
from mentee.demos.formats.minari import is_dataset, read_dataset
from mentee.demos.formats.npz import read_npz
from mentee.demos.logs.action_log import ActionLog
from mentee.demos.logs.playback import misfit

# By suffix. Each reader is also given the environment that the file is wanted for, if there is one.
_READERS: dict[str, Callable[[Path, EnvSettings | None], Recording | ActionLog]] = {
    ".json": read_json,
    ".npz": read_npz,
    ".demo": read_demo,
}
_NOTES = ("namespace_metadata.json",)  # which Minari keeps beside its datasets
_LARGEST_LOG_BYTES = 256 * 2**20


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


def read(path: Path, env: EnvSettings | None) -> Recording | ActionLog:
    """Open a file of any format. `env` is where to play one that does not name its own environment."""
    if is_dataset(path):
        return read_dataset(path)
    if (suffix := path.suffix.lower()) not in _READERS:
        raise MenteeError(f"its name does not end in {', '.join(_READERS)}")
    if suffix != ".npz" and path.stat().st_size > _LARGEST_LOG_BYTES:
        raise MenteeError(f"it is over the limit of {_LARGEST_LOG_BYTES // 2**20} MB for an action log")
    return _READERS[suffix](path, env)


def read_log(path: Path, env: EnvSettings, timing: bool = True) -> ActionLog:
    """Read an action log that fits `env` or, without `timing`, that a search could make fit."""
    with naming_the_file(path):
        if not isinstance(log := read(path, env), ActionLog):
            raise MenteeError("it holds observations, and only an action log can be played again")
        if problem := misfit(log, env, timing):
            raise MenteeError(problem)
    return log


@contextmanager
def naming_the_file(path: object) -> Iterator[None]:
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
