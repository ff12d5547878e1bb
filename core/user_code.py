"""Names and finds the user's own classes and functions. Settings hold only names, so no stored file holds code."""

import hashlib
import importlib
import secrets
import sys
from pathlib import Path
from typing import Any

from mentee.core import run_files
from mentee.core.errors import MenteeError, nearest

# Marks the name of an object that cannot be imported, such as a lambda.
_ANONYMOUS = "@"

# The objects that the user's program gave, by name. They reach Ray's processes inside the settings that name them.
given: dict[str, Any] = {}
# The objects that arrived in that way. They take precedence over what this process would find under the same names.
received: dict[str, Any] = {}
_THIS_PROGRAM = secrets.token_hex(8)


def name_of(thing: Any) -> Any:
    """Register a class or function in `given`, and return the name under which settings hold it.

    Text is returned as it is. So is anything else that is not callable, for the setting's own check to refuse.
    """
    if not callable(thing):
        return thing
    module = getattr(thing, "__module__", "")
    name = getattr(thing, "__name__", type(thing).__name__)
    if getattr(sys.modules.get(module), name, None) is thing:
        name = f"{module}:{name}"
    else:
        earlier_names = (known for known, other in given.items() if other is thing)
        name = next(earlier_names, f"{name.strip('<>')}{_ANONYMOUS}{_fingerprint(thing)}")
    given[name] = thing
    return name


def bundle(names: list[str]) -> tuple[str, dict[str, Any]]:
    """Return this program's id and the registered objects among `names`, for `receive` in another process."""
    known = given | received
    return _THIS_PROGRAM, {name: known[name] for name in names if name in known}


def receive(sender: str, things: dict[str, Any]) -> None:
    """Register the objects that `bundle` returned, unless they come from this same program."""
    if sender != _THIS_PROGRAM:
        received.update(things)


def already_loaded(name: str) -> Any:
    """Return the object that is registered under this name, or None if it must be imported."""
    return received.get(name, given.get(name))


def is_code(name: str) -> bool:
    """Whether a name refers to code, rather than being one of a setting's built-in choices."""
    return ":" in name or is_anonymous(name)


def is_anonymous(name: str) -> bool:
    """Whether a name stands for an object that cannot be imported, such as a lambda."""
    return _ANONYMOUS in name


def is_from_python(name: str) -> bool:
    """Whether a name refers to an object that exists only in the Python program that gave it."""
    return is_anonymous(name) or name.startswith("__main__:")


def find(name: str, setting: str, base: type | tuple[type, ...], functions: bool = False) -> Any:
    """Return the class or function that `setting` names, importing it if necessary.

    The name may come from someone else's run. So an imported object must be a subclass of `base` or, if `functions` is
    true, one of the user's own functions.
    """
    if (thing := already_loaded(name)) is not None:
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
    if isinstance(thing, type):
        if issubclass(thing, base):
            return thing
    elif functions and _is_users_function(thing):
        return thing
    bases = base if isinstance(base, tuple) else (base,)
    expected = f"a subclass of {' or '.join(kind.__name__ for kind in bases)}"
    if functions:
        expected += ", or a function of your own. One from an installed package must be given from Python"
    raise MenteeError(f"{setting}: {name} is not {expected}.")


def import_module(module: str, setting: str) -> Any:
    """Import a module that `setting` names, also from the current folder, but never from a run's folder."""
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
    """Return a hash of the pickled object, or a random one if it cannot be pickled.

    A lambda that is written once and created many times gets one hash, so its runs count as seeds of one experiment.
    """
    import cloudpickle

    try:
        return hashlib.sha256(cloudpickle.dumps(thing)).hexdigest()[:12]
    except Exception:  # pickling can raise anything, depending on what the object holds
        return secrets.token_hex(6)


def _is_users_function(thing: Any) -> bool:
    if not hasattr(thing, "__code__") or thing.__module__.partition(".")[0] in (*sys.stdlib_module_names, "mentee"):
        return False
    return not {"site-packages", "dist-packages"} & set(Path(thing.__code__.co_filename).parts)
