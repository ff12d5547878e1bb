"""Finds and makes the Gymnasium environment that `env.id` names."""

import importlib
from importlib.metadata import entry_points
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from mentee.core import own_code
from mentee.core.errors import MenteeError, nearest
from mentee.core.settings import EnvSettings


class UnknownEnvironment(MenteeError):
    """No environment is registered under the id."""


def make_env(settings: EnvSettings) -> gymnasium.Env[Any, Any]:
    env = gymnasium.make(find_spec(settings.id), **{"disable_env_checker": True, **settings.kwargs})
    for wrapper in settings.wrappers:
        is_gymnasiums = ":" not in wrapper.name and not own_code.is_unlisted(wrapper.name)
        name = f"gymnasium.wrappers:{wrapper.name}" if is_gymnasiums else wrapper.name
        try:
            env = own_code.find(name, "env.wrappers", gymnasium.Wrapper, functions=True)(env, **wrapper.kwargs)
        except (TypeError, ValueError, AssertionError) as error:
            env.close()
            raise MenteeError(f"env.wrappers: {wrapper.name} does not fit {settings.id}: {error}") from None
        if not isinstance(env, gymnasium.Env):
            raise MenteeError(f"env.wrappers: {wrapper.name} should return an environment.")
    return env


def find_spec(env_id: str) -> EnvSpec:
    module, colon, name = env_id.rpartition(":")
    given = own_code.given.get(env_id)
    is_attribute = not given and colon and hasattr(own_code.import_module(module, "env.id"), name)
    from_python = own_code.is_unlisted(env_id) or callable(given) or (module == "__main__" and name.isidentifier())
    if from_python or (is_attribute and name not in gymnasium.registry):
        return EnvSpec("Own-v0", own_code.find(env_id, "env.id", gymnasium.Env, functions=True))
    for provider in ("ale_py", "vizdoom.gymnasium_wrapper"):
        if name not in gymnasium.registry:
            importlib.import_module(provider)
    if name not in gymnasium.registry and given:
        gymnasium.registry[name] = given
    if name not in gymnasium.registry:
        _load_plugins()
    if name not in gymnasium.registry:
        in_a_namespace = [known for known in gymnasium.registry if known.endswith(f"/{name}")]
        hint = nearest(name, in_a_namespace) or nearest(name, gymnasium.registry)
        advice = "" if colon else " For one that a module registers, write module:Id."
        raise UnknownEnvironment(f"env.id: there is no environment {name}.{hint or advice}")
    if module in ("", "__main__"):
        # Whatever registered it in the user's program has not run in Ray's processes.
        own_code.given[env_id] = gymnasium.registry[name]
    return gymnasium.registry[name]


def _load_plugins() -> None:
    """Packages declare how their environments are registered, though Gymnasium no longer looks."""
    for plugin in entry_points(group="gymnasium.envs"):
        before = len(gymnasium.registry)
        try:
            register = plugin.load()
            if callable(register) and len(gymnasium.registry) == before:
                register()
        except ImportError:  # of a package that has nothing to do with this run
            continue
