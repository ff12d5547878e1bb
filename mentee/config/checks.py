"""Checks of a config as a whole: settings that are each valid, but do not suit one another or the environment."""

from mentee.cluster.resources import policy_lag
from mentee.config.defaults import defaults_for
from mentee.config.recipes import merge, nest
from mentee.config.validate import validate
from mentee.core.errors import MenteeError
from mentee.core.nn.layers import ImageEncoder
from mentee.core.nn.user_encoder import check_user_encoder
from mentee.core.settings import EXPLORE, SET_PREFIX, Config
from mentee.core.spaces import Spaces
from mentee.learner.algorithms import ALGORITHMS, find_algorithm


def check_config(config: Config, spaces: Spaces) -> None:
    """Raise any error that the learner would raise for this config, without the wait for Ray to start."""
    name = config.algo.name
    if objection := find_algorithm(name).objection(config, spaces):
        fitting = [other for other in ALGORITHMS if can_train(other, config, spaces)]
        others = "" if name in fitting else f" By their defaults, {', '.join(fitting)} can."
        raise MenteeError(f"{name} cannot train {config.env.id}: {objection}.{others}")
    if objection := _vector_objection(config, spaces) or _expert_objection(config):
        raise MenteeError(objection)
    policy_lag(config, config.actors.count or 0, config.learner.device)  # raises if there are too many actors
    network = config.network
    if network.has_user_encoder:
        check_user_encoder(spaces, network)
    elif network.kwargs:
        raise MenteeError("network.kwargs are for an encoder of your own. Name one in network.encoder.")
    elif network.encoder == "impala" and not spaces.images:
        raise MenteeError(
            f"network.encoder=impala reads images, and {config.env.id} has none. For small ones, set env.size."
        )
    else:
        for image in spaces.images:
            ImageEncoder(image, spaces.stack, network)  # raises if the convolutions do not fit the image


def _vector_objection(config: Config, spaces: Spaces) -> str | None:
    """Name a setting that the user's vector environment cannot follow, if there is one."""
    if not spaces.vector_env:
        return None
    env, width = config.env, spaces.fixed_width
    inside = "Do that in the function that makes it"
    unfit = {
        "env.frame_skip": ((env.frame_skip or 1) > 1, inside),
        "env.max_steps": (
            env.max_steps and spaces.vector_env.autoreset != "disabled",
            f"{inside}, or give it the autoreset mode DISABLED",
        ),
        "expert.starts": (config.expert.starts, "The curriculum needs single environments"),
        "expert.progress": (config.expert.progress, "That reward needs single environments"),
    }
    for name, (is_set, remedy) in unfit.items():
        if is_set:
            return f"{name} does not apply to {env.id}, which is a vector environment. {remedy}."
    if width and env.count != width:
        return (
            f"env.count is {env.count}, but {env.id} always makes {width}. Leave env.count out, or give a function "
            "with the parameter num_envs."
        )
    return None


def _expert_objection(config: Config) -> str | None:
    expert = config.expert
    if EXPLORE in expert.demos and not config.map:
        return "expert.demos=explore needs a map: set map.exact and map.near."
    if any(source.startswith(SET_PREFIX) for source in expert.demos) and config.replay.url is None:
        return "expert.demos names a set, which lives in a Redis of your own. Give that in replay.url."
    if expert.progress and not config.map:
        return "expert.progress needs a map: set map.exact and map.near."
    if expert.progress and find_algorithm(config.algo.name).off_policy:
        return "expert.progress is for on-policy algorithms, since replayed demonstrations lack that reward."
    if expert.accuracy and expert.accuracy[0] > expert.accuracy[1]:
        return "expert.accuracy is a band: give its lower end first."
    return None


def can_train(name: str, config: Config, spaces: Spaces) -> bool:
    """Whether this built-in algorithm, with its own defaults, takes the config's environment and demonstrations."""
    algorithm = ALGORITHMS[name]
    given = {"algo": {"name": name}, "env": {"id": config.env.id}, "expert": {"demos": config.expert.demos}}
    defaults = nest(defaults_for(algorithm, spaces.kinds))
    return not algorithm.objection(validate(merge(defaults, given)), spaces)
