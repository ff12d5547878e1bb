"""Reads settings as users write them: recipes, YAML files and key=value overrides."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from mentee.core import run_files
from mentee.core.errors import MenteeError
from mentee.core.system.files import users_path
from mentee.core.urls import without_password

Tree = dict[str, Any]
Override = str | Mapping[str, Any]
Recipe = str | Path | Callable[..., Any]


_LARGEST_FILE_BYTES = 2**20
_DEEPEST_NESTING = 16
# The values of these settings are text even where YAML would read a number, a date or a comment.
_TEXT_KEYS = ("env.id", "replay.url", "expert.demos", "network.weights", "wandb.project")
# The values that make a run behave as it did before each format added these settings.
_AS_BEFORE_FORMAT_2 = {
    "env": {"masks": False, "convert_images": False},
    "network": {"centre": False},
}
_AS_BEFORE_FORMAT_3 = {
    "network": {"fitted": False},
    "expert": {"release": False, "cloning": 0, "augment": False, "hold": 0},
}


def bundled() -> dict[str, str]:
    """Return the text of each bundled recipe, by name."""
    recipes = [file for file in files("mentee.configs").iterdir() if file.name.endswith(".yaml")]
    return dict(sorted((file.name.removesuffix(".yaml"), file.read_text("utf-8")) for file in recipes))


def read_recipe(recipe: Recipe) -> Tree:
    """Return a recipe's settings. It is a bundled name, a YAML file, or an environment's id or factory function."""
    if callable(recipe):
        return {"env": {"id": recipe}}
    if not isinstance(recipe, str | Path):
        raise MenteeError(f"A run makes many environments. Give a function that makes one, in place of {recipe}.")
    if text := bundled().get(str(recipe)):
        return nest(_parse(text, str(recipe)))
    path = users_path(recipe)
    if isinstance(recipe, Path) or path.suffix.lower() in (".yaml", ".yml") or path.is_file():
        return read_file(path)
    return {"env": {"id": recipe}}


def read_file(path: Path) -> Tree:
    """Read the settings in a YAML file, which is a recipe or a run's stored config."""
    try:
        if path.stat().st_size > _LARGEST_FILE_BYTES:
            raise MenteeError(f"{path} is over the limit of 1 MB for a recipe.")
        content = _parse(path.read_bytes(), str(path))
    except OSError as error:
        raise MenteeError(f"Cannot read {path}: {error.strerror}. `mentee recipes` lists the bundled ones.") from None
    if not isinstance(content, dict):
        raise MenteeError(f"{path} should hold settings, such as `env: {{id: CartPole-v1}}`.")
    tree = _upgraded(nest(content))
    match tree:
        case {"format_version": _, "expert": {"demos": list(demos)}}:
            # A stored config gives files inside the run's folder by relative paths, so that the folder can move.
            demos[:] = [
                str(path.parent / name) if str(name).startswith(f"{run_files.DEMONSTRATIONS}/") else name
                for name in demos
            ]
    return tree


def as_yaml(tree: Tree) -> bytes:
    return yaml.dump(tree, Dumper=_Dumper, sort_keys=False, allow_unicode=True).encode()


def read_overrides(overrides: Iterable[Override]) -> Tree:
    """Merge `key=value` strings and mappings into one tree of settings. Later ones win."""
    mappings = (_parse_override(item) if isinstance(item, str) else item for item in overrides)
    return merge(*map(nest, mappings))


def nest(settings: Mapping[Any, Any], prefix: str = "") -> Tree:
    """Turn dotted keys into nested ones. The value of an entry in `kwargs` stays as it is."""
    trees = []
    for key, value in settings.items():
        path = f"{prefix}{key}"
        tree: Any = value
        if isinstance(value, Mapping) and not path.startswith(("env.kwargs.", "network.kwargs.")):
            tree = nest(value, f"{path}.")
        elif path in ("expert.demos", "network.weights"):
            tree = list(map(_path_as_text, value)) if isinstance(value, list | tuple) else _path_as_text(value)
        for part in reversed(str(key).split(".")):
            tree = {part: tree}
        trees.append(tree)
    return merge(*trees)


def flatten(tree: Mapping[Any, Any], prefix: str = "") -> Tree:
    """Turn nested keys into dotted ones."""
    flat: Tree = {}
    for key, value in tree.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def merge(*trees: Tree) -> Tree:
    """Merge trees of settings recursively. Where several give a value, the last wins."""
    merged: Tree = {}
    for tree in trees:
        for key, value in tree.items():
            both_nest = isinstance(value, dict) and isinstance(merged.get(key), dict)
            merged[key] = merge(merged[key], value) if both_nest else value
    return merged


def section_of(tree: Tree, name: str) -> Tree:
    """Return one group of settings, which is empty if the tree has none."""
    section = tree.get(name, {})
    if not isinstance(section, dict):
        example = f"algo.name={section}" if name == "algo" else f"{name}.KEY=VALUE"
        raise MenteeError(f"{name} is a group of settings. Set one of them, as in {example}.")
    return section


def _upgraded(tree: Tree) -> Tree:
    """Convert a config that an earlier release saved to today's format, with the same meaning."""
    if tree.get("format_version") == 1:
        tree = merge(_AS_BEFORE_FORMAT_2, tree, {"format_version": 2})
    if tree.get("format_version") == 2:
        tree = merge(_AS_BEFORE_FORMAT_3, tree, {"format_version": 3})
    return tree


def _path_as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _parse_override(text: str) -> Tree:
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals or not key or "://" in key:
        raise MenteeError(
            f"{without_password(text)!r} is not a setting. "
            "Write each as key=value, with no spaces around the sign, such as stop.steps=1e6."
        )
    is_text = key in _TEXT_KEYS and value not in ("", "null") and not value.startswith("[")
    return {key: value if is_text else _parse(value, key)}


class _Loader(yaml.SafeLoader):
    """A YAML loader that refuses repeated keys, and reads numbers as YAML 1.2 does: 1e-3 is a float, 010 is ten."""

    def construct_integer(self, node: yaml.ScalarNode) -> int:
        return int(node.value) if re.fullmatch(r"[-+]?\d+", node.value) else self.construct_yaml_int(node)

    def construct_tuple(self, node: yaml.SequenceNode) -> tuple[Any, ...]:
        return tuple(self.construct_sequence(node, deep=True))

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_integer)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda loader, node: node.value)
_Loader.add_constructor("tag:yaml.org,2002:python/tuple", _Loader.construct_tuple)
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)


class _Dumper(yaml.Dumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


# So that text such as "1e3" is quoted, and comes back as text.
_Dumper.yaml_implicit_resolvers = _Loader.yaml_implicit_resolvers


def _parse(text: str | bytes, source: str) -> Any:
    try:
        depth = 0
        for event in yaml.parse(text, _Loader):
            if isinstance(event, yaml.CollectionStartEvent):
                depth += 1
            elif isinstance(event, yaml.CollectionEndEvent):
                depth -= 1
            if depth > _DEEPEST_NESTING or isinstance(event, yaml.AliasEvent):
                raise MenteeError(f"{source}: settings may nest {_DEEPEST_NESTING} deep, and may not use YAML aliases.")
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        # The message would quote the line, which may hold a password.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise MenteeError(f"{source}, line {line}, is not valid YAML: {error.problem}.") from None
    except ValueError:
        raise MenteeError(f"{source} has a value that does not fit its YAML tag. Leave the tag out.") from None
    except yaml.YAMLError:
        raise MenteeError(f"{source} is not text in UTF-8. Save it again as UTF-8.") from None
