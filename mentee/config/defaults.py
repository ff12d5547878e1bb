"""The defaults that depend on the algorithm, the spaces or the other settings. `resolve.py` gives their order."""

from collections.abc import Sequence
from typing import Any

from mentee.actors.envs.factory import EnvDescription
from mentee.actors.envs.gym.registry import find_spec
from mentee.actors.envs.gym.spaces import SMALLEST_IMAGE
from mentee.config.recipes import Tree, merge, section_of
from mentee.core.settings import LIMITS, Config
from mentee.core.spaces import Kind, Spaces
from mentee.learner.algorithm import Algorithm, Defaults
from mentee.learner.algorithms import find_algorithm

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
    # A cloned policy's greedy discrete actions can go round in a loop, while noise on continuous ones only costs score.
    "discrete": {"expert.smoothing": 0.01, "eval.greedy": False},
    "continuous": {"eval.greedy": True},
    "pixels": {"expert.cloning_rate": 1e-3, "expert.batch": 64},
}
SOLVED_SHARE = 0.98
_LONG_EPISODE = 1000


def defaults_for(algorithm: type[Algorithm[Any]], kinds: Sequence[Kind], with_demos: bool = False) -> dict[str, Any]:
    """Return an algorithm's defaults for these kinds of spaces, by dotted name.

    `with_demos` adds those for a run that imitates demonstrations, with `expert.release` on.
    """
    layers = [_DEFAULTS, algorithm.defaults]
    if with_demos:
        layers += [_WITH_DEMOS, algorithm.with_demos]
    tables = (layer.get(kind, {}) for layer in layers for kind in (None, *kinds))
    return {key: value for table in tables for key, value in table.items()}


def run_defaults(asked: Config, env: EnvDescription) -> dict[str, Any]:
    """Return all of a run's defaults, by dotted name. `asked` has what the user gave, on the declared defaults."""
    spaces = env.spaces
    # Whoever turns the expert term off wants no imitation.
    imitates = any(asked.values_of("expert", "weight")) or "release" in asked.expert.model_fields_set
    with_demos = bool(asked.expert.demos) and asked.expert.release and imitates
    defaults = defaults_for(find_algorithm(asked.algo.name), _kinds(asked, env), with_demos) | _for_small_images(spaces)
    if spaces.fixed_width:
        # Each further actor would step a whole copy, and use only its share of the rows.
        defaults |= {"env.count": spaces.fixed_width, "actors.count": 1}
    if not imitates:
        defaults["expert.release"] = False
    if with_demos and asked.network.weights:
        # The other run's policy is the start, and must read its inputs as it always has.
        defaults["expert.cloning"] = 0
    elif with_demos:
        network = asked.network
        defaults["network.fitted"] = bool(spaces.vector_parts) and network.normalise and not network.has_user_encoder
    if all(getattr(asked.stop, limit) is None for limit in LIMITS):
        defaults["stop.steps"] = 10_000_000 if spaces.images else 1_000_000
        defaults["stop.score"] = env.solved_score
        defaults["stop.success"] = SOLVED_SHARE if with_demos else None
    return defaults


def with_evaluation_mode(tree: Tree, algorithm: type[Algorithm[Any]]) -> Tree:
    """Return the settings with a null `eval.greedy` decided, so that evaluating a stored run needs no algorithm."""
    if section_of(tree, "eval").get("greedy") is not None:
        return tree
    return merge(tree, {"eval": {"greedy": algorithm.evaluates_greedily}})


def _kinds(asked: Config, env: EnvDescription) -> list[Kind]:
    kinds = env.spaces.kinds
    time_limit = min(filter(None, [find_spec(env.settings.id).max_episode_steps, env.settings.max_steps]), default=0)
    is_long = kinds == ["discrete"] and time_limit >= _LONG_EPISODE and not asked.expert.demos
    return [*kinds, "long"] if is_long else kinds


def _for_small_images(spaces: Spaces) -> dict[str, Any]:
    """Return smaller convolutions if an image is too small for the usual ones."""
    side = min((min(image.shape[:2]) for image in spaces.images), default=SMALLEST_IMAGE)
    if side >= SMALLEST_IMAGE:
        return {}
    return {"network.convolutions": [(32, 4, 2), (64, 3, 1)] if side >= 8 else [(32, min(side, 3), 1)]}
