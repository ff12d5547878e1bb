"""Resolves a user's settings into a checked config, with defaults that follow from the algorithm and the spaces."""

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel, ValidationError

from mentee.actors.catalogue import Description, UnknownEnvironment, describe
from mentee.actors.generators import GENERATORS
from mentee.core.errors import MenteeError, nearest
from mentee.core.policy import Blueprint
from mentee.core.settings import Config, EnvSettings, StartPosition
from mentee.core.spaces import Spaces
from mentee.learner.algorithm import Algorithm, Defaults
from mentee.learner.algorithms import ALGORITHMS
from mentee.recipes import Tree, bundled, merge, nest, users_path

DEFAULT_ALGORITHM = "ppo"
_DEFAULTS: Defaults = {
    "pixels": {
        "network.hidden": [512],
        "network.activation": "relu",
        "network.shared": True,
    },
}
_LIMITS = ("steps", "seconds", "score")

Model = TypeVar("Model", bound=BaseModel)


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
    env, spaces, solved_score = _describe(_validate(algorithm, given).env)
    defaults = _defaults(algorithm, spaces)
    if all(_section(given, "stop").get(limit) is None for limit in _LIMITS):
        defaults["stop"] = {"steps": 10_000_000 if spaces.images else 1_000_000, "score": solved_score}
    tree = merge(defaults, given, {"env": env.model_dump(exclude={"count"})})
    config = _with_absolute_paths(_validate(algorithm, tree))
    if objection := algorithm.objection(config, spaces):
        fitting = [other for other in ALGORITHMS if _fits(other, config, spaces)]
        raise MenteeError(f"{name} cannot train {env.id}: {objection}. By their defaults, {', '.join(fitting)} can.")
    return Resolved(config, algorithm.blueprint(config, spaces))


def as_saved(tree: Tree) -> Config:
    """A run's own config, which has no default left to fill in. No environment is made."""
    return _validate(_algorithm(_section(tree, "algo").get("name")), tree)


def setting_names(model: type[BaseModel], algorithm: type[Algorithm[Any]], prefix: str = "") -> Iterator[str]:
    for name, field in model.model_fields.items():
        section = {"algo": algorithm.Settings, "start": StartPosition}.get(name, field.annotation)
        yield f"{prefix}{name}"
        if isinstance(section, type) and issubclass(section, BaseModel):
            yield from setting_names(section, algorithm, f"{prefix}{name}.")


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
        if env.id.islower() and (hint := nearest(env.id, bundled())):
            raise MenteeError(f"There is no recipe or environment {env.id}.{hint}") from None
        raise


def _survives_saving(value: Any) -> bool:
    if isinstance(value, dict):
        return all(isinstance(key, str) and _survives_saving(item) for key, item in value.items())
    if isinstance(value, list | tuple):
        return all(map(_survives_saving, value))
    return isinstance(value, str | int | float | None)


def _defaults(algorithm: type[Algorithm[Any]], spaces: Spaces) -> Tree:
    return merge(
        *(nest(table.get(kind, {})) for table in (_DEFAULTS, algorithm.defaults) for kind in (None, *spaces.kinds))
    )


def _fits(name: str, config: Config, spaces: Spaces) -> bool:
    algorithm = ALGORITHMS[name]
    given = {"algo": {"name": name}, "env": {"id": config.env.id}, "expert": {"demos": config.expert.demos}}
    return not algorithm.objection(_validate(algorithm, merge(_defaults(algorithm, spaces), given)), spaces)


def _section(tree: Tree, name: str) -> Tree:
    section = tree.get(name, {})
    if not isinstance(section, dict):
        example = f"algo.name={section}" if name == "algo" else f"{name}.KEY=VALUE"
        raise MenteeError(f"{name} is a group of settings. Set one of them, as in {example}.")
    return section


def _validate(algorithm: type[Algorithm[Any]], tree: Tree) -> Config:
    algo = _checked(algorithm.Settings, tree["algo"], algorithm, "algo.")
    return _checked(Config, tree | {"algo": algo}, algorithm, "")


def _checked(model: type[Model], tree: Tree, algorithm: type[Algorithm[Any]], prefix: str) -> Model:
    try:
        return model.model_validate(tree)
    except ValidationError as error:
        raise MenteeError("\n".join(_explain(problem, algorithm, prefix) for problem in error.errors())) from None


def _explain(problem: Any, algorithm: type[Algorithm[Any]], prefix: str) -> str:
    key, value = prefix + ".".join(map(str, problem["loc"])), problem["input"]
    match problem["type"]:
        case "extra_forbidden":
            while isinstance(value, dict) and value:
                inner, value = next(iter(value.items()))
                key = f"{key}.{inner}"
            names = list(setting_names(Config, algorithm))
            same_ending = [name for name in names if name.endswith(f".{key.rpartition('.')[2]}")]
            hint = nearest(key, same_ending) or nearest(key, names)
            if not hint and same_ending:
                hint = f" Did you mean {same_ending[0]}?"
            return f"{key} is not a setting{' of this algorithm' if prefix else ''}.{hint}"
        case "missing":
            return f"{key} is missing. Set it in the recipe, or as {key}=VALUE."
        case "model_type":
            return f"{key} is a group of settings. Set one of them, as in {key}.KEY=VALUE."
    shown = "" if key.startswith("replay") else f", not {value!r}"
    hint = " Write null for no value." if str(value).lower() == "none" else ""
    return f"{key}: {problem['msg'].removeprefix('Value error, ').removeprefix('Input ')}{shown}.{hint}"


def _with_absolute_paths(config: Config) -> Config:
    """So that a run resumes from any folder."""
    demos = [name if name in GENERATORS else str(users_path(name).absolute()) for name in config.expert.demos]
    return config.model_copy(update={"expert": config.expert.model_copy(update={"demos": demos})})
