"""Checks a tree of settings against their declarations, and says what is wrong in the user's terms."""

from collections.abc import Iterator
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from mentee.core.errors import MenteeError, nearest
from mentee.core.settings import ADJUSTABLE, Config, StartPosition
from mentee.learner.algorithms import ALGORITHMS
from mentee.recipes import Tree

Model = TypeVar("Model", bound=BaseModel)

_SPELLINGS = {
    "int_parsing": " Write a count as 1000000 or 1e6.",
    "list_type": " Write a list in brackets, as in [64,64].",
    "tuple_type": " Write a list in brackets, as in [84,84].",
}


def validate(tree: Tree) -> Config:
    """`tree` names a known algorithm."""
    name = tree["algo"]["name"]
    algo = _checked(ALGORITHMS[name].Settings, tree["algo"], name, "algo.")
    config = _checked(Config, tree | {"algo": algo}, name, "")
    _check_schedules(config)
    return config


def declarations(model: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Every setting under a model, by its dotted name."""
    for name, field in model.model_fields.items():
        group = StartPosition if field.annotation == StartPosition | None else field.annotation
        if field.description:
            yield f"{prefix}{name}", field
        if isinstance(group, type) and issubclass(group, BaseModel):
            yield from declarations(group, f"{prefix}{name}.")


def _check_schedules(config: Config) -> None:
    for (section, name), points in config.schedule.curves().items():
        key, fields = f"schedule.{section}.{name}", type(getattr(config, section)).model_fields
        if name not in (adjustable := [known for known, field in fields.items() if ADJUSTABLE in field.metadata]):
            raise MenteeError(f"{key}: with {config.algo.name}, schedule.{section} takes {', '.join(adjustable)}.")
        if name == "rate":  # it alone may fall to 0
            if config.algo.anneal:
                raise MenteeError(f"{key} and algo.anneal both set the rate. Set algo.anneal=false.")
            continue
        declared: Any = Annotated[(fields[name].annotation, *fields[name].metadata)]
        try:
            TypeAdapter(list[declared]).validate_python([value for _, value in points])
        except ValidationError as error:
            raise MenteeError(_explain(error.errors()[0] | {"loc": ()}, config.algo.name, key)) from None


def _names(algorithm: str) -> list[str]:
    return list(dict(declarations(Config)) | dict(declarations(ALGORITHMS[algorithm].Settings, "algo.")))


def _checked(model: type[Model], tree: Tree, algorithm: str, prefix: str) -> Model:
    try:
        return model.model_validate(tree)
    except ValidationError as error:
        raise MenteeError("\n".join(_explain(problem, algorithm, prefix) for problem in error.errors())) from None


def _explain(problem: Any, algorithm: str, prefix: str) -> str:
    key, value = prefix + ".".join(map(str, problem["loc"])), problem["input"]
    match problem["type"]:
        case "extra_forbidden":
            while isinstance(value, dict) and value:
                inner, value = next(iter(value.items()))
                key = f"{key}.{inner}"
            return _explain_unknown(key, algorithm)
        case "missing":
            return f"{key} is missing. Set it in the recipe, or as {key}=VALUE."
        case "model_type":
            return f"{key} is a group of settings. Set one of them, as in {key}.KEY=VALUE."
    complaint = f"{key}: {problem['msg'].removeprefix('Value error, ').removeprefix('Input ').split(', unable')[0]}"
    if value is None:
        return f"{complaint}, and cannot be left empty."
    # A Redis URL may hold a password.
    shown = "" if key == "replay.url" else f", not {value!r}"
    hint = " Write null for no value." if str(value).lower() == "none" else _SPELLINGS.get(problem["type"], "")
    return f"{complaint}{shown}.{hint}"


def _explain_unknown(key: str, algorithm: str) -> str:
    if owners := [other for other in ALGORITHMS if key in _names(other)]:
        return f"{key} is a setting of {', '.join(owners)}, not of {algorithm}. Leave it out, or change algo.name."
    names, (group, _, word) = _names(algorithm), key.rpartition(".")
    beside = [name for name in names if name.rpartition(".")[0] == group]
    # The right word in the wrong group, or with more words around it, as in learning_rate.
    same_word = [name for name in names if name.rpartition(".")[2] == word]
    same_word = same_word or [name for name in beside if name.rpartition(".")[2] in word.split("_")]
    if same_word:
        return f"{key} is not a setting.{nearest(key, same_word) or f' Did you mean {same_word[0]}?'}"
    if group and beside:
        # Whole names would all be alike through their group.
        words = [name.rpartition(".")[2] for name in beside]
        hint = nearest(word, words).replace("mean ", f"mean {group}.") or f" {group} has {', '.join(words)}."
        return f"{key} is not a setting.{hint}"
    groups = ", ".join(name for name, field in Config.model_fields.items() if not field.description)
    return f"{key} is not a setting.{nearest(key, names) or f' The groups of settings are {groups}.'}"
