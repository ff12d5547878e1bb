"""Reads and writes Minari datasets, through Minari's own storage. Images are written without its lossy JPEG."""

import json
import math
import re
import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from mentee.core.actions import DiscreteActions, MultiActions
from mentee.core.errors import MenteeError, import_extra
from mentee.core.settings import EnvSettings
from mentee.core.spaces import Choice, Spaces
from mentee.demos.arrays.recording import Declaration, EpisodeArrays, Recording, array_name

_ENV_KEY = "mentee_env"
_DAMAGE_ERRORS = (AssertionError, IndexError, KeyError, NotImplementedError, OSError, TypeError, ValueError)


def is_dataset(path: Path) -> bool:
    return (path / "data" / "metadata.json").is_file()


def read_dataset(path: Path) -> Recording:
    """Open a dataset's folder. Its episodes are read one at a time, as they are asked for."""
    storage_class = _minari().dataset.minari_storage.MinariStorage
    try:
        metadata = storage_class.read_raw_metadata(path / "data")
        if not {"observation_space", "action_space"} <= set(metadata):
            raise MenteeError("it leaves its spaces to an environment that it names, and making that could run code")
        storage = storage_class.read(path.absolute() / "data")
        spec = json.loads(metadata.get("env_spec") or "{}")
        declaration = Declaration(dict(spec), storage.observation_space, storage.action_space)
    except ImportError as error:
        raise MenteeError(str(error)) from None
    except _DAMAGE_ERRORS as error:
        raise MenteeError(f"it is damaged ({error!r})") from None
    env = EnvSettings.model_validate_json(metadata[_ENV_KEY]) if _ENV_KEY in metadata else None
    return Recording(env, _episodes(storage), declaration=declaration)


def check_dataset_name(path: Path) -> None:
    """Raise unless Minari is installed, and would accept this name for a dataset."""
    if not re.fullmatch(r"[\w-]+-v\d+", path.name):
        raise MenteeError(f"{path}: name a .json or .npz file, or a Minari dataset's folder, such as games-v0.")
    _minari()


def write_dataset(path: Path, episodes: Iterable[EpisodeArrays], env: EnvSettings | None, spaces: Spaces) -> None:
    """Write a dataset. It is built beside `path` and then renamed, so that a failure leaves nothing behind."""
    minari = _minari()
    episodes = iter(episodes)
    first = next(episodes)
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as scratch:
        draft = Path(scratch, path.name).absolute()
        draft.mkdir()
        storage = minari.dataset.minari_storage.MinariStorage.new(
            draft / "data", _observation_space(first, spaces), _action_space(spaces), jpeg_encoding=False
        )
        notes = {_ENV_KEY: env.model_dump_json()} if env else {}
        storage.update_metadata({"dataset_id": path.name, "minari_version": minari.__version__} | notes)
        storage.update_episodes(
            minari.data_collector.EpisodeBuffer(
                observations=_nest({name: array for name, array in episode.items() if name.startswith("obs")}),
                actions=episode["actions"],
                rewards=episode.get("rewards", np.full(len(episode["actions"]), np.nan)),
                terminations=episode["terminations"],
                truncations=episode["truncations"],
            )
            for episode in chain([first], episodes)
        )
        draft.rename(path)


def _minari() -> Any:
    import_extra("minari.dataset.minari_storage", extra="minari")
    return import_extra("minari", extra="minari")


def _episodes(storage: Any) -> Iterator[EpisodeArrays]:
    try:
        for stored in storage.get_episodes(range(storage.total_episodes)):
            episode = dict(_flatten("observations", stored["observations"]))
            episode["actions"] = np.asarray(stored["actions"])
            if not np.isnan(stored["rewards"]).all():
                episode["rewards"] = np.asarray(stored["rewards"])
            yield episode | {name: np.asarray(stored[name]) for name in ("terminations", "truncations")}
    except _DAMAGE_ERRORS as error:
        raise MenteeError(f"it is damaged ({error!r})") from None


def _flatten(name: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    """Yield a nested observation's arrays as `name/key`. Text, which Minari gives as lists, is left out."""
    if isinstance(value, np.ndarray):
        yield name, value
    elif isinstance(value, dict | tuple):
        members = value.items() if isinstance(value, dict) else enumerate(value)
        for key, member in members:
            yield from _flatten(f"{name}/{key}", member)


def _nest(leaves: dict[str, Any], branch: type = dict, name: str = "observations") -> Any:
    """Undo `_flatten`, with a `branch` for each level."""
    if name in leaves:
        return leaves[name]
    keys = dict.fromkeys(leaf.removeprefix(f"{name}/").split("/")[0] for leaf in leaves if leaf.startswith(f"{name}/"))
    return branch({key: _nest(leaves, branch, f"{name}/{key}") for key in keys})


def _observation_space(episode: EpisodeArrays, spaces: Spaces) -> Any:
    choices = {array_name(part): part for part in spaces.vector_parts if isinstance(part, Choice)}
    leaves: dict[str, gymnasium.Space[Any]] = {}
    for name, array in episode.items():
        if name in choices:
            leaves[name] = Discrete(choices[name].width, start=choices[name].start)
        elif name.startswith("observations"):
            bounds_by_kind = {"b": (0, 1), "u": (0, 256**array.itemsize - 1)}
            low, high = bounds_by_kind.get(array.dtype.kind, (-math.inf, math.inf))
            leaves[name] = Box(low, high, array.shape[1:], array.dtype.type)
    return _nest(leaves, gymnasium.spaces.Dict)


def _action_space(spaces: Spaces) -> gymnasium.Space[Any]:
    actions = spaces.actions
    if isinstance(actions, DiscreteActions):
        return Discrete(actions.count, start=actions.start)
    if isinstance(actions, MultiActions):
        return MultiDiscrete(np.reshape(actions.counts, actions.shape), start=np.reshape(actions.starts, actions.shape))
    low, high = (np.array(bound, actions.dtype).reshape(actions.shape) for bound in (actions.low, actions.high))
    return Box(low, high, dtype=low.dtype.type)
