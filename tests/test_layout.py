"""The folders are the architecture: each package imports only from the rows below its own."""

import ast
import graphlib
import re
import subprocess
import sys
import tomllib

import jedi

from tests.conftest import ROOT

# From the top down. Packages in one row do not import each other.
ROWS = [
    ["mentee.cli"],
    ["mentee.api", "mentee.reporting"],
    ["mentee.demos"],
    ["mentee.demos.create"],
    ["mentee.demos.formats"],
    ["mentee.demos.arrays", "mentee.demos.logs"],
    ["mentee.run"],
    ["mentee.config"],
    ["mentee.cluster.ray"],
    ["mentee.cluster"],
    ["mentee.learner.algorithms", "mentee.actors", "mentee.replay.buffer"],
    ["mentee.learner.kfac", "mentee.actors.inference", "mentee.actors.vector", "mentee.replay.store"],
    ["mentee.learner", "mentee.actors.curriculum"],
    ["mentee.learner.imitation", "mentee.actors.envs"],
    ["mentee.actors.envs.gym"],
    ["mentee.core.nn", "mentee.core.graphs"],
    ["mentee.core.system"],
    ["mentee.core"],
]
ROW_OF = {package: index for index, row in enumerate(ROWS) for package in row}
FOLDERS = ["mentee", "cluster", "learner", "actors", "replay", "core"]
ROLES = {"learner", "actors", "replay"}


def module_name(path):
    parts = path.relative_to(ROOT).with_suffix("").parts
    name = ".".join(parts if parts[0] in ("mentee", "tests") else ("mentee", *parts))
    return name.removesuffix(".__init__")


def imported(path):
    """The full name of all that a file imports, inside functions too."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def innermost(name, known):
    """The longest of the `known` dotted names that this one lies within, if any."""
    return max((other for other in known if f"{name}.".startswith(f"{other}.")), key=len, default=None)


SOURCES = {module_name(path): path for folder in FOLDERS for path in sorted((ROOT / folder).rglob("*.py"))}
IMPORTS = [(module, name) for module, path in SOURCES.items() for name in imported(path)]
PACKAGES = {module for module, path in SOURCES.items() if path.name == "__init__.py"}


def test_every_package_has_a_row_and_is_installed():
    assert PACKAGES - {"mentee", "mentee.replay"} == ROW_OF.keys()
    installed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    assert set(installed) == PACKAGES | {"mentee.configs"}


def test_a_package_imports_only_from_the_rows_below():
    pairs = {(innermost(module, ROW_OF), innermost(name, ROW_OF)) for module, name in IMPORTS}
    between_packages = [(user, used) for user, used in pairs if user and used and user != used]
    assert len(between_packages) > len(ROW_OF)
    assert [(user, used) for user, used in between_packages if ROW_OF[used] <= ROW_OF[user]] == []


def test_the_three_roles_never_import_each_other():
    pairs = {
        (module.split(".")[1], name.split(".")[1])
        for module, name in IMPORTS
        if "." in module and name.startswith("mentee.")
    }
    assert [(user, used) for user, used in pairs if user != used and {user, used} <= ROLES] == []


def test_no_modules_import_each_other_in_a_cycle():
    graph = {module: set() for module in SOURCES}
    for module, name in IMPORTS:
        # The package `mentee` itself imports lazily.
        if (used := innermost(name, SOURCES)) not in (None, "mentee"):
            graph[module].add(used)
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(SOURCES)


def test_only_one_package_imports_ray_and_only_one_module_its_private_api():
    assert {innermost(module, ROW_OF) for module, name in IMPORTS if name.split(".")[0] == "ray"} == {
        "mentee.cluster.ray"
    }
    private = re.compile(r"\bray\.(_private|experimental)|__ray_\w+__|\b_temp_dir")
    assert [module for module, path in SOURCES.items() if private.search(path.read_text())] == [
        "mentee.cluster.ray._compat"
    ]


def test_the_source_imports_no_folder_by_its_bare_name():
    bare = {*FOLDERS, "tests", "benchmarks"} - {"mentee"}
    assert [(module, name) for module, name in IMPORTS if name.split(".")[0] in bare] == []


def test_every_public_class_has_a_docstring():
    classes = [
        (module, node)
        for module, path in SOURCES.items()
        for node in ast.parse(path.read_bytes()).body
        if isinstance(node, ast.ClassDef)
    ]
    assert [
        f"{module}.{node.name}" for module, node in classes if node.name[0] != "_" and not ast.get_docstring(node)
    ] == []


def test_tests_mirror_the_source_and_share_only_their_support():
    tests = sorted((ROOT / "tests").rglob("*.py"))
    folders = {path.parent.relative_to(ROOT / "tests") for path in tests if path.name.startswith("test_")}
    mirroring = [folder for folder in folders if folder.parts[:1] not in (("e2e",), ("gpu",), ("learning",))]
    assert [folder for folder in mirroring if not (ROOT / folder).is_dir()] == []
    forbidden = re.compile(r"benchmarks\b|tests\.(.*\.)?test_")
    assert [(path, name) for path in tests for name in imported(path) if forbidden.match(name)] == []


def test_go_to_definition_lands_in_the_real_file(tmp_path):
    subprocess.run([sys.executable, ROOT / "scripts" / "write_stubs.py", tmp_path], check=True)
    project = jedi.Project(ROOT, added_sys_path=[tmp_path])
    for module, name in [("mentee.core.nn.policy", "Policy"), ("mentee.run.run", "Run")]:
        script = jedi.Script(f"from {module} import {name}", path=ROOT / "actors" / "new.py", project=project)
        assert [found.module_path for found in script.goto(follow_imports=True)] == [SOURCES[module]]
    assert not any(path.is_symlink() for path in (ROOT / "mentee").iterdir())
