"""Checks that demonstrations were recorded in this environment, and are still those that a run began with."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from gymnasium.spaces import Discrete

from mentee.actors.envs.gym.registry import find_spec
from mentee.actors.envs.gym.spaces import read_actions
from mentee.actors.envs.screens import engine_of
from mentee.core.errors import MenteeError, notify
from mentee.core.settings import EnvSettings
from mentee.core.spaces import Choice, Spaces, pick
from mentee.core.user_code import is_code
from mentee.demos.arrays.recording import Declaration
from mentee.demos.formats.reader import find_files


def check_declaration(declared: Declaration, settings: EnvSettings, spaces: Spaces) -> None:
    """Another task is refused. Another version of the same one, or other kwargs, are only pointed out."""
    differences = []
    if (actions := in_words(declared).actions) != str(spaces.actions):
        differences.append(f"its actions are {actions}, and the environment's {spaces.actions}")
    for part in spaces.vector_parts:
        with suppress(LookupError, TypeError):
            if isinstance(part, Choice) and (theirs := pick(declared.observations, part.path)) != Discrete(
                part.width, start=part.start
            ):
                differences.append(f"its observations are {theirs}, and the environment's {part}")
    spec, name = find_spec(settings.id), declared.spec.get("id")
    there, here = declared.spec.get("kwargs") or {}, spec.kwargs | settings.kwargs
    if engine_of(spec.entry_point) == "ale_py" and there.get("frameskip", 1) not in (1, settings.frame_skip):
        differences.append(f"its frame skip is {there['frameskip']}, and env.frame_skip {settings.frame_skip}")
    # The user's own code may be built on the environment that the file names.
    if name and not is_code(settings.id):
        same_class = _class_name(declared.spec.get("entry_point")) == _class_name(spec.entry_point)
        if not same_class or there.get("game") != here.get("game"):
            differences.insert(0, f"it was recorded in {name}, not in {settings.id}")
    if differences:
        raise MenteeError("; ".join(differences))
    kwargs = sorted(key for key in (there.keys() | here.keys()) - {"render_mode"} if there.get(key) != here.get(key))
    if name and not is_code(settings.id) and (name != spec.id or kwargs):
        named = "".join(f", with {key}={there.get(key)!s:.60} in place of {here.get(key)!s:.60}" for key in kwargs)
        notify(f"A dataset was recorded in {name}{named}. See that its rewards mean the same in {settings.id}.")


def in_words(declared: Declaration) -> Declaration:
    """As a plain file can hold it."""
    is_text = isinstance(declared.actions, str)
    return declared if is_text else declared._replace(actions=str(read_actions(declared.actions)))


def fingerprints(sources: Iterable[str]) -> dict[str, str]:
    """The name of each file among these sources, by a digest of its content."""
    files = [file for source in sources if Path(source).is_absolute() for file in find_files(Path(source))]
    return {_digest(file): file.name for file in files}


def check_unchanged(before: dict[str, str], now: dict[str, str]) -> None:
    if gone := sorted(before[digest] for digest in before.keys() - now.keys()):
        raise MenteeError(
            f"The demonstration {gone[0]} has changed or gone since this run learnt from it. Put it back or, to go on "
            "with the files as they are now, give expert.demos again."
        )
    if before and (new := sorted(now[digest] for digest in now.keys() - before.keys())):
        notify(f"These demonstrations are new since the last checkpoint: {', '.join(new)}.")


def _class_name(entry_point: Any) -> str:
    return getattr(entry_point, "__name__", str(entry_point).rpartition(":")[2])


def _digest(path: Path) -> str:
    if path.is_dir():
        return hashlib.sha256("".join(map(_digest, sorted(path.glob("[!.]*")))).encode()).hexdigest()[:16]
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
