"""`demos add`: more demonstrations for a run, or for a shared set."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

from mentee.cluster.own_redis import sign_in
from mentee.config import resolve
from mentee.core.action_log import ActionLog
from mentee.core.errors import MenteeError
from mentee.core.files import users_path, write_atomically
from mentee.core.settings import EnvSettings, ReplaySettings
from mentee.core.spaces import Spaces
from mentee.demos.loading import Demonstrations
from mentee.demos.provenance import in_words
from mentee.demos.reading import read
from mentee.replay.files import blaming, find_files
from mentee.replay.npz import npz_bytes
from mentee.replay.recordings import Recording
from mentee.replay.sets import SharedSet
from mentee.run_folder import RunFolder


def add_to_run(run: str, path: Path) -> int:
    """How many games were new to the run. Each file is checked against its settings first."""
    if "://" in run.removeprefix("file://"):
        raise MenteeError("A storage URI does not lead to a live run. Feed that through a set:NAME.")
    folder = RunFolder(run)
    config, blueprint, _ = resolve(folder.read_whole_config(), {})
    if not config.expert.demos:
        raise MenteeError(f"{run} trains without demonstrations. Resume it with expert.demos={path}.")
    unrewarded = "demos/score" not in folder.last_row()
    checked, copies = Demonstrations(config, blueprint.spaces, imitates_unrewarded=unrewarded), {}
    for file, suffix, data in _portable(path, config.env, blueprint.spaces):
        if not (copy := folder.added / f"{hashlib.sha256(data).hexdigest()[:16]}{suffix}").exists():
            checked.add_file(file)
            copies[copy] = data
    for copy, data in copies.items():
        write_atomically(copy, data)
    return checked.episodes


def add_to_set(name: str, path: Path, url: str | None) -> int:
    """How many files the set now holds."""
    if not url:
        raise MenteeError(f"{name} needs --url, the Redis that runs will have in replay.url.")
    shared = SharedSet(sign_in(ReplaySettings(url=url)).url or url, name)
    for file, suffix, data in list(_portable(path)):
        with blaming(file):
            shared.add(suffix, data)
    return len(shared)


def _portable(
    path: Path, env: EnvSettings | None = None, spaces: Spaces | None = None
) -> Iterator[tuple[Path, str, bytes]]:
    """Each file, and its content as one action log or plain file."""
    for file in find_files(users_path(path)):
        with blaming(file):
            content = read(file, env)
            if isinstance(content, ActionLog):
                yield file, ".json", content.model_dump_json().encode()
            else:
                yield file, ".npz", _as_npz(file, content, spaces)


def _as_npz(file: Path, recording: Recording, spaces: Spaces | None) -> bytes:
    # As it is, since only the run's own environment shows what some of its marks mean.
    if file.is_file():
        return file.read_bytes()
    return npz_bytes(
        recording.episodes(spaces), recording.env, recording.declaration and in_words(recording.declaration)
    )
