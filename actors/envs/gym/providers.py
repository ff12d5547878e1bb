"""Finds the installed package that registers an id. Gymnasium itself knows only what has been imported."""

import importlib
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from importlib.metadata import EntryPoint, distributions, entry_points

import gymnasium

_BUILT_IN = ("ale_py", "vizdoom.gymnasium_wrapper")
_PLUGIN_GROUPS = ("gymnasium.envs", "gymnasium.envs.__root__")


def import_until_registered(name: str) -> None:
    """Import the packages that might register this id, one at a time, until one does or none is left."""
    providers = _providers(name)
    while name not in gymnasium.registry:
        provide = next(providers, None)
        if provide is None:
            return
        provide()


def _providers(name: str) -> Iterator[Callable[[], object]]:
    """Yield functions that may register the id: built-in engines, packages with a similar name, and then plugins."""
    for module in _BUILT_IN:
        yield partial(importlib.import_module, module)
    for package in distributions():
        letters = _distinctive_letters(package.name or "")
        # An id may come from a file, so import only packages that depend on Gymnasium.
        if letters and _distinctive_letters(name).startswith(letters) and "gymnasium" in str(package.requires).lower():
            modules = {file.parts[0] for file in package.files or () if file.parts[1:] == ("__init__.py",)}
            for module in modules:
                if _distinctive_letters(module) == letters:
                    yield partial(importlib.import_module, module)
    for group in _PLUGIN_GROUPS:
        for plugin in entry_points(group=group):
            yield partial(_load_plugin, plugin)


def _distinctive_letters(name: str) -> str:
    """Return a name in lower case, without its punctuation and words such as "gym" and "env".

    The packages `highway-env` and `flappy_bird_gymnasium` then begin the ids `highway-fast-v0` and `FlappyBird-v0`.
    """
    return "".join(
        word for word in re.split(r"[\W_]+", name.lower()) if word not in ("gym", "gymnasium", "env", "envs")
    )


def _load_plugin(plugin: EntryPoint) -> None:
    before = len(gymnasium.registry)
    # A broken plugin may have nothing to do with this run.
    with suppress(ImportError):
        register = plugin.load()
        if callable(register) and len(gymnasium.registry) == before:
            register()
