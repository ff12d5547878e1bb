"""The top level is the architecture: a folder imports only from the rows below its own."""

import ast
from pathlib import Path

import pytest

from tests.conftest import ROOT

ROWS = [["mentee"], ["cluster"], ["learner", "actors", "replay"], ["core"]]
FOLDERS = [folder for row in ROWS for folder in row]


def sources(folder):
    """Those of `mentee` end at its links, which `rglob` does not follow."""
    return sorted((ROOT / folder).rglob("*.py"))


def imported(path):
    """The full name of all that a file imports, inside functions too."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def home_of(name):
    """One of the folders, or else a library."""
    package, part, *_ = *name.split("."), None
    return part if package == "mentee" and part in FOLDERS else package


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_folder_imports_only_from_below(folder):
    (row,) = (index for index, folders in enumerate(ROWS) if folder in folders)
    forbidden = {other for folders in ROWS[: row + 1] for other in folders} - {folder} | {"tests", "benchmarks"}
    if folder != "cluster":
        forbidden.add("ray")
    imports = [(str(path.relative_to(ROOT)), name) for path in sources(folder) for name in imported(path)]
    assert imports
    assert [(path, name) for path, name in imports if home_of(name) in forbidden] == []


@pytest.mark.parametrize("folder", [*FOLDERS[1:], "configs"])
def test_each_folder_is_reached_through_the_one_package(folder):
    assert (ROOT / "mentee" / folder).readlink() == Path("..", folder)
    everything = (name for other in FOLDERS for path in sources(other) for name in imported(path))
    assert [name for name in everything if name.split(".")[0] == folder] == []
