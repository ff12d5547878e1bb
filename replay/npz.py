"""Plain demonstration files: NumPy archives with one row for each step, and episodes end to end."""

import io
import zipfile
import zlib
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
import psutil

from mentee.core.action_log import LoggedGame
from mentee.core.errors import MenteeError
from mentee.core.settings import EnvSettings
from mentee.core.spaces import Arrays
from mentee.replay.recordings import Episode, Recording, checked

FORMAT_VERSION = 1

# Each array that is read, and what other libraries call it. A nested observation's parts are `observations/key`.
_NAMES = {
    "observations": ("observation", "obs"),
    "next_observations": ("next_observation", "next_obs"),
    "final_observations": (),
    "actions": ("action", "acts"),
    "rewards": ("reward", "rews"),
    "terminations": ("terminated", "terminals"),
    "truncations": ("truncated", "timeouts"),
    "dones": ("done",),
    "episode_lengths": (),
    "initial_state": (),
    "reset_options": (),
    "format_version": (),
    "env": (),
}


def read_npz(path: Path) -> Recording:
    arrays = _load(path)
    if not np.array_equal(arrays.get("format_version", FORMAT_VERSION), FORMAT_VERSION):
        raise MenteeError(f"its format_version is not {FORMAT_VERSION}, so it comes from a newer Mentee")
    env = EnvSettings.model_validate_json(str(arrays["env"])) if "env" in arrays else None
    return Recording(env, _episodes(arrays), _games(arrays))


def npz_bytes(recording: Recording) -> bytes:
    episodes = list(recording.episodes)
    arrays = {"format_version": np.array(FORMAT_VERSION)}
    for name in episodes[0]:
        parts = [episode[name] for episode in episodes]
        if name.startswith("observations"):
            arrays[f"final_{name}"] = np.array([part[-1] for part in parts])
            parts = [part[:-1] for part in parts]
        arrays[name] = np.concatenate(parts)
    if recording.env:
        arrays["env"] = np.array(recording.env.model_dump_json())
    np.savez_compressed(archive := io.BytesIO(), allow_pickle=False, **arrays)
    return archive.getvalue()


def _endings(arrays: Arrays) -> tuple[np.ndarray, np.ndarray]:
    """For each step, whether it is terminal, and whether it ends its episode in any way."""
    if not (steps := len(_array(arrays, "actions"))):
        raise MenteeError("it has no steps")
    truncated, dones = (
        _flags(arrays, name) if name in arrays else np.zeros(steps, bool) for name in ("truncations", "dones")
    )
    if "terminations" in arrays or not arrays.keys() & {"dones", "episode_lengths"}:
        terminated = _flags(arrays, "terminations")
    else:
        terminated = dones & ~truncated
    ended = terminated | truncated | dones
    if "episode_lengths" in arrays and not arrays.keys() & {"terminations", "dones"}:
        lengths = _array(arrays, "episode_lengths").ravel().astype(np.int64)
        if lengths.sum() != steps or lengths.min() < 1:
            raise MenteeError(f"its episode_lengths should be above 0, and add up to its {steps} actions")
        ended[lengths.cumsum() - 1] = True
    ended[-1] = True
    return terminated, ended


def _spans(ended: np.ndarray) -> list[slice]:
    return [slice(start, stop) for start, stop in pairwise([0, *(np.flatnonzero(ended) + 1).tolist()])]


def _games(arrays: Arrays) -> list[LoggedGame]:
    """`initial_state/KEY` and `reset_options/KEY` have a row for each episode, and their keys may nest."""
    if not (names := [name for name in arrays if name.startswith(("initial_state/", "reset_options/"))]):
        return []
    spans = _spans(_endings(arrays)[1])
    games: list[dict[str, Any]] = [{"actions": arrays["actions"][span].tolist()} for span in spans]
    for name in names:
        if len(rows := _array(arrays, name)) != len(spans):
            raise MenteeError(f"its {name} has {len(rows)} rows, for {len(spans)} episodes")
        *parents, key = name.removeprefix("reset_").split("/")
        for tree, row in zip(games, rows.tolist(), strict=True):
            for parent in parents:
                tree = tree.setdefault(parent, {})
            tree[key] = row
    return list(map(LoggedGame.model_validate, games))


def _episodes(arrays: Arrays) -> Iterator[Episode]:
    terminated, ended = _endings(arrays)
    columns = {"actions": arrays["actions"]} | ({"rewards": _column(arrays, "rewards")} if "rewards" in arrays else {})
    columns |= {"terminations": terminated, "truncations": ended & ~terminated}
    spans = _spans(ended)
    if not (seen := {name: _frames(arrays, name, spans) for name in arrays if name.startswith("observations")}):
        raise MenteeError("it has no array named observations")
    for span in spans:
        yield {name: next(games) for name, games in seen.items()} | {
            name: array[span] for name, array in columns.items()
        }


def _frames(arrays: Arrays, name: str, spans: list[slice]) -> Iterator[np.ndarray]:
    """Each episode's observations and then its final one, for which the last stands in where the file has none."""
    array, steps = _array(arrays, name), spans[-1].stop
    if len(array) not in (steps, steps + 1, steps + len(spans)):
        raise MenteeError(f"it has {len(array)} {name} for {steps} actions")
    lasts = [span.stop - 1 for span in spans]
    if f"next_{name}" in arrays:
        if (following := _array(arrays, f"next_{name}")).shape != (steps, *array.shape[1:]):
            raise MenteeError(f"its next_{name} have shape {following.shape}, and its {name} {array.shape}")
        finals = following[lasts]
    elif np.shape(arrays.get(f"final_{name}")) == (len(spans), *array.shape[1:]):  # type: ignore[arg-type]
        finals = _array(arrays, f"final_{name}")
    else:
        finals = array[[*lasts[:-1], min(steps, len(array) - 1)]]
    for number, span in enumerate(spans):
        if len(array) == steps + len(spans):
            yield array[span.start + number : span.stop + number + 1]
        else:
            yield np.concatenate([array[span], finals[number, None]])


def _array(arrays: Arrays, name: str) -> np.ndarray:
    if name not in arrays:
        raise MenteeError(f"it has no array named {name}")
    return checked(name, arrays[name])


def _column(arrays: Arrays, name: str) -> np.ndarray:
    array, steps = _array(arrays, name), len(arrays["actions"])
    if array.size != steps:
        raise MenteeError(f"its {name} have shape {array.shape}, for {steps} actions")
    return array.reshape(-1).astype(np.float64)


def _flags(arrays: Arrays, name: str) -> np.ndarray:
    column = _column(arrays, name)
    if not np.isin(column, (0, 1)).all():
        raise MenteeError(f"its {name} are not all true or false")
    return column.astype(bool)


def _load(path: Path) -> Arrays:
    """The arrays that Mentee reads, under its names for them. The rest are never opened."""
    ours = {alias: name for name, aliases in _NAMES.items() for alias in (name, *aliases)}
    arrays: Arrays = {}
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
            if size > (limit := psutil.virtual_memory().available / 3):
                raise MenteeError(f"it unpacks to {size / 1e9:.1f} GB, and one file may take {limit / 1e9:.1f} GB here")
            for member in archive.namelist():
                theirs, slash, part = member.removesuffix(".npy").partition("/")
                if theirs in ours and member.endswith(".npy"):
                    if (name := ours[theirs] + slash + part) in arrays:
                        raise MenteeError(f"it has {name} twice, under two names")
                    with archive.open(member) as file:
                        arrays[name] = np.lib.format.read_array(file, allow_pickle=False)
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, MemoryError, RuntimeError, TokenError) as error:
        if "allow_pickle" in str(error):
            raise MenteeError("it holds Python objects, which could run code; save arrays of numbers") from None
        raise MenteeError(f"it is damaged, or not an .npz archive ({error})") from None
    return arrays
