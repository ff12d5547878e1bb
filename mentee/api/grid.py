"""Expands a sweep's grid into its points, and names the run of each."""

import hashlib
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import Any

from mentee.config.recipes import Override, Tree, flatten, read_overrides
from mentee.core.errors import MenteeError
from mentee.core.user_code import name_of

Grid = Mapping[str, Sequence[Any]]

_MOST_POINTS = 1000
_LONGEST_NAME = 120
# A quoted string where a value begins, or else any one character.
_TOKEN = re.compile(r"""(?<![^,\[{ ])(?:"[^"]*"|'[^']*')|.""", re.DOTALL)


def split_grid(overrides: Iterable[Override]) -> tuple[list[Override], Grid]:
    """Split overrides into those with one value, and a grid of those that are written as key=a,b,c."""
    fixed: list[Override] = []
    grid = {}
    for override in overrides:
        if not isinstance(override, str):
            fixed.append(override)
            continue
        key, _, text = override.partition("=")
        name = key.strip()
        values = _split_at_commas(text)
        if len(values) == 1:
            fixed.append(override)
        elif name in grid or not all(value.strip() for value in values):
            raise MenteeError(f"Give {key} once, with a value after each comma and no spaces, as in seed=0,1,2.")
        else:
            grid[name] = [_read_value(name, value) for value in values]
    return fixed, grid


def points(grid: Grid) -> dict[str, dict[str, Any]]:
    """Return each combination of values, by the name of its run."""
    for key, values in grid.items():
        if isinstance(values, str) or not isinstance(values, Sequence) or not values:
            raise MenteeError(f"The grid should have a list of values for {key}.")
    count = math.prod(map(len, grid.values()))
    if not grid or count > _MOST_POINTS:
        raise MenteeError(
            f"A sweep needs a setting with several values, as in seed=0,1,2, and {_MOST_POINTS:,} runs at most."
        )
    combinations = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
    named = {_run_name(point): point for point in combinations}
    if len(named) < count:
        raise MenteeError("The sweep has a value twice. Leave one out.")
    return named


def _split_at_commas(text: str) -> list[str]:
    """Split text at the commas that are not inside brackets or quotes."""
    values = [""]
    depth = 0
    for token in _TOKEN.findall(text):
        if token in ("[", "{"):
            depth += 1
        elif token in ("]", "}"):
            depth -= 1
        if token == "," and depth == 0:
            values.append("")
        else:
            values[-1] += token
    return values


def _read_value(key: str, text: str) -> Any:
    tree: Tree = read_overrides([f"{key}={text}"])
    for part in key.split("."):
        tree = tree[part]
    return tree


def _run_name(point: dict[str, Any]) -> str:
    """Name a point's run, whatever the order of its settings. A name that had to be altered gets a hash, to differ."""
    exact = ",".join(f"{key}={name_of(value)}" for key, value in sorted(flatten(point).items()))
    safe = re.sub(r"[^\w.,=+-]+", "_", exact, flags=re.ASCII)[:_LONGEST_NAME]
    return safe if safe == exact else f"{safe}-{hashlib.sha256(exact.encode()).hexdigest()[:6]}"
