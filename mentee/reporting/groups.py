"""Reads runs, and groups those that differ only in their seeds."""

import os
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from mentee.config.diff import comparable, differing_keys
from mentee.config.stored import with_stored_evaluation_mode
from mentee.core.errors import MenteeError, notify
from mentee.core.system.files import parse_row, whole_lines
from mentee.run.folder import RunFolder

# A curve has fewer pixels than this, and the score is a running mean already.
_MOST_ROWS = 2000
_MOST_RUNS = 1000


class RunMetrics(NamedTuple):
    """One run's settings, without its seed, and its metrics over time."""

    name: str
    settings: dict[str, str]
    columns: dict[str, np.ndarray]  # by metric, NaN where a row has no value


class Group(NamedTuple):
    """Runs that differ only in their seeds."""

    label: str
    runs: list[RunMetrics]

    @property
    def settings(self) -> dict[str, str]:
        return self.runs[0].settings


def read_runs(locations: Iterable[str | os.PathLike[str]]) -> list[RunMetrics]:
    """Read the runs at these locations. Each is a run, or a folder of runs such as a sweep's."""
    found = {str(run): run for location in locations for run in RunFolder.all_at(location)}
    if not 0 < len(found) <= _MOST_RUNS:
        raise MenteeError(f"A report takes from 1 to {_MOST_RUNS:,} runs, not {len(found):,}.")
    runs = []
    for folder in map(RunFolder, found):
        settings = comparable(with_stored_evaluation_mode(folder.read_config()), folder.path)
        settings.pop("seed", None)
        runs.append(RunMetrics(folder.name, settings, _read_columns(folder)))
    return runs


def group_runs(runs: list[RunMetrics]) -> list[Group]:
    """Group runs with equal settings, and label each group by as few settings as tell it from the others."""
    alike = defaultdict(list)
    for run in runs:
        alike[frozenset(run.settings.items())].append(run)
    all_settings = [members[0].settings for members in alike.values()]

    def distinct_groups(keys: list[str]) -> int:
        return len({tuple(map(settings.get, keys)) for settings in all_settings})

    label_keys: list[str] = []
    algorithm_first = sorted(differing_keys(all_settings), key=lambda key: key != "algo.name")
    for key in algorithm_first:
        if distinct_groups([*label_keys, key]) > distinct_groups(label_keys):
            label_keys.append(key)
    if not label_keys:
        label_keys = ["algo.name"]
    labels = [", ".join(f"{key}={settings[key]}" for key in label_keys if key in settings) for settings in all_settings]
    return [Group(label, runs) for label, runs in zip(labels, alike.values(), strict=True)]


def _read_columns(folder: RunFolder) -> dict[str, np.ndarray]:
    lines = whole_lines(folder.metrics)
    stride = 1 + len(lines) // _MOST_ROWS
    kept = lines[::-stride][::-1]  # counted from the end, to keep the last row
    rows = [row for row in map(parse_row, kept) if row]
    if len(rows) < len(kept):
        notify(f"{folder.metrics} has damaged rows, which the report leaves out.")
    try:
        keys = dict.fromkeys(["steps", "seconds", *(key for row in rows for key in row)])
        return {key: np.array([row.get(key) for row in rows], float) for key in keys}
    except (ValueError, TypeError) as error:
        raise MenteeError(f"{folder.metrics} is damaged: {error}.") from None
