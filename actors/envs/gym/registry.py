"""Finds and makes the Gymnasium environment that `env.id` names."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import SyncVectorEnv, VectorEnv

from mentee.actors.envs.gym.contract import layers_of
from mentee.actors.envs.gym.providers import import_until_registered
from mentee.actors.envs.gym.single_row import SingleRow
from mentee.actors.envs.gym.vector import Maker, VectorRows, takes_width
from mentee.core import user_code
from mentee.core.errors import MenteeError, nearest
from mentee.core.settings import EnvSettings, Wrapper

_UNREGISTERED = "Own-v0"  # the id in the spec of a user's class or function


class UnknownEnvironment(MenteeError):
    """No environment is registered under the id."""


def make_env(settings: EnvSettings) -> gymnasium.Env[Any, Any]:
    """Make the Gymnasium environment, with `env.kwargs` and `env.wrappers` applied.

    Of a vector environment, this makes one row. Only training steps all the rows.
    """
    spec = find_spec(settings.id)
    kwargs = settings.kwargs
    if function := _may_make_vectors(spec):
        # `gymnasium.make` keeps some arguments for itself, but a vector environment must get them all.
        own_kwargs, kwargs = (kwargs, {}) if takes_width(function) else ({}, kwargs)
        spec = replace(spec, entry_point=lambda **given: _one_env(Maker(settings.id, function, own_kwargs | given)))
    env = gymnasium.make(spec, **{"disable_env_checker": True, **kwargs})
    try:
        if settings.wrappers and isinstance(env.unwrapped, SingleRow):
            raise MenteeError(
                f"env.wrappers does not apply to {settings.id}, which is a vector environment. Wrap it in the function "
                "that makes it."
            )
        for wrapper in settings.wrappers:
            env = _wrapped(env, wrapper, settings.id)
        if settings.wrappers or spec.id == _UNREGISTERED:
            _refuse_running_statistics(env)
    except MenteeError:
        env.close()
        raise
    return env


def maker_of(settings: EnvSettings) -> Maker:
    """Return what makes the vector environment that `env.id` names."""
    function = _may_make_vectors(find_spec(settings.id))
    assert function
    return Maker(settings.id, function, settings.kwargs)


def refuse_one_shared_env(settings: EnvSettings) -> None:
    """Raise if the user's function returns the same environment each time, which would silently mix slots' episodes."""
    if function_of(settings.id):
        with make_env(settings) as first:
            pass
        with make_env(settings) as second:
            if _innermost(first) is _innermost(second):
                raise MenteeError(f"env.id: {settings.id} returns the same object each time. Make a new one inside it.")


def function_of(env_id: str) -> Callable[..., Any] | None:
    """Return the user's function that makes the environment, or None if the id does not name a function."""
    spec = find_spec(env_id)
    maker = spec.entry_point
    if spec.id == _UNREGISTERED and callable(maker) and not isinstance(maker, type):
        return maker
    return None


def find_spec(env_id: str) -> EnvSpec:
    """Return the Gymnasium spec for a registered id, or for a `module:Name` that names an id, a class or a function."""
    spec = user_code.received.get(env_id)
    if isinstance(spec, EnvSpec):
        return spec
    if _names_a_maker(env_id):
        return EnvSpec(_UNREGISTERED, user_code.find(env_id, "env.id", (gymnasium.Env, VectorEnv), functions=True))
    module, _, name = env_id.rpartition(":")
    import_until_registered(name)
    if name not in gymnasium.registry:
        in_a_namespace = [known for known in gymnasium.registry if known.endswith(f"/{name}")]
        hint = nearest(name, in_a_namespace) or nearest(name, gymnasium.registry)
        advice = "" if module else " For one that a module registers, write module:Id."
        raise UnknownEnvironment(f"env.id: there is no environment {name}.{hint or advice}")
    if module in ("", "__main__"):
        # Whatever registered it in the user's program will not run in Ray's processes, so send them the spec.
        user_code.given[env_id] = gymnasium.registry[name]
    return gymnasium.registry[name]


def _may_make_vectors(spec: EnvSpec) -> Callable[..., Any] | None:
    """Return the spec's class or function, unless it is known to make a single environment."""
    maker = spec.entry_point
    if maker is None and spec.vector_entry_point:
        return partial(gymnasium.make_vec, spec)
    if spec.id != _UNREGISTERED or not callable(maker):
        return None
    return None if isinstance(maker, type) and not issubclass(maker, VectorEnv) else maker


def _one_env(maker: Maker) -> Any:
    """Make the environment, and return it, or its first row if it is a vector environment."""
    made = maker(width=1, seed=0)
    if not isinstance(made, VectorEnv):
        return made
    env = SingleRow(VectorRows(maker, count=1, seed=0, env=made))
    try:
        _refuse_running_statistics(made)
    except MenteeError:
        env.close()
        raise
    return env


def _innermost(env: gymnasium.Env[Any, Any]) -> object:
    inner = env.unwrapped
    return inner.rows.env.unwrapped if isinstance(inner, SingleRow) else inner


def _names_a_maker(env_id: str) -> bool:
    """Return whether the id names a class or a function, rather than a registered environment.

    This imports the id's module, which may register it.
    """
    if user_code.is_anonymous(env_id) or callable(user_code.already_loaded(env_id)):
        return True
    module, colon, name = env_id.rpartition(":")
    is_defined = bool(colon) and hasattr(user_code.import_module(module, "env.id"), name)
    return name not in gymnasium.registry and (is_defined or (module == "__main__" and name.isidentifier()))


def _wrapped(env: gymnasium.Env[Any, Any], wrapper: Wrapper, env_id: str) -> gymnasium.Env[Any, Any]:
    name = wrapper.name if user_code.is_code(wrapper.name) else f"gymnasium.wrappers:{wrapper.name}"
    try:
        wrapped = user_code.find(name, "env.wrappers", gymnasium.Wrapper, functions=True)(env, **wrapper.kwargs)
    except (TypeError, ValueError, AssertionError) as error:
        raise MenteeError(f"env.wrappers: {wrapper.name} does not fit {env_id}: {error}") from None
    if not isinstance(wrapped, gymnasium.Env):
        raise MenteeError(f"env.wrappers: {wrapper.name} should return an environment.")
    return wrapped


def _refuse_running_statistics(env: Any) -> None:
    wrappers: Any = gymnasium.wrappers.vector if isinstance(env, VectorEnv) else gymnasium.wrappers
    if isinstance(env.unwrapped, SyncVectorEnv):
        _refuse_running_statistics(env.unwrapped.envs[0])
    for layer in layers_of(env):
        if isinstance(layer, wrappers.NormalizeObservation | wrappers.NormalizeReward):
            raise MenteeError(
                f"{type(layer).__name__} keeps statistics that no checkpoint would hold. Leave it out: "
                "network.normalise and algo.rewards=normalised do the same, and are saved."
            )
