"""Opens the policy that a run has trained."""

import os
from collections.abc import Iterable
from typing import Any, NamedTuple

from mentee.actors.envs.factory import describe_env
from mentee.config.recipes import Override, merge, read_overrides
from mentee.config.stored import from_stored
from mentee.core.errors import MenteeError
from mentee.core.nn.policy import Policy, PolicySpec
from mentee.core.seeds import keeping_global_generators
from mentee.core.settings import Config
from mentee.core.spaces import Spaces
from mentee.learner.learner import POLICY_PREFIX
from mentee.run.folder import RunFolder


class TrainedPolicy(NamedTuple):
    """A run's policy, and the settings under which it is to play."""

    config: Config
    policy: Policy
    folder: RunFolder

    @property
    def spaces(self) -> Spaces:
        return self.policy.spec.spaces


@keeping_global_generators()
def open_trained(run: str | os.PathLike[str], overrides: Iterable[Override], best: bool = False) -> TrainedPolicy:
    """Open a run's policy to play in its environment. This makes one, to check that the policy still fits it."""
    folder = RunFolder(run)
    config = from_stored(merge(folder.read_whole_config(), read_overrides(overrides)))
    env = describe_env(config.env, config.actors.timeout)
    trained = _with_policy(folder, config.model_copy(update={"env": env.settings}), best)
    check_spaces(env.spaces, trained.spaces, config.env.id)
    if env.spaces.masked != trained.spaces.masked:
        raise MenteeError(f"That policy was trained with env.masks={str(trained.spaces.masked).lower()}. Keep that.")
    return trained


def open_without_env(run: str | os.PathLike[str], best: bool, encoder: Any) -> TrainedPolicy:
    """Open a run's policy without making its environment. `encoder`, if given, replaces `network.encoder`."""
    folder = RunFolder(run)
    network = {} if encoder is None else {"encoder": encoder}
    config = from_stored(merge(folder.read_whole_config(), {"network": network}))
    return _with_policy(folder, config, best)


def policy_to_play(policy_spec: PolicySpec, **network: Any) -> Policy:
    """Build a policy for acting, with any `network` settings replaced.

    It computes in float32, so that what is scored acts alike on any machine, and once it is exported.
    """
    settings = policy_spec.network.model_copy(update=network | {"precision": "float32"})
    return Policy.for_acting(policy_spec.model_copy(update={"network": settings}))


def check_spaces(now: Spaces, trained: Spaces, env_id: str) -> None:
    """Raise an error if an environment's spaces are not those that saved weights were trained on."""
    if difference := now.difference(trained):
        raise MenteeError(
            f"{env_id} has other observations or actions than those weights were trained on: {difference}. "
            "Change them back, or train a new run from nothing."
        )


def _with_policy(folder: RunFolder, config: Config, best: bool) -> TrainedPolicy:
    manifest, arrays = folder.checkpoints.load(POLICY_PREFIX, best)
    # The encoder comes from the config, so that no name in a checkpoint is ever imported.
    policy = policy_to_play(manifest.policy_spec, encoder=config.network.encoder, kwargs=config.network.kwargs)
    policy.load_arrays(arrays)
    return TrainedPolicy(config, policy, folder)
