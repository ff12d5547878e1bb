"""Checks a tree of settings against their declarations, and says what is wrong in the user's terms."""

from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from mentee.config.recipes import Tree
from mentee.core.errors import MenteeError, nearest
from mentee.core.settings import ADJUSTABLE, AlgorithmSettings, Config, StartPosition
from mentee.learner.algorithms import ALGORITHMS, find_algorithm


class _Algorithm(NamedTuple):
    """The algorithm whose settings are being checked."""

    name: str
    settings: type[AlgorithmSettings]


_SYNTAX_HINTS = {
    "int_parsing": " Write a count as 1000000 or 1e6.",
    "list_type": " Write a list in brackets, as in [64,64].",
    "tuple_type": " Write a list in brackets, as in [84,84].",
}


# What Stable-Baselines3 and RLlib call these settings. The first that the algorithm has is suggested.
_FOREIGN_NAMES = {
    "env.count": ("n_envs", "num_envs"),
    "env.kwargs": ("env_kwargs", "env_config"),
    "actors.count": ("num_env_runners", "num_workers"),
    "algo.horizon": ("n_steps", "n_step"),
    "algo.steps": ("n_steps", "rollout_fragment_length"),
    "algo.rate": ("lr", "learning_rate"),
    "algo.trace": ("gae_lambda", "lambda_", "lambda"),
    "algo.minibatch": ("batch_size", "minibatch_size"),
    "algo.batch": ("batch_size", "train_batch_size", "train_batch_size_per_learner"),
    "algo.epochs": ("n_epochs", "num_epochs"),
    "algo.clip": ("clip_range", "clip_param"),
    "algo.max_norm": ("max_grad_norm", "grad_clip"),
    "algo.entropy_weight": ("ent_coef", "entropy_coeff"),
    "algo.temperature": ("ent_coef", "initial_alpha"),
    "algo.value_weight": ("vf_coef", "vf_loss_coeff"),
    "algo.target_rate": ("tau",),
    "algo.warm_up": ("learning_starts", "num_steps_sampled_before_learning_starts"),
    "algo.updates_per_step": ("gradient_steps", "train_freq", "training_intensity"),
    "algo.first_epsilon": ("exploration_initial_eps",),
    "algo.epsilon": ("exploration_final_eps",),
    "algo.epsilon_steps": ("exploration_fraction",),
    "replay.capacity": ("buffer_size",),
    "network.hidden": ("net_arch", "fcnet_hiddens"),
    "network.memory": ("use_lstm",),
    "stop.steps": ("total_timesteps",),
    "eval.every": ("eval_freq", "evaluation_interval"),
}


def validate(tree: Tree, settings_class: type[AlgorithmSettings] | None = None) -> Config:
    """Check a tree of settings, and return it as a `Config`.

    The settings under `algo` are checked by `settings_class`, or else by the algorithm that `algo.name` names.
    """
    name = tree["algo"]["name"]
    settings_class = settings_class or find_algorithm(name).Settings
    algorithm = _Algorithm(name, settings_class)
    algo = _checked(settings_class, tree["algo"], algorithm, "algo.")
    config = _checked(Config, tree | {"algo": algo}, algorithm, "")
    _check_schedules(config, algorithm)
    return config


def declarations(model: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Yield the dotted name and the declaration of every setting under a model."""
    for name, field in model.model_fields.items():
        group = group_of(field)
        # A group that may be null is a setting too.
        if group is not field.annotation:
            yield f"{prefix}{name}", field
        if group:
            yield from declarations(group, f"{prefix}{name}.")


def group_of(field: FieldInfo) -> type[BaseModel] | None:
    """Return the model of the settings that lie under a field, if any do."""
    group = StartPosition if field.annotation == StartPosition | None else field.annotation
    return group if isinstance(group, type) and issubclass(group, BaseModel) else None


def _check_schedules(config: Config, algorithm: _Algorithm) -> None:
    for (section, name), points in config.schedule.curves().items():
        settings = getattr(config, section)
        if settings.model_extra is not None:  # the unchecked settings of an algorithm that is not imported
            continue
        key = f"schedule.{section}.{name}"
        fields = type(settings).model_fields
        adjustable = [known for known, field in fields.items() if ADJUSTABLE in field.metadata]
        if name not in adjustable:
            raise MenteeError(f"{key}: with {config.algo.name}, schedule.{section} takes {', '.join(adjustable)}.")
        if name == "rate":  # its schedule may fall to 0, which its declaration would refuse
            if config.algo.anneal:
                raise MenteeError(f"{key} and algo.anneal both set the rate. Set algo.anneal=false.")
            continue
        declared: Any = Annotated[(fields[name].annotation, *fields[name].metadata)]
        try:
            TypeAdapter(list[declared]).validate_python([value for _, value in points])
        except ValidationError as error:
            raise MenteeError(_explain(error.errors()[0] | {"loc": ()}, algorithm, key)) from None


def _names(settings: type[AlgorithmSettings]) -> list[str]:
    return list(dict(declarations(Config)) | dict(declarations(settings, "algo.")))


def _checked[Model: BaseModel](model: type[Model], tree: Tree, algorithm: _Algorithm, prefix: str) -> Model:
    try:
        return model.model_validate(tree)
    except ValidationError as error:
        raise MenteeError("\n".join(_explain(problem, algorithm, prefix) for problem in error.errors())) from None


def _explain(problem: Any, algorithm: _Algorithm, prefix: str) -> str:
    """Put one of pydantic's validation errors into the user's terms."""
    key = prefix + ".".join(map(str, problem["loc"]))
    value = problem["input"]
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
    message = problem["msg"].removeprefix("Value error, ").removeprefix("Input ").split(", unable")[0]
    complaint = f"{key}: {message}"
    if value is None:
        return f"{complaint}, and cannot be left empty."
    # A Redis URL may hold a password.
    shown = "" if key == "replay.url" else f", not {value!r}"
    hint = " Write null for no value." if str(value).lower() == "none" else _SYNTAX_HINTS.get(problem["type"], "")
    return f"{complaint}{shown}.{hint}"


def _explain_unknown(key: str, algorithm: _Algorithm) -> str:
    """Say that a key is not a setting, and suggest the one that was probably meant."""
    if owners := [name for name, other in ALGORITHMS.items() if key in _names(other.Settings)]:
        return f"{key} is a setting of {', '.join(owners)}, not of {algorithm.name}. Leave it out, or change algo.name."
    names = _names(algorithm.settings)
    group, _, word = key.rpartition(".")
    if translated := [name for name, foreign in _FOREIGN_NAMES.items() if word in foreign and name in names]:
        return f"{key} is not a setting. Did you mean {translated[0]}?"
    same_group = [name for name in names if name.rpartition(".")[0] == group]
    # The right word in the wrong group, or with more words around it, as in learning_rate.
    same_word = [name for name in names if name.rpartition(".")[2] == word]
    same_word = same_word or [name for name in same_group if name.rpartition(".")[2] in word.split("_")]
    if same_word:
        hint = nearest(key, same_word) or f" Did you mean {same_word[0]}?"
        return f"{key} is not a setting.{hint}"
    if group and same_group:
        # Compare only the last words, since the shared group would make all the whole names look alike.
        words = [name.rpartition(".")[2] for name in same_group]
        hint = nearest(word, words).replace("mean ", f"mean {group}.") or f" {group} has {', '.join(words)}."
        return f"{key} is not a setting.{hint}"
    groups = ", ".join(name for name, field in Config.model_fields.items() if group_of(field))
    hint = nearest(key, names) or f" The groups of settings are {groups}."
    return f"{key} is not a setting.{hint}"
