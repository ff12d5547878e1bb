"""Resolves a user's settings into a checked config, with defaults that follow from the algorithm and the spaces."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium

from mentee.actors.catalogue import Description, UnknownEnvironment, describe
from mentee.actors.exploration import EXPLORE
from mentee.actors.generators import GENERATORS
from mentee.cluster.plan import policy_lag
from mentee.core.errors import MenteeError, nearest
from mentee.core.networks import ImageEncoder
from mentee.core.policy import Blueprint
from mentee.core.settings import SET_PREFIX, Config, EnvSettings
from mentee.core.spaces import Kind, Spaces
from mentee.learner.algorithm import Algorithm, Defaults
from mentee.learner.algorithms import ALGORITHMS
from mentee.recipes import Tree, bundled, merge, nest, users_path
from mentee.schema import validate

DEFAULT_ALGORITHM = "ppo"
_DEFAULTS: Defaults = {
    "pixels": {
        "network.hidden": [512],
        "network.activation": "relu",
        "network.shared": True,
    },
}
_LIMITS = ("steps", "seconds", "score")


class Resolved(NamedTuple):
    config: Config
    blueprint: Blueprint


def resolve(recipe: Tree, overrides: Tree) -> Resolved:
    """From weakest to strongest: defaults, the recipe, its section for the chosen algorithm, and the overrides."""
    recipe = {key: value for key, value in recipe.items() if value is not None}
    sections = recipe.pop("algorithms", {})
    name = _section(merge(recipe, overrides), "algo").get("name", DEFAULT_ALGORITHM)
    for mentioned in _section({"algorithms": sections}, "algorithms"):
        _algorithm(mentioned)
    algorithm = _algorithm(name)
    given = merge({"algo": {"name": name}}, recipe, _section(sections, name), overrides)
    env, spaces, solved_score = _describe(validate(given).env)
    defaults = nest(defaults_for(algorithm, spaces.kinds))
    if all(_section(given, "stop").get(limit) is None for limit in _LIMITS):
        defaults["stop"] = {"steps": 10_000_000 if spaces.images else 1_000_000, "score": solved_score}
    tree = merge(defaults, given, {"env": env.model_dump(exclude={"count"})})
    config = _with_absolute_paths(validate(tree))
    _check_as_a_whole(config, spaces)
    return Resolved(config, algorithm.blueprint(config, spaces))


def as_saved(tree: Tree) -> Config:
    """A run's own config, which has no default left to fill in. No environment is made."""
    _algorithm(_section(tree, "algo").get("name"))
    return validate(tree)


def defaults_for(algorithm: type[Algorithm[Any]], kinds: Sequence[Kind]) -> dict[str, Any]:
    """By dotted name, those that replace a setting's declared default."""
    tables = (table.get(kind, {}) for table in (_DEFAULTS, algorithm.defaults) for kind in (None, *kinds))
    return {key: value for table in tables for key, value in table.items()}


def _algorithm(name: Any) -> type[Algorithm[Any]]:
    if not isinstance(name, str) or name not in ALGORITHMS:
        hint = nearest(str(name), ALGORITHMS)
        raise MenteeError(f"algo.name: there is no {name}.{hint} The algorithms are {', '.join(ALGORITHMS)}.")
    return ALGORITHMS[name]


def _describe(env: EnvSettings) -> Description:
    for name, value in env.kwargs.items():
        if not _survives_saving(value):
            raise MenteeError(
                f"env.kwargs.{name} cannot be saved with the run. Use numbers, text, lists, and mappings from text, "
                "or pass it where the environment is registered."
            )
    try:
        return describe(env)
    except UnknownEnvironment:
        if not re.search(r":|-v\d+$", env.id) and (hint := nearest(env.id, [*bundled(), *gymnasium.registry])):
            raise MenteeError(f"There is no recipe or environment {env.id}.{hint}") from None
        raise


def _survives_saving(value: Any) -> bool:
    if isinstance(value, dict):
        return all(isinstance(key, str) and _survives_saving(item) for key, item in value.items())
    if isinstance(value, list | tuple):
        return all(map(_survives_saving, value))
    return isinstance(value, str | int | float | None)


def _check_as_a_whole(config: Config, spaces: Spaces) -> None:
    name = config.algo.name
    if objection := ALGORITHMS[name].objection(config, spaces):
        fitting = [other for other in ALGORITHMS if _fits(other, config, spaces)]
        others = "" if name in fitting else f" By their defaults, {', '.join(fitting)} can."
        raise MenteeError(f"{name} cannot train {config.env.id}: {objection}.{others}")
    if objection := _expert_objection(config):
        raise MenteeError(objection)
    # These raise what the learner would, without the wait for Ray.
    policy_lag(config, config.actors.count or 0, config.learner.device)
    for image in spaces.images:
        ImageEncoder(image, spaces.stack, config.network.convolutions)


def _expert_objection(config: Config) -> str | None:
    expert = config.expert
    if EXPLORE in expert.demos and not config.map:
        return "expert.demos=explore needs a map: set map.exact and map.near."
    if any(source.startswith(SET_PREFIX) for source in expert.demos) and config.replay.url is None:
        return "expert.demos names a set, which lives in a Redis of your own. Give that in replay.url."
    if expert.progress and not config.map:
        return "expert.progress needs a map: set map.exact and map.near."
    if expert.progress and ALGORITHMS[config.algo.name].off_policy:
        return "expert.progress is for on-policy algorithms, since replayed demonstrations lack that reward."
    if expert.accuracy and expert.accuracy[0] > expert.accuracy[1]:
        return "expert.accuracy is a band: give its lower end first."
    return None


def _fits(name: str, config: Config, spaces: Spaces) -> bool:
    algorithm = ALGORITHMS[name]
    given = {"algo": {"name": name}, "env": {"id": config.env.id}, "expert": {"demos": config.expert.demos}}
    defaults = nest(defaults_for(algorithm, spaces.kinds))
    return not algorithm.objection(validate(merge(defaults, given)), spaces)


def _section(tree: Tree, name: str) -> Tree:
    section = tree.get(name, {})
    if not isinstance(section, dict):
        example = f"algo.name={section}" if name == "algo" else f"{name}.KEY=VALUE"
        raise MenteeError(f"{name} is a group of settings. Set one of them, as in {example}.")
    return section


def _with_absolute_paths(config: Config) -> Config:
    """So that a run resumes from any folder."""
    demos = [
        name if name in (*GENERATORS, EXPLORE) or name.startswith(SET_PREFIX) else str(users_path(name).absolute())
        for name in config.expert.demos
    ]
    return config.model_copy(update={"expert": config.expert.model_copy(update={"demos": demos})})
