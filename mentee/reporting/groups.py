"""Reads runs, and groups those that differ only in their seeds."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from mentee.core.errors import MenteeError
from mentee.recipes import Tree, flatten
from mentee.run_folder import RunFolder

# A curve has fewer pixels than this, and the score is a running mean already.
_MOST_ROWS = 2000
_MOST_RUNS = 1000
# They have no bearing on what is learnt, or how fast.
_INCIDENTAL = ("seed", "format_version", "replay.url", "checkpoint.seconds", "wandb.project")
IN_THE_RUN = "(in the run)"


class Run(NamedTuple):
    name: str
    settings: dict[str, str]
    columns: dict[str, np.ndarray]  # by metric, NaN where a row has no value


class Group(NamedTuple):
    label: str
    runs: list[Run]

    @property
    def settings(self) -> dict[str, str]:
        return self.runs[0].settings


def read_runs(locations: Iterable[str | os.PathLike[str]]) -> list[Run]:
    """Each is a run, or a folder of runs such as a sweep's."""
    found = {str(run): run for location in locations for run in RunFolder.all_at(location)}
    if not 0 < len(found) <= _MOST_RUNS:
        raise MenteeError(f"A report takes from 1 to {_MOST_RUNS:,} runs, not {len(found):,}.")
    runs = []
    for folder in map(RunFolder, found):
        runs.append(Run(folder.name, comparable(folder.read_config(), folder), _read_columns(folder)))
    return runs


def comparable(config: Tree, folder: RunFolder) -> dict[str, str]:
    """As text, by dotted name."""
    settings = flatten(config)
    if isinstance(demos := settings.get("expert.demos"), list):
        settings["expert.demos"] = [
            IN_THE_RUN if str(name).startswith(str(folder.demonstrations)) else name for name in demos
        ]
    return {key: _as_text(value) for key, value in settings.items() if key not in _INCIDENTAL}


def differing_keys(all_settings: list[dict[str, str]]) -> list[str]:
    keys = dict.fromkeys(key for settings in all_settings for key in settings)
    return [key for key in keys if len({settings.get(key) for settings in all_settings}) > 1]


def grouped(runs: list[Run]) -> list[Group]:
    """Each is labelled by as few settings as tell it from the others."""
    alike = defaultdict(list)
    for run in runs:
        alike[frozenset(run.settings.items())].append(run)
    all_settings = [members[0].settings for members in alike.values()]

    def told_apart(keys: list[str]) -> int:
        return len({tuple(map(settings.get, keys)) for settings in all_settings})

    telling: list[str] = []
    for key in sorted(differing_keys(all_settings), key=lambda key: key != "algo.name"):
        telling += [key] * (told_apart([*telling, key]) > told_apart(telling))
    labels = [
        ", ".join(f"{key}={settings[key]}" for key in telling or ["algo.name"] if key in settings)
        for settings in all_settings
    ]
    return list(map(Group, labels, alike.values()))


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _read_columns(folder: RunFolder) -> dict[str, np.ndarray]:
    # What follows the last line's end is a row that is still being written.
    lines = folder.metrics.read_bytes().split(b"\n")[:-1] if folder.metrics.exists() else []
    kept = lines[:: -1 - len(lines) // _MOST_ROWS][::-1]
    try:
        rows = [json.loads(line) for line in kept if line.strip()]
        keys = dict.fromkeys(["steps", "seconds", *(key for row in rows for key in row)])
        return {key: np.array([row.get(key) for row in rows], float) for key in keys}
    except (ValueError, TypeError, AttributeError) as error:
        raise MenteeError(f"The metrics of {folder.location} are damaged: {error}.") from None
