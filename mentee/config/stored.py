"""Converts a config to and from the form in which a run's folder stores it."""

import json
from typing import Any

from pydantic import create_model

from mentee.config.defaults import with_evaluation_mode
from mentee.config.recipes import Tree, section_of
from mentee.config.validate import validate
from mentee.core.errors import MenteeError
from mentee.core.settings import AlgorithmSettings, Config
from mentee.core.urls import without_password
from mentee.core.user_code import is_code
from mentee.learner.algorithms import ALGORITHMS, find_algorithm


def to_stored(config: Config) -> Tree:
    """Return the config in plain values, without passwords."""
    tree = config.model_dump(mode="json")
    # Kwargs stay as given: JSON would turn a tuple into a list, and infinity into null.
    owners = zip([tree["env"], tree["network"], *tree["env"]["wrappers"]], _kwargs_owners(config), strict=True)
    for stored, (_, kwargs) in owners:
        stored["kwargs"] = _plain(kwargs)
    for section, name in (("replay", "url"), ("network", "weights")):
        if "://" in (tree[section][name] or ""):
            tree[section][name] = without_password(tree[section][name])
    return tree


def from_stored(tree: Tree) -> Config:
    """Return the config that a run stored, without making an environment or importing a user's algorithm."""
    name = section_of(tree, "algo").get("name")
    if isinstance(name, str) and is_code(name):
        return validate(tree, _UserAlgorithmSettings)
    return validate(with_stored_evaluation_mode(tree), find_algorithm(str(name)).Settings)


def with_stored_evaluation_mode(tree: Tree) -> Tree:
    """Return stored settings with `eval.greedy` decided. A built-in algorithm's run may hold null there."""
    algorithm = ALGORITHMS.get(str(section_of(tree, "algo").get("name")))
    return with_evaluation_mode(tree, algorithm) if algorithm else tree


def check_storable(config: Config) -> None:
    """Refuse kwargs that YAML could not hold."""
    for setting, kwargs in _kwargs_owners(config):
        for name, value in kwargs.items():
            try:
                _plain(value)
            except TypeError:
                raise MenteeError(
                    f"{setting}.kwargs.{name} cannot be saved with the run. Use numbers, text, lists, and mappings "
                    "from text, or pass it in your own code."
                ) from None


# Stands in for the settings of an algorithm that is not imported. Only the name is checked, since the algorithm may
# have added any other setting, or declared it anew.
_unchecked: Tree = {
    name: (Any, field.default) for name, field in AlgorithmSettings.model_fields.items() if name != "name"
}
_UserAlgorithmSettings = create_model(
    "_UserAlgorithmSettings", __base__=AlgorithmSettings, __cls_kwargs__={"extra": "allow"}, **_unchecked
)


def _kwargs_owners(config: Config) -> list[tuple[str, Tree]]:
    """Return each mapping of kwargs in the config, with the name of the setting that it belongs to."""
    wrappers = [("env.wrappers", wrapper.kwargs) for wrapper in config.env.wrappers]
    return [("env", config.env.kwargs), ("network", config.network.kwargs), *wrappers]


def _plain(value: Any) -> Any:
    """Return a copy in the built-in types that YAML keeps, or raise `TypeError` if there can be none."""
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, tuple):
        return tuple(_plain(item) for item in value)
    if isinstance(value, str | int | float | None):
        # The round trip turns subclasses, such as NumPy's float64, into the built-in types.
        return json.loads(json.dumps(value))
    raise TypeError(value)
