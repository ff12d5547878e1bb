"""Reads and writes NumPy .npz archives. Their arrays may have the names that any of the usual libraries give them."""

import io
import json
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from mentee.core.errors import MenteeError
from mentee.core.settings import EnvSettings
from mentee.demos.arrays.columns import Column, reading_an_archive
from mentee.demos.arrays.episodes import EpisodeTable, check_finite
from mentee.demos.arrays.recording import Declaration, EpisodeArrays, Recording
from mentee.demos.arrays.tables import Table
from mentee.demos.logs.action_log import ActionLog, LoggedEpisode

FORMAT_VERSION = 1

# Each array that is read, and what other libraries call it. A nested observation's parts are `observations/key`.
_ALIASES = {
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
# The arrays under these say how each episode begins.
_ORIGINS = ("initial_state/", "reset_options/")


def read_npz(path: Path, env: EnvSettings | None) -> Recording | ActionLog:
    """Open an archive. One that says how each episode begins becomes an action log, to be played in `env`."""
    with ExitStack() as stack:
        table = _columns(stack.enter_context(_open(path)))
        if not np.array_equal(table.pop("format_version", FORMAT_VERSION), FORMAT_VERSION):
            raise MenteeError(f"its format_version is not {FORMAT_VERSION}, so it comes from a newer Mentee")
        recorded_in = EnvSettings.model_validate_json(_pop_text(table, "env")) if "env" in table else None
        with reading_an_archive():
            declared = json.loads(_pop_text(table, "declaration")) if "declaration" in table else None
        episodes = _logged_episodes(table)
        if episodes and env:
            return ActionLog(env=env, games=episodes)
        steps = {name: column for name, column in table.items() if not name.startswith(_ORIGINS)}
        declaration = Declaration(spec=declared[0], observations=None, actions=declared[1]) if declared else None
        return Recording(recorded_in, _then_close(steps, stack.pop_all()), bool(episodes), declaration)


def npz_bytes(episodes: Iterable[EpisodeArrays], env: EnvSettings | None, declared: Declaration | None = None) -> bytes:
    """Return the content of an .npz file of these episodes. `declared` must give its action space as text."""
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
    archive = io.BytesIO()
    np.savez_compressed(archive, allow_pickle=False, **arrays)
    return archive.getvalue()


def _pop_text(table: Table, name: str) -> str:
    return str(np.asarray(table.pop(name)))


def _then_close(table: Table, archive: ExitStack) -> Iterator[Table]:
    """Yield the table, and close the archive only afterwards, since the table's columns read from it."""
    with archive:
        yield table


def _logged_episodes(table: Table) -> list[LoggedEpisode]:
    """Return the episodes as an action log holds them, or none if the table does not say how they begin.

    `initial_state/KEY` and `reset_options/KEY` have a row for each episode, and their keys may nest.
    """
    origins = [name for name in table if name.startswith(_ORIGINS)]
    if not origins:
        return []
    steps = EpisodeTable({name: column for name, column in table.items() if "observations" not in name})
    episodes: list[dict[str, Any]] = [{"actions": steps.actions(span).tolist()} for span in steps.spans()]
    for name in origins:
        rows = check_finite(name, np.asarray(table[name]))
        if len(rows) != len(episodes):
            raise MenteeError(f"its {name} has {len(rows)} rows, for {len(episodes)} episodes")
        *parents, key = name.removeprefix("reset_").split("/")
        for tree, row in zip(episodes, rows.tolist(), strict=True):
            for parent in parents:
                tree = tree.setdefault(parent, {})
            tree[key] = row
    return list(map(LoggedEpisode.model_validate, episodes))


def _open(path: Path) -> zipfile.ZipFile:
    with reading_an_archive():
        archive = zipfile.ZipFile(path)
        # Opening a member checks its name against the zip's directory. A damaged name would otherwise be ignored.
        for member in archive.infolist():
            archive.open(member).close()
        return archive


def _columns(archive: zipfile.ZipFile) -> Table:
    """Return the arrays that Mentee reads, under its names for them. The rest are never opened."""
    ours = {alias: name for name, aliases in _ALIASES.items() for alias in (name, *aliases)}
    table: Table = {}
    for member in archive.namelist():
        theirs, slash, part = member.removesuffix(".npy").partition("/")
        if theirs in ours and member.endswith(".npy"):
            name = ours[theirs] + slash + part
            if name in table:
                raise MenteeError(f"it has {name} twice, under two names")
            table[name] = Column(archive, member)
    return table
