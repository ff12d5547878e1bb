"""Picks the code that other nodes need: Mentee's own, and the user's with what it imports."""

import ast
import json
import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from mentee.actors.envs.gym import registry
from mentee.core import run_files, user_code
from mentee.core.errors import MenteeError
from mentee.core.settings import Config

_LARGEST_UPLOAD_BYTES = 100e6
_FOLDERS = ("actors", "cluster", "configs", "core", "learner", "replay")


def job_brought_its_code() -> bool:
    """Whether `ray job submit` has uploaded a folder, which then reaches every node as it is."""
    job = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")).get("runtime_env", {})
    return bool(job.get("working_dir") or job.get("py_modules"))


def stage(configs: Iterable[Config], folder: Path) -> list[Path]:
    """Copy Mentee and the user's code into `folder`, and return the modules and packages there, Mentee first."""
    files: dict[Path, Path] = {}
    # In a checkout, the folders do not lie inside the package's own.
    for name in ("mentee", *(f"mentee.{folder}" for folder in _FOLDERS)):
        package = Path(import_module(name).__path__[0])
        files |= {Path(*name.split("."), file.relative_to(package)): file for file in _package_files(package)}
    # A sweep's configs mostly name the same code, which is then looked for once.
    distinct = {tuple(config.code_names): config for config in configs}
    for config in distinct.values():
        files |= users_files(config)
    if sum(file.stat().st_size for file in files.values()) > _LARGEST_UPLOAD_BYTES:
        largest = max(files.values(), key=lambda file: file.stat().st_size)
        raise MenteeError(
            f"The environment's files are over the upload limit of {_LARGEST_UPLOAD_BYTES / 1e6:.0f} MB; the largest "
            f"is {largest}. Move it out of the package, or install the package on every node."
        )
    for place, file in files.items():
        (folder / place).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, folder / place)
    return [folder / top for top in dict.fromkeys(place.parts[0] for place in files)]


def users_files(config: Config) -> dict[Path, Path]:
    """Return the user's files that a config needs, keyed by the relative path at which Python should find each.

    Imports are read from the source, so those inside functions count too.
    """
    names = config.code_names
    entry_point = registry.find_spec(config.env.id).entry_point
    to_visit = [name.rpartition(":")[0] for name in names]
    to_visit.append(entry_point.partition(":")[0] if isinstance(entry_point, str) else _module_of(entry_point))
    to_visit += [_module_of(user_code.already_loaded(name)) for name in names]
    if "__main__" in to_visit:
        # Its functions and classes travel pickled, and may use whatever it has imported.
        to_visit += map(_module_of, vars(sys.modules["__main__"]).values())
    files: dict[Path, Path] = {}
    seen = {"", "__main__"}
    while to_visit:
        module = to_visit.pop()
        if module in seen:
            continue
        seen.add(module)
        to_visit.append(module.rpartition(".")[0])
        if found := _local_source(module):
            root, source = found
            to_visit += _imports(source, package=source.parent.relative_to(root).parts)
            # A package comes whole, since it may read data files of its own.
            needed = _package_files(source.parent) if source.stem == "__init__" else [source]
            for file in needed:
                files[file.relative_to(root)] = file
    return files


def _module_of(value: Any) -> str:
    """Return the name of the module that defines a value, or "" if there is none."""
    if isinstance(value, partial):
        value = value.func
    if isinstance(value, ModuleType):
        return value.__name__
    return str(getattr(value, "__module__", None) or "")


def _local_source(module: str) -> tuple[Path, Path] | None:
    """Return the folder on the path that holds a module, and its file. None if it is installed, or is no module."""
    top = module.partition(".")[0]
    if top == "mentee" or top in sys.stdlib_module_names:
        return None
    try:
        spec = find_spec(top)
    except ValueError:  # A module that was made in memory.
        return None
    if spec is None:
        return None
    for place in spec.submodule_search_locations or [spec.origin or ""]:
        root = Path(place).absolute().parent
        stem = root.joinpath(*module.split("."))
        for source in (stem / "__init__.py", stem.with_suffix(".py")):
            if source.is_file() and not any(root.glob("*.dist-info")):
                return root, source
    return None


def _imports(source: Path, package: tuple[str, ...]) -> Iterator[str]:
    for node in ast.walk(ast.parse(source.read_bytes(), source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else ()
            yield from (".".join(filter(None, (*base, node.module, alias.name))) for alias in node.names)


def _package_files(package: Path) -> Iterator[Path]:
    """Yield a package's files, except for hidden files, bytecode caches and the folders of runs."""
    for folder, subfolders, names in os.walk(package, followlinks=True):
        subfolders[:] = [
            name
            for name in subfolders
            if not name.startswith((".", "__pycache__")) and not Path(folder, name, run_files.METRICS).exists()
        ]
        yield from (Path(folder, name) for name in names if not name.startswith("."))
