"""The points of a sweep, and the names of their runs."""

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


def split_grid(overrides: Iterable[Override]) -> tuple[list[Override], Grid]:
    """Those with one value, and the values of those that are written as key=a,b,c."""
    fixed, grid = list[Override](), {}
    for override in overrides:
        key, _, text = override.partition("=") if isinstance(override, str) else ("", "", "")
        if len(values := _split_at_commas(text)) == 1:
            fixed.append(override)
        elif key.strip() in grid or not all(map(str.strip, values)):
            raise MenteeError(f"Give {key} once, with a value after each comma and no spaces, as in seed=0,1,2.")
        else:
            grid[key.strip()] = [_read_value(key.strip(), value) for value in values]
    return fixed, grid


def points(grid: Grid) -> dict[str, dict[str, Any]]:
    """Each combination of values, by the name of its run."""
    for key, values in grid.items():
        if isinstance(values, str) or not isinstance(values, Sequence) or not values:
            raise MenteeError(f"The grid should have a list of values for {key}.")
    if not grid or (count := math.prod(map(len, grid.values()))) > _MOST_POINTS:
        raise MenteeError(
            f"A sweep needs a setting with several values, as in seed=0,1,2, and {_MOST_POINTS:,} runs at most."
        )
    combinations = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
    named = {_name(point): point for point in combinations}
    if len(named) < count:
        raise MenteeError("The sweep has a value twice. Leave one out.")
    return named


def _split_at_commas(text: str) -> list[str]:
    """But not inside brackets or quotes."""
    values, depth = [""], 0
    for token in re.findall(r"""(?<![^,\[{ ])(?:"[^"]*"|'[^']*')|.""", text, re.DOTALL):
        depth += (token in ("[", "{")) - (token in ("]", "}"))
        if token == "," and not depth:
            values.append("")
        else:
            values[-1] += token
    return values


def _read_value(key: str, text: str) -> Any:
    tree: Tree = read_overrides([f"{key}={text}"])
    for part in key.split("."):
        tree = tree[part]
    return tree


def _name(point: dict[str, Any]) -> str:
    """The same in any order of the settings. Where it had to be tidied, a hash keeps it apart from the others."""
    exact = ",".join(f"{key}={name_of(value)}" for key, value in sorted(flatten(point).items()))
    tidy = re.sub(r"[^\w.,=+-]+", "_", exact, flags=re.ASCII)[:_LONGEST_NAME]
    return tidy if tidy == exact else f"{tidy}-{hashlib.sha256(exact.encode()).hexdigest()[:6]}"
