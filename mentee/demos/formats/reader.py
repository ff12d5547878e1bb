"""Finds demonstration files, and opens each with the reader for its format.

To add a format, write a module in this folder with a function `read_xyz(path, env)`, and list it in `_READERS` below
under the file's suffix. `expert.demos` and every `mentee demos` command can then read it. The function returns:

- a `Recording` (`arrays/recording.py`) if the file holds observations. Put its arrays in a dict, under the names that
  `arrays/tables.py` lists. Finding the episodes and checking the arrays is done for you. `npz.py` is an example.
- an `ActionLog` (`logs/action_log.py`) if the file holds actions to play again in the environment. `json_log.py` is an
  example. List its suffix in `_LOG_SUFFIXES` too.

For a bad file, raise a `MenteeError` with a clause such as "it has no actions", and `naming_the_file` completes the
sentence. Do not import PyTorch, so that `demos info` stays quick. To write the format too, add it to `writer.py`.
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
_IGNORED_FILES = ("namespace_metadata.json",)  # which Minari keeps beside its datasets
# Action logs are read into memory whole, so their size is limited.
_LOG_SUFFIXES = (".json", ".demo")
_LARGEST_LOG_BYTES = 256 * 2**20


def find_files(path: Path) -> list[Path]:
    """List the demonstration files and datasets in a folder, or just `path` if it is one itself."""
    if not path.exists():
        hint = nearest(path.name, (file.name for file in path.parent.glob("*")))
        raise MenteeError(f"There is no file {path}.{hint}")
    if not path.is_dir() or is_dataset(path):
        return [path]
    visible = (file for file in sorted(path.iterdir()) if file.name[0] != "." and file.name not in _IGNORED_FILES)
    files = [file for file in visible if file.suffix.lower() in _READERS or is_dataset(file)]
    if not files:
        raise MenteeError(f"The folder {path} holds no {', '.join(_READERS)} file, and no Minari dataset.")
    return files


def read(path: Path, env: EnvSettings | None) -> Recording | ActionLog:
    """Open a file of any format. `env` is where to play one that does not name its own environment."""
    if is_dataset(path):
        return read_dataset(path)
    suffix = path.suffix.lower()
    if suffix not in _READERS:
        raise MenteeError(f"its name does not end in {', '.join(_READERS)}")
    if has_log_format(path) and path.stat().st_size > _LARGEST_LOG_BYTES:
        raise MenteeError(f"it is over the limit of {_LARGEST_LOG_BYTES // 2**20} MB for an action log")
    return _READERS[suffix](path, env)


def has_log_format(path: Path) -> bool:
    """Whether this is a file in one of the action logs' formats."""
    return path.is_file() and path.suffix.lower() in _LOG_SUFFIXES


def read_log(path: Path, env: EnvSettings, timing: bool = True) -> ActionLog:
    """Read an action log that fits `env` or, without `timing`, that a search could make fit."""
    with naming_the_file(path):
        log = read(path, env)
        if not isinstance(log, ActionLog):
            raise MenteeError("it holds observations, and only an action log can be played again")
        if problem := misfit(log, env, timing):
            raise MenteeError(problem)
    return log


@contextmanager
def naming_the_file(path: object) -> Iterator[None]:
    """Add the file's name to errors raised in the block, which call the file only "it"."""
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        fault = first["msg"].removeprefix("Value error, ").rstrip(".")
        problem = f"it has no {place}" if first["type"] == "missing" else f"{place}: {fault}".removeprefix(": ")
        raise MenteeError(f"Cannot use the demonstration {path}: {problem}. Repair or replace it.") from None
    except (MenteeError, OSError) as error:
        problem = error.strerror if isinstance(error, OSError) and error.strerror else str(error).rstrip(".")
        raise MenteeError(f"Cannot use the demonstration {path}: {problem}. Repair it, or use one that fits.") from None
