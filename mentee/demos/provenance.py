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
    """Refuse a file that was recorded in another task. Only warn of another version of the task, or other kwargs."""
    differences = _space_differences(declared, spaces)
    spec = find_spec(settings.id)
    recorded_id = declared.spec.get("id")
    theirs = declared.spec.get("kwargs") or {}
    ours = spec.kwargs | settings.kwargs
    if engine_of(spec.entry_point) == "ale_py" and theirs.get("frameskip", 1) not in (1, settings.frame_skip):
        differences.append(f"its frame skip is {theirs['frameskip']}, and env.frame_skip {settings.frame_skip}")
    # The user's own code may be built on the environment that the file names.
    can_compare_ids = recorded_id and not is_code(settings.id)
    if can_compare_ids:
        same_class = _class_name(declared.spec.get("entry_point")) == _class_name(spec.entry_point)
        if not same_class or theirs.get("game") != ours.get("game"):
            differences.insert(0, f"it was recorded in {recorded_id}, not in {settings.id}")
    if differences:
        raise MenteeError("; ".join(differences))
    keys = (theirs.keys() | ours.keys()) - {"render_mode"}
    changed = sorted(key for key in keys if theirs.get(key) != ours.get(key))
    if can_compare_ids and (recorded_id != spec.id or changed):
        named = "".join(f", with {key}={theirs.get(key)!s:.60} in place of {ours.get(key)!s:.60}" for key in changed)
        notify(f"A dataset was recorded in {recorded_id}{named}. See that its rewards mean the same in {settings.id}.")


def _space_differences(declared: Declaration, spaces: Spaces) -> list[str]:
    """Describe how the declared actions and discrete observations differ from the environment's."""
    differences = []
    actions = with_actions_as_text(declared).actions
    if actions != str(spaces.actions):
        differences.append(f"its actions are {actions}, and the environment's {spaces.actions}")
    for part in spaces.vector_parts:
        if isinstance(part, Choice):
            with suppress(LookupError, TypeError):  # the file may not declare this part
                theirs = pick(declared.observations, part.path)
                if theirs != Discrete(part.width, start=part.start):
                    differences.append(f"its observations are {theirs}, and the environment's {part}")
    return differences


def with_actions_as_text(declared: Declaration) -> Declaration:
    """Return the declaration with its action space described in text, which an .npz file can hold."""
    if isinstance(declared.actions, str):
        return declared
    return declared._replace(actions=str(read_actions(declared.actions)))


def fingerprints(sources: Iterable[str]) -> dict[str, str]:
    """Map a digest of the content of each file among these sources to the file's name."""
    files = [file for source in sources if Path(source).is_absolute() for file in find_files(Path(source))]
    return {_digest(file): file.name for file in files}


def check_unchanged(before: dict[str, str], now: dict[str, str]) -> None:
    """Compare two results of `fingerprints`. Raise if a file has changed or gone, and only point out new ones."""
    if gone := sorted(before[digest] for digest in before.keys() - now.keys()):
        raise MenteeError(
            f"The demonstration {gone[0]} has changed or gone since this run learnt from it. Put it back or, to go on "
            "with the files as they are now, give expert.demos again."
        )
    new = sorted(now[digest] for digest in now.keys() - before.keys())
    if before and new:
        notify(f"These demonstrations are new since the last checkpoint: {', '.join(new)}.")


def _class_name(entry_point: Any) -> str:
    return getattr(entry_point, "__name__", str(entry_point).rpartition(":")[2])


def _digest(path: Path) -> str:
    if path.is_dir():
        return hashlib.sha256("".join(map(_digest, sorted(path.glob("[!.]*")))).encode()).hexdigest()[:16]
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
