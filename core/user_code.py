"""The user's own classes and functions. Settings hold them by name, so that no stored file holds code."""

import hashlib
import importlib
import secrets
import sys
from pathlib import Path
from typing import Any

from mentee.core import run_files
from mentee.core.errors import MenteeError, nearest

# In the name of what no import can find again, such as a lambda.
_ANONYMOUS = "@"

# What the user's program has handed over, by name. It travels to Ray's processes inside the settings that name it.
given: dict[str, Any] = {}
# What has arrived so. It counts for more than what this process would find under the same name.
received: dict[str, Any] = {}
_THIS_PROGRAM = secrets.token_hex(8)


def name_of(thing: Any) -> Any:
    """Text stays as it is, and so does anything that is not code, for the setting's own check to refuse."""
    if not callable(thing):
        return thing
    module, name = getattr(thing, "__module__", ""), getattr(thing, "__name__", type(thing).__name__)
    if getattr(sys.modules.get(module), name, None) is thing:
        name = f"{module}:{name}"
    else:
        known = (known for known, other in given.items() if other is thing)
        name = next(known, f"{name.strip('<>')}{_ANONYMOUS}{_fingerprint(thing)}")
    given[name] = thing
    return name


def bundle(names: list[str]) -> tuple[str, dict[str, Any]]:
    known = given | received
    return _THIS_PROGRAM, {name: known[name] for name in names if name in known}


def receive(sender: str, things: dict[str, Any]) -> None:
    if sender != _THIS_PROGRAM:
        received.update(things)


def at_hand(name: str) -> Any:
    """None for what must be imported."""
    return received.get(name, given.get(name))


def is_code(name: str) -> bool:
    """As against a word that a setting knows."""
    return ":" in name or is_anonymous(name)


def is_anonymous(name: str) -> bool:
    return _ANONYMOUS in name


def is_from_python(name: str) -> bool:
    """Whether only the program that gave it can have it."""
    return is_anonymous(name) or name.startswith("__main__:")


def find(name: str, setting: str, base: type, functions: bool = False) -> Any:
    """A name may come from someone else's run, so it leads only to a subclass of `base`, or the user's `functions`."""
    if (thing := at_hand(name)) is not None:
        return thing
    module_name, _, attribute = name.rpartition(":")
    if is_anonymous(name) or (module_name == "__main__" and not hasattr(sys.modules["__main__"], attribute)):
        raise MenteeError(
            f"{setting}: {name} was given from Python, and this program lacks it. Give it again as {setting}, "
            "or move it into a module and name it as module:Name."
        )
    module = import_module(module_name, setting)
    if not hasattr(module, attribute):
        raise MenteeError(f"{setting}: {module_name} has no {attribute}.{nearest(attribute, dir(module))}")
    thing = getattr(module, attribute)
    if issubclass(thing, base) if isinstance(thing, type) else functions and _is_users_function(thing):
        return thing
    others = ", or a function of your own. One from an installed package must be given from Python" * functions
    raise MenteeError(f"{setting}: {name} is not a subclass of {base.__name__}{others}.")


def import_module(module: str, setting: str) -> Any:
    if module.endswith(".py") or "/" in module or ":" in module or not all(module.split(".")):
        raise MenteeError(f"{setting}: name the module as `import` would, such as maze:Maze for ./maze.py.")
    package = Path(*module.split("."))
    if any((folder / run_files.LATEST_CHECKPOINT).exists() for folder in [package, *package.parents][:-1]):
        raise MenteeError(f"{setting}: {module} lies in a run's folder, from which no code is run. Move it out.")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MenteeError(
            f"{setting}: cannot import {module}: {error}. Install it, or run from the folder that holds it."
        ) from None


def _fingerprint(thing: Any) -> str:
    """Alike for a lambda that is written once and made many times, so that its runs count as seeds of one another."""
    import cloudpickle

    try:
        return hashlib.sha256(cloudpickle.dumps(thing)).hexdigest()[:12]
    except Exception:  # of whatever it holds
        return secrets.token_hex(6)


def _is_users_function(thing: Any) -> bool:
    if not hasattr(thing, "__code__") or thing.__module__.partition(".")[0] in (*sys.stdlib_module_names, "mentee"):
        return False
    return not {"site-packages", "dist-packages"} & set(Path(thing.__code__.co_filename).parts)
