"""Finds the settings in which runs differ."""

import json
import re
from pathlib import Path
from typing import Any

from mentee.config.recipes import Tree, flatten
from mentee.core import run_files

Settings = dict[str, str]  # as text, by dotted name

# These settings have no bearing on what is learnt, or how fast.
_INCIDENTAL = ("format_version", "replay.url", "checkpoint.seconds", "wandb.project")


def comparable(config: Tree, run: Path) -> Settings:
    """Return a run's settings as text, in a form that can be compared with another run's.

    Demonstrations that the run has copied or searched for go by the name of their source, without its folder.
    """
    settings = flatten(config)
    demos = settings.get("expert.demos")
    if isinstance(demos, list):
        settings["expert.demos"] = [_origin(str(source), run) for source in demos]
    schedules = [key for key in settings if key.startswith("schedule.")]
    for key in schedules:
        # A schedule takes the place of the setting's own value.
        if points := settings.pop(key):
            settings[key.removeprefix("schedule.")] = f"schedule {_as_text(points)}"
    return {key: _as_text(value) for key, value in settings.items() if key not in _INCIDENTAL}


def differing_keys(all_settings: list[Settings]) -> list[str]:
    keys = dict.fromkeys(key for settings in all_settings for key in settings)
    return [key for key in keys if len({settings.get(key) for settings in all_settings}) > 1]


def _origin(source: str, run: Path) -> str:
    if not Path(source).is_relative_to(run / run_files.DEMONSTRATIONS):
        return source
    return re.sub(r"^\d+-|^searched-\w+-|\.json$", "", Path(source).name)


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
