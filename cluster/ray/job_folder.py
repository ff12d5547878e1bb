"""Keeps lasting files out of the folder in which Ray runs a submitted job, since Ray deletes that folder."""

import os
from pathlib import Path

_RAYS_FOLDER = "runtime_resources"


def is_scratch(path: Path) -> bool:
    """Return whether a path lies in a folder that Ray made for a job."""
    parts = Path(os.path.normpath(path.absolute())).parts
    return _RAYS_FOLDER in parts and parts[parts.index(_RAYS_FOLDER) - 1].startswith("session_")


def persistent_path(path: Path) -> Path:
    """Return the path itself or, if Ray would delete it, the same relative path under the home folder."""
    if not is_scratch(path):
        return path
    return Path.home().joinpath(*(part for part in Path(os.path.relpath(path)).parts if part != os.pardir))
