"""Writes the manual's page of settings from their declarations.

Run it as `python -m mentee.config.reference > docs/settings.md`.
"""

import ast
import inspect
import json
from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from mentee.config.defaults import DEFAULT_ALGORITHM, defaults_for
from mentee.config.validate import declarations, group_of
from mentee.core.settings import ADJUSTABLE, Config, Section
from mentee.core.spaces import Kind
from mentee.learner.algorithm import Algorithm
from mentee.learner.algorithms import ALGORITHMS

_OPENING = """\
# Settings

<!-- `make docs` writes this page from the settings' declarations. Edit those. -->

Give a setting as `key=value` after a recipe, or in a YAML file: see [Running](running.md#recipes-and-settings).
A run's `config.yaml` lists every value that it used.

Each algorithm's table, further down, has its own settings and the general defaults that it replaces. A default may
depend on the environment: "discrete" and "continuous" refer to its actions, and "pixels" to observations with an image.
"Small" means continuous actions and up to 8 observed numbers. "Long" means discrete actions and a time limit of 1,000
steps or more, without images or demonstrations.
A default of `null` means none, or what the description says. The defaults "with demonstrations" hold unless
`expert.release` is false."""

_ENVIRONMENTS: list[list[Kind]] = [
    ["discrete"],
    ["continuous"],
    ["discrete", "long"],
    ["continuous", "small"],
    ["discrete", "pixels"],
    ["continuous", "pixels"],
]


def settings_page() -> str:
    return "\n\n".join([_OPENING, *_general_sections(), *_algorithm_sections()]) + "\n"


def _general_sections() -> Iterator[str]:
    docstrings = dict(_docstrings(Config))
    for group, settings in groupby(declarations(Config), lambda item: item[0].rpartition(".")[0]):
        yield f"## `{group}`" if group else "## The run"
        yield _table((key, _general_default(key, field), _meaning(field, docstrings[key])) for key, field in settings)


def _general_default(key: str, field: FieldInfo) -> str:
    without_demos = _default(key, field, Algorithm)
    with_demos = _default(key, field, Algorithm, with_demos=True)
    if with_demos == without_demos:
        return without_demos
    return f"{without_demos}. With demonstrations: {with_demos}"


def _algorithm_sections() -> Iterator[str]:
    general = dict(declarations(Config))
    for name, algorithm in ALGORITHMS.items():
        own = {key: field for key, field in declarations(algorithm.Settings, "algo.") if key not in general}
        docstrings = dict(_docstrings(algorithm.Settings, "algo."))
        rows = [(key, _default(key, field, algorithm), _meaning(field, docstrings[key])) for key, field in own.items()]
        for key, field in general.items():
            default = _default(key, field, algorithm)
            if default != _default(key, field, Algorithm):
                rows.append((key, default, "As above."))
        yield f"## `algo.name={name}`"
        yield _table(rows)
        yield from _demos_section(algorithm)


def _demos_section(algorithm: type[Algorithm[Any]]) -> Iterator[str]:
    fields = dict(declarations(Config)) | dict(declarations(algorithm.Settings, "algo."))
    defaults = {key: _default(key, field, algorithm, with_demos=True) for key, field in fields.items()}
    # What all algorithms share stands once, in the general tables.
    own = {key for table in algorithm.with_demos.values() for key in table}
    if changed := [f"`{key}` {default}" for key, default in defaults.items() if key in own]:
        yield f"With demonstrations: {'; '.join(changed)}."
    cases = {"their rewards are sparse": algorithm.if_sparse, "they show a goal": algorithm.if_goal}
    for case, table in cases.items():
        if changed := [f"`{key}` {_shown(value)}" for key, value in table.items()]:
            yield f"If {case}: {'; '.join(changed)}."


def _table(rows: Iterable[tuple[str, str, str]]) -> str:
    lines = (f"| `{key}` | {default} | {meaning} |" for key, default, meaning in rows)
    return "\n".join(["| Setting | Default | Meaning |", "|---|---|---|", *lines])


def _default(key: str, field: FieldInfo, algorithm: type[Algorithm[Any]], with_demos: bool = False) -> str:
    if field.is_required():
        return _shown(DEFAULT_ALGORITHM) if key == "algo.name" else "required"
    discrete, continuous, long, small, discrete_pixels, continuous_pixels = (
        _shown(defaults_for(algorithm, kinds, with_demos).get(key, field.default)) for kinds in _ENVIRONMENTS
    )
    vectors = _by_actions(discrete, continuous)
    pixels = _by_actions(discrete_pixels, continuous_pixels)
    parts = [vectors]
    if long != discrete:
        parts.append(f"long {long}")
    if small != continuous:
        parts.append(f"small {small}")
    if pixels != vectors:
        parts.append(f"pixels {pixels}")
    return "; ".join(parts)


def _by_actions(discrete: str, continuous: str) -> str:
    return discrete if discrete == continuous else f"discrete {discrete}, continuous {continuous}"


def _docstrings(model: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield each dotted name under a model with the docstring below its field, those of base classes first.

    Pydantic could collect them, but it would then parse the source at the start of every process.
    """
    for section in reversed(model.__mro__):
        if issubclass(section, Section):
            (definition,) = ast.parse(inspect.getsource(section)).body
            for statements in pairwise(ast.iter_child_nodes(definition)):
                match statements:
                    case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                        yield f"{prefix}{name}", text
    for name, field in model.model_fields.items():
        if group := group_of(field):
            yield from _docstrings(group, f"{prefix}{name}.")


def _meaning(field: FieldInfo, docstring: str) -> str:
    choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
    text = " ".join(docstring.split())
    if ADJUSTABLE in field.metadata:
        text += " It can follow a schedule."
    if len(choices) > 1:
        text += f" One of {', '.join(map(_shown, choices))}."
    return text


def _shown(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
    return f"`{text}`"


if __name__ == "__main__":
    print(settings_page(), end="")
