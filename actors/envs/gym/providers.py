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
    providers = _providers(name)
    while name not in gymnasium.registry and (provide := next(providers, None)):
        provide()


def _providers(name: str) -> Iterator[Callable[[], object]]:
    yield from (partial(importlib.import_module, module) for module in _BUILT_IN)
    for package in distributions():
        letters = _telling_letters(package.name or "")
        # An id may come from a file, so it leads only to what is made for Gymnasium.
        if letters and _telling_letters(name).startswith(letters) and "gymnasium" in str(package.requires).lower():
            modules = {file.parts[0] for file in package.files or () if file.parts[1:] == ("__init__.py",)}
            yield from (partial(importlib.import_module, top) for top in modules if _telling_letters(top) == letters)
    yield from (partial(_load, plugin) for group in _PLUGIN_GROUPS for plugin in entry_points(group=group))


def _telling_letters(name: str) -> str:
    """`highway-env` and `flappy_bird_gymnasium` begin the ids `highway-fast-v0` and `FlappyBird-v0`."""
    return "".join(
        word for word in re.split(r"[\W_]+", name.lower()) if word not in ("gym", "gymnasium", "env", "envs")
    )


def _load(plugin: EntryPoint) -> None:
    before = len(gymnasium.registry)
    with suppress(ImportError):  # of a package that may have nothing to do with this run
        register = plugin.load()
        if callable(register) and len(gymnasium.registry) == before:
            register()
