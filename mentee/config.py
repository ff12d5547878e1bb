"""Resolves a user's settings into a checked config, with defaults that follow from the algorithm and the spaces."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import gymnasium

from mentee.actors.catalogue import Description, describe
from mentee.actors.exploration import EXPLORE
from mentee.actors.generators import GENERATORS
from mentee.actors.gym_spaces import SMALLEST_IMAGE
from mentee.actors.registry import UnknownEnvironment
from mentee.cluster.plan import policy_lag
from mentee.core.errors import MenteeError, nearest
from mentee.core.files import users_path
from mentee.core.layers import ImageEncoder
from mentee.core.own_encoder import check_own_encoder
from mentee.core.policy import Blueprint
from mentee.core.settings import SET_PREFIX, Config
from mentee.core.spaces import Kind, Spaces
from mentee.core.urls import without_password
from mentee.learner.algorithm import Algorithm, Defaults
from mentee.learner.algorithms import ALGORITHMS
from mentee.recipes import Tree, bundled, flatten, merge, nest
from mentee.schema import validate

DEFAULT_ALGORITHM = "ppo"
# The default for a run with demonstrations, wherever it suits the spaces and the settings that are given.
DEMOS_ALGORITHM = "td3"
_DEFAULTS: Defaults = {
    "pixels": {
        "network.hidden": [512],
        "network.activation": "relu",
        "network.shared": True,
    },
}
_WITH_DEMOS: Defaults = {
    None: {
        "expert.cloning": 1000,
        "expert.cloning_rate": 3e-3,
        "expert.batch": 128,
        "expert.augment": True,
        "expert.hold": 2000,
    },
    # A clone's most likely actions can go round in a loop, and its noise on continuous ones only costs.
    "discrete": {"expert.smoothing": 0.01, "eval.greedy": False},
    "continuous": {"eval.greedy": True},
    "pixels": {"expert.cloning_rate": 1e-3, "expert.batch": 64},
}
LIMITS = ("steps", "seconds", "score", "success")
SOLVED_SHARE = 0.98
# TD3 has no use for these, so whoever gives one means an algorithm that has.
_EXPERT_TERM_SETTINGS = {"weight", "advantage", "accuracy", "progress"}


class Resolved(NamedTuple):
    config: Config
    blueprint: Blueprint
    given: frozenset[str]  # the settings that are not defaults, by their dotted names


def resolve(recipe: Tree, overrides: Tree) -> Resolved:
    """From weakest to strongest: defaults, the recipe, its section for the chosen algorithm, and the overrides."""
    recipe = {key: value for key, value in recipe.items() if value is not None}
    sections = recipe.pop("algorithms", {})
    for mentioned in _section({"algorithms": sections}, "algorithms"):
        _algorithm(mentioned)

    def given_for(name: str) -> Tree:
        _algorithm(name)
        return merge({"algo": {"name": name}}, recipe, _section(sections, name), overrides)

    named = _section(merge(recipe, overrides), "algo").get("name")
    name = named or _default_algorithm(given_for)
    description = _describe(validate(given_for(name)))
    if not named and name == DEMOS_ALGORITHM and not _suits_td3(given_for(name), description):
        name = DEFAULT_ALGORITHM
    return _with_defaults(given_for(name), description)


def with_choices(resolved: Resolved, choices: Tree) -> Resolved:
    """`choices` has values by dotted name."""
    config = resolved.config
    sections = {name: getattr(config, name).model_copy(update=values) for name, values in nest(choices).items()}
    config = config.model_copy(update=sections)
    return resolved._replace(config=config, blueprint=_blueprint(config, resolved.blueprint.spaces))


def _default_algorithm(given_for: Callable[[str], Tree]) -> str:
    """As far as the settings decide it. One that only PPO has asks for PPO."""
    given = given_for(DEMOS_ALGORITHM)
    td3, ppo = (ALGORITHMS[name].Settings.model_fields.keys() for name in (DEMOS_ALGORITHM, DEFAULT_ALGORITHM))
    try:
        expert = validate(given).expert
    except MenteeError:
        # Under PPO, the blame for another mistake would fall on a setting of TD3's.
        if _section(given, "expert").get("demos") and _section(given, "algo").keys() & (td3 - ppo):
            raise
        return DEFAULT_ALGORITHM
    suits = expert.demos and expert.release and not expert.model_fields_set & _EXPERT_TERM_SETTINGS
    return DEMOS_ALGORITHM if suits else DEFAULT_ALGORITHM


def _suits_td3(given: Tree, description: Description) -> bool:
    config = validate(given)
    spaces = description.spaces.model_copy(update={"memory": config.network.memory})
    return not config.schedule.expert and _fits(DEMOS_ALGORITHM, config, spaces)


def _with_defaults(given: Tree, description: Description) -> Resolved:
    (env, spaces, solved_score), asked = description, validate(given)
    # Whoever turns the expert term off wants no imitation.
    imitates = any(asked.values_of("expert", "weight")) or "release" in asked.expert.model_fields_set
    taught = bool(asked.expert.demos) and asked.expert.release and imitates
    defaults = defaults_for(ALGORITHMS[asked.algo.name], spaces.kinds, taught) | _for_small_images(spaces)
    if not imitates:
        defaults["expert.release"] = False
    if taught and asked.network.weights:
        # The other run's policy is the start, and reads its inputs as it always has.
        defaults["expert.cloning"] = 0
    elif taught:
        defaults["network.fitted"] = bool(spaces.vector_parts) and asked.network.normalise and not asked.network.is_own
    if all(getattr(asked.stop, limit) is None for limit in LIMITS):
        defaults["stop.steps"] = 10_000_000 if spaces.images else 1_000_000
        defaults["stop.score"] = solved_score
        defaults["stop.success"] = SOLVED_SHARE if taught else None
    tree = merge(nest(defaults), given, {"env": env.model_dump(exclude={"count"})})
    config = _with_absolute_paths(validate(tree))
    # Rates that go with this one, such as ACKTR's first, are set against the peak of its schedule.
    rate = max(config.values_of("algo", "rate")) or config.algo.rate
    config = config.model_copy(update={"algo": config.algo.model_copy(update={"rate": rate})})
    spaces = spaces.model_copy(update={"memory": config.network.memory})
    _check_as_a_whole(config, spaces)
    return Resolved(config, _blueprint(config, spaces), frozenset(flatten(given)))


def _blueprint(config: Config, spaces: Spaces) -> Blueprint:
    # Checkpoints hold the blueprint, and the other run's URI may hold a password.
    network = config.network.model_copy(update={"weights": None})
    return ALGORITHMS[config.algo.name].blueprint(config, spaces).model_copy(update={"network": network})


def as_saved(tree: Tree) -> Config:
    """A run's own config, which has no default left to fill in. No environment is made."""
    _algorithm(_section(tree, "algo").get("name"))
    return validate(tree)


def as_stored(config: Config) -> Tree:
    """Without passwords. Kwargs stay as given: JSON would turn a tuple into a list, and infinity into null."""
    tree = config.model_dump(mode="json")
    owners = zip([tree["env"], tree["network"], *tree["env"]["wrappers"]], _kwargs_owners(config), strict=True)
    for stored, (_, kwargs) in owners:
        stored["kwargs"] = _plain(kwargs)
    for section, name in (("replay", "url"), ("network", "weights")):
        if "://" in (tree[section][name] or ""):
            tree[section][name] = without_password(tree[section][name])
    return tree


def defaults_for(algorithm: type[Algorithm[Any]], kinds: Sequence[Kind], taught: bool = False) -> dict[str, Any]:
    """By dotted name, those that replace a setting's declared default. `taught`: with demonstrations and `release`."""
    layers = [_DEFAULTS, algorithm.defaults, *([_WITH_DEMOS, algorithm.with_demos] if taught else [])]
    tables = (layer.get(kind, {}) for layer in layers for kind in (None, *kinds))
    return {key: value for table in tables for key, value in table.items()}


def is_greedy(config: Config) -> bool:
    return ALGORITHMS[config.algo.name].evaluates_greedily if config.eval.greedy is None else config.eval.greedy


def _for_small_images(spaces: Spaces) -> dict[str, Any]:
    side = min((min(image.shape[:2]) for image in spaces.images), default=SMALLEST_IMAGE)
    if side >= SMALLEST_IMAGE:
        return {}
    return {"network.convolutions": [(32, 4, 2), (64, 3, 1)] if side >= 8 else [(32, min(side, 3), 1)]}


def _algorithm(name: Any) -> type[Algorithm[Any]]:
    if not isinstance(name, str) or name not in ALGORITHMS:
        hint = nearest(str(name), ALGORITHMS)
        raise MenteeError(f"algo.name: there is no {name}.{hint} The algorithms are {', '.join(ALGORITHMS)}.")
    return ALGORITHMS[name]


def _describe(config: Config) -> Description:
    env = config.env
    for setting, kwargs in _kwargs_owners(config):
        for name, value in kwargs.items():
            try:
                _plain(value)
            except TypeError:
                raise MenteeError(
                    f"{setting}.kwargs.{name} cannot be saved with the run. Use numbers, text, lists, and mappings "
                    "from text, or pass it in your own code."
                ) from None
    try:
        return describe(env, config.actors.timeout)
    except UnknownEnvironment:
        if not re.search(r":|-v\d+$", env.id) and (hint := nearest(env.id, [*bundled(), *gymnasium.registry])):
            raise MenteeError(f"There is no recipe or environment {env.id}.{hint}") from None
        raise


def _kwargs_owners(config: Config) -> list[tuple[str, Tree]]:
    wrappers = [("env.wrappers", wrapper.kwargs) for wrapper in config.env.wrappers]
    return [("env", config.env.kwargs), ("network", config.network.kwargs), *wrappers]


def _plain(value: Any) -> Any:
    """A copy in the built-in types that YAML keeps."""
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(list(map(_plain, value)))
    if isinstance(value, str | int | float | None):
        return json.loads(json.dumps(value))
    raise TypeError(value)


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
    if (network := config.network).is_own:
        check_own_encoder(spaces, network)
    elif network.kwargs:
        raise MenteeError("network.kwargs are for an encoder of your own. Name one in network.encoder.")
    elif network.encoder == "impala" and not spaces.images:
        raise MenteeError(
            f"network.encoder=impala reads images, and {config.env.id} has none. For small ones, set env.size."
        )
    else:
        for image in spaces.images:
            ImageEncoder(image, spaces.stack, network)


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
    run = config.network.weights
    weights = run if run is None or "://" in run else str(users_path(run).absolute())
    expert, network = (
        config.expert.model_copy(update={"demos": demos}),
        config.network.model_copy(update={"weights": weights}),
    )
    return config.model_copy(update={"expert": expert, "network": network})
