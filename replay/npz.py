"""Plain demonstration files: NumPy archives, under the names that any of the usual libraries give their arrays."""

import io
import json
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from mentee.core.action_log import LoggedGame
from mentee.core.errors import MenteeError
from mentee.core.settings import EnvSettings
from mentee.replay.columns import Column, reading_an_archive
from mentee.replay.recordings import Declaration, Episode, Recording
from mentee.replay.structure import Structure, checked
from mentee.replay.tables import Table

FORMAT_VERSION = 1

# Each array that is read, and what other libraries call it. A nested observation's parts are `observations/key`.
_NAMES = {
    "observations": ("observation", "obs"),
    "next_observations": ("next_observation", "next_obs"),
    "final_observations": (),
    "actions": ("action", "acts"),
    "rewards": ("reward", "rews"),
    "terminations": ("terminated", "terminals", "terminal", "is_terminal"),
    "truncations": ("truncated", "timeouts", "timeout"),
    "dones": ("done",),
    "episode_starts": ("episode_start", "is_first"),
    "episode_ids": ("episode_id", "episode_index"),
    "episode_lengths": ("lengths", "traj_lengths"),
    "episode_ends": (),
    "indices": (),
    "is_last": (),
    "discount": (),
    "valid": (),
    "initial_state": (),
    "reset_options": (),
    "format_version": (),
    "env": (),
    "declaration": (),
}
_ORIGINS = ("initial_state/", "reset_options/")


def read_npz(path: Path) -> Recording:
    with _open(path) as archive:
        table = _columns(archive)
        if not np.array_equal(table.pop("format_version", FORMAT_VERSION), FORMAT_VERSION):
            raise MenteeError(f"its format_version is not {FORMAT_VERSION}, so it comes from a newer Mentee")
        env = EnvSettings.model_validate_json(str(np.asarray(table.pop("env")))) if "env" in table else None
        with reading_an_archive():
            declared = json.loads(str(np.asarray(table.pop("declaration")))) if "declaration" in table else None
        return Recording(env, _tables(path), _games(table), declared and Declaration(declared[0], None, declared[1]))


def npz_bytes(episodes: Iterable[Episode], env: EnvSettings | None, declared: Declaration | None = None) -> bytes:
    """The `declared` actions are in words."""
    episodes = list(episodes)
    arrays = {"format_version": np.array(FORMAT_VERSION)}
    for name in episodes[0]:
        parts = [episode[name] for episode in episodes]
        if name.startswith("observations"):
            arrays[f"final_{name}"] = np.array([part[-1] for part in parts])
            parts = [part[:-1] for part in parts]
        arrays[name] = np.concatenate(parts)
    if env:
        arrays["env"] = np.array(env.model_dump_json())
    if declared:
        arrays["declaration"] = np.array(json.dumps([declared.spec, declared.actions]))
    np.savez_compressed(archive := io.BytesIO(), allow_pickle=False, **arrays)
    return archive.getvalue()


def _tables(path: Path) -> Iterator[Table]:
    with _open(path) as archive:
        notes = ("format_version", "env", "declaration", *_ORIGINS)
        yield {name: column for name, column in _columns(archive).items() if not name.startswith(notes)}


def _games(table: Table) -> list[LoggedGame]:
    """`initial_state/KEY` and `reset_options/KEY` have a row for each episode, and their keys may nest."""
    if not (origins := [name for name in table if name.startswith(_ORIGINS)]):
        return []
    steps = Structure({name: column for name, column in table.items() if "observations" not in name})
    games: list[dict[str, Any]] = [{"actions": steps.actions(span).tolist()} for span in steps.spans()]
    for name in origins:
        if len(rows := checked(name, np.asarray(table[name]))) != len(games):
            raise MenteeError(f"its {name} has {len(rows)} rows, for {len(games)} episodes")
        *parents, key = name.removeprefix("reset_").split("/")
        for tree, row in zip(games, rows.tolist(), strict=True):
            for parent in parents:
                tree = tree.setdefault(parent, {})
            tree[key] = row
    return list(map(LoggedGame.model_validate, games))


def _open(path: Path) -> zipfile.ZipFile:
    with reading_an_archive():
        archive = zipfile.ZipFile(path)
        # Opening compares each name with its copy. A damaged one would pass for an array that Mentee ignores.
        for member in archive.infolist():
            archive.open(member).close()
        return archive


def _columns(archive: zipfile.ZipFile) -> Table:
    """The arrays that Mentee reads, under its names for them. The rest are never opened."""
    ours = {alias: name for name, aliases in _NAMES.items() for alias in (name, *aliases)}
    table: Table = {}
    for member in archive.namelist():
        theirs, slash, part = member.removesuffix(".npy").partition("/")
        if theirs in ours and member.endswith(".npy"):
            if (name := ours[theirs] + slash + part) in table:
                raise MenteeError(f"it has {name} twice, under two names")
            table[name] = Column(archive, member)
    return table
