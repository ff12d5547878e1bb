"""Turns what the user gave into a complete, checked config. Nothing changes a config once it is resolved.

A setting takes its value from the last of these that has one:

1. its declaration, in `core/settings.py` or its algorithm's `Settings`;
2. the emulator's `defaults`, for the settings of `env`;
3. the tables for the kinds of spaces: the general one in `defaults.py`, and then the algorithm's `defaults`;
4. with demonstrations, the general table for those, and then the algorithm's `with_demos`;
5. the rules in `defaults.run_defaults`, such as when to stop;
6. what the demonstrations themselves show, which `demos/analysis.py` finds;
7. the network of the run that `network.weights` names;
8. the recipe, and then its section for the chosen algorithm;
9. the overrides.

What is still null after that is left to the hardware, and `cluster/resources.py` decides it at each start.
"""

import re
from typing import NamedTuple, Self

import gymnasium

from mentee.actors.envs.factory import EnvDescription, describe_env
from mentee.actors.envs.gym.registry import UnknownEnvironment
from mentee.config.checks import can_train, check_config
from mentee.config.defaults import DEFAULT_ALGORITHM, DEMOS_ALGORITHM, run_defaults, with_evaluation_mode
from mentee.config.recipes import Tree, bundled, merge, nest, section_of
from mentee.config.stored import check_storable
from mentee.config.validate import validate
from mentee.core.errors import MenteeError, nearest
from mentee.core.nn.policy import PolicySpec
from mentee.core.settings import Config, is_path
from mentee.core.spaces import Spaces
from mentee.core.system.files import users_path
from mentee.core.user_code import name_of
from mentee.learner.algorithms import ALGORITHMS, find_algorithm

# TD3 ignores these, so setting one makes PPO the default.
_EXPERT_TERM_SETTINGS = {"weight", "advantage", "accuracy", "progress"}


class Request(NamedTuple):
    """What the user asked for, before any default is applied."""

    given: Tree  # always includes `algo.name`
    env: EnvDescription

    def with_sources(self, demos: list[str]) -> Self:
        """Return this request with other sources in `expert.demos`."""
        return self._replace(given=merge(self.given, {"expert": {"demos": demos}}))


class Resolved(NamedTuple):
    """A run's complete settings, the policy that they describe, and the request that they came from."""

    config: Config
    policy_spec: PolicySpec
    request: Request


def resolve(recipe: Tree, overrides: Tree) -> Resolved:
    """Resolve a recipe and its overrides. This makes the environment once, to read its spaces."""
    return apply_defaults(_read_request(recipe, overrides))


def apply_defaults(request: Request, from_demos: Tree | None = None) -> Resolved:
    """Fill in all that a request leaves open. `from_demos` has the defaults that the demonstrations suggest."""
    asked = validate(request.given)
    algorithm = find_algorithm(asked.algo.name)
    tree = merge(
        nest(run_defaults(asked, request.env)),
        from_demos or {},
        request.given,
        {"env": request.env.settings.model_dump(exclude={"count"})},
        _absolute_paths(asked),
        _peak_rate(asked),
    )
    config = validate(with_evaluation_mode(tree, algorithm))
    spaces = _with_memory(request.env.spaces, config)
    check_config(config, spaces)
    # Checkpoints hold the policy's spec, and the other run's URI may hold a password.
    network = config.network.model_copy(update={"weights": None})
    return Resolved(config, algorithm.policy_spec(config, spaces).model_copy(update={"network": network}), request)


def _read_request(recipe: Tree, overrides: Tree) -> Request:
    """Merge the recipe and the overrides, choose the algorithm if they name none, and describe the environment."""
    recipe = {key: value for key, value in recipe.items() if value is not None}
    sections = section_of(recipe, "algorithms")
    recipe.pop("algorithms", None)
    for name in sections:
        find_algorithm(str(name))  # raises if there is none of that name

    def given_for(name: str) -> Tree:
        return merge(recipe, section_of(sections, name), overrides, {"algo": {"name": name}})

    if named := section_of(merge(recipe, overrides), "algo").get("name"):
        given = given_for(str(name_of(named)))
        return Request(given, _describe(validate(given)))
    name = _algorithm_by_settings(given_for(DEMOS_ALGORITHM))
    asked = validate(given_for(name))
    env = _describe(asked)
    if name == DEMOS_ALGORITHM:
        suits = not asked.schedule.expert and can_train(name, asked, _with_memory(env.spaces, asked))
        if not suits:
            name = DEFAULT_ALGORITHM
    return Request(given_for(name), env)


def _algorithm_by_settings(given: Tree) -> str:
    """Choose the default algorithm, as far as the settings alone decide it.

    `given` names TD3, which is chosen only if there are demonstrations and every setting suits it. Otherwise it is PPO.
    """
    td3 = ALGORITHMS[DEMOS_ALGORITHM].Settings.model_fields.keys()
    ppo = ALGORITHMS[DEFAULT_ALGORITHM].Settings.model_fields.keys()
    try:
        expert = validate(given).expert
    except MenteeError:
        # A setting that only TD3 has shows that TD3 is meant. PPO would blame that setting, and not the real mistake.
        if section_of(given, "expert").get("demos") and section_of(given, "algo").keys() & (td3 - ppo):
            raise
        return DEFAULT_ALGORITHM
    suits = expert.demos and expert.release and not expert.model_fields_set & _EXPERT_TERM_SETTINGS
    return DEMOS_ALGORITHM if suits else DEFAULT_ALGORITHM


def _describe(asked: Config) -> EnvDescription:
    check_storable(asked)
    env_id = asked.env.id
    try:
        return describe_env(asked.env, asked.actors.timeout)
    except UnknownEnvironment:
        may_be_a_recipe = not re.search(r":|-v\d+$", env_id)
        if may_be_a_recipe and (hint := nearest(env_id, [*bundled(), *gymnasium.registry])):
            raise MenteeError(f"There is no recipe or environment {env_id}.{hint}") from None
        raise


def _with_memory(spaces: Spaces, config: Config) -> Spaces:
    return spaces.model_copy(update={"memory": config.network.memory})


def _absolute_paths(asked: Config) -> Tree:
    """Return the settings that hold paths, made absolute so that the run resumes from any folder."""
    demos = [str(users_path(source).absolute()) if is_path(source) else source for source in asked.expert.demos]
    weights = asked.network.weights
    if weights is not None and "://" not in weights:
        weights = str(users_path(weights).absolute())
    return {"expert": {"demos": demos}, "network": {"weights": weights}}


def _peak_rate(asked: Config) -> Tree:
    """Return a scheduled rate's peak as `algo.rate`. Other rates, such as ACKTR's first, are set against that."""
    points = asked.schedule.curves().get(("algo", "rate"), [])
    peak = max((rate for _, rate in points), default=0)
    return {"algo": {"rate": peak}} if peak else {}
