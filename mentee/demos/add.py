"""`demos add`: gives more demonstrations to a run, or to a set that runs share."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

from mentee.actors.envs.factory import describe_env
from mentee.config.stored import from_stored
from mentee.core.errors import MenteeError
from mentee.core.settings import EnvSettings
from mentee.core.spaces import Spaces
from mentee.core.system.files import users_path, write_atomically
from mentee.demos.arrays.recording import Recording
from mentee.demos.dataset import DemoDataset
from mentee.demos.formats.npz import npz_bytes
from mentee.demos.formats.reader import find_files, naming_the_file, read
from mentee.demos.logs.action_log import ActionLog
from mentee.demos.provenance import with_actions_as_text
from mentee.replay.store.credentials import sign_in
from mentee.replay.store.sets import SharedSet
from mentee.run.folder import RunFolder


def add_to_run(run: str, path: Path) -> int:
    """Check files against a run's settings and copy them into its folder. Return how many episodes were new to it."""
    if "://" in run.removeprefix("file://"):
        raise MenteeError("A storage URI does not lead to a live run. Feed that through a set:NAME.")
    folder = RunFolder(run)
    config = from_stored(folder.read_whole_config())
    if not config.expert.demos:
        raise MenteeError(f"{run} trains without demonstrations. Resume it with expert.demos={path}.")
    spaces = describe_env(config.env, config.actors.timeout).spaces
    unrewarded = "demos/score" not in folder.last_row()
    checked = DemoDataset(config, spaces, imitates_unrewarded=unrewarded)
    copies = {}
    for file, suffix, data in _portable_files(path, config.env, spaces):
        copy = folder.added / f"{hashlib.sha256(data).hexdigest()[:16]}{suffix}"
        if not copy.exists():
            checked.add_file(file)
            copies[copy] = data
    for copy, data in copies.items():
        write_atomically(copy, data)
    return checked.episodes


def add_to_set(name: str, path: Path, url: str | None) -> int:
    """Add files to a shared set in Redis, and return how many it now holds."""
    if not url:
        raise MenteeError(f"{name} needs --url, the Redis that runs will have in replay.url.")
    shared = SharedSet(sign_in(url), name)
    for file, suffix, data in list(_portable_files(path)):
        with naming_the_file(file):
            shared.add(suffix, data)
    return len(shared)


def _portable_files(
    path: Path, env: EnvSettings | None = None, spaces: Spaces | None = None
) -> Iterator[tuple[Path, str, bytes]]:
    """Yield each file at `path`, with the suffix and the bytes of its content as one action log or .npz file."""
    for file in find_files(users_path(path)):
        with naming_the_file(file):
            content = read(file, env)
            if isinstance(content, ActionLog):
                yield file, ".json", content.model_dump_json().encode()
            else:
                yield file, ".npz", _as_npz(file, content, spaces)


def _as_npz(file: Path, recording: Recording, spaces: Spaces | None) -> bytes:
    # An .npz file is kept as it is, since only the run's own environment shows what some of its marks mean.
    if file.is_file() and file.suffix.lower() == ".npz":
        return file.read_bytes()
    declaration = with_actions_as_text(recording.declaration) if recording.declaration else None
    return npz_bytes(recording.episodes(spaces), recording.env, declaration)
