"""Opens the policy that a run has trained."""

import os
from collections.abc import Iterable
from typing import Any, NamedTuple

from mentee.config import as_saved, is_greedy, resolve
from mentee.core.errors import MenteeError
from mentee.core.policy import Blueprint, Policy
from mentee.core.seeds import keeping_global_generators
from mentee.core.settings import Config
from mentee.core.spaces import Spaces
from mentee.learner.checkpoint import POLICY
from mentee.recipes import Override, merge, read_overrides
from mentee.run_folder import RunFolder


class Trained(NamedTuple):
    """A run's policy, and the settings under which it is to play."""

    config: Config
    spaces: Spaces
    policy: Policy
    greedy: bool
    folder: RunFolder


@keeping_global_generators()
def open_trained(run: str | os.PathLike[str], overrides: Iterable[Override], best: bool = False) -> Trained:
    """To play in Mentee's own emulators, which are made to check that it fits them."""
    folder = RunFolder(run)
    config, wanted, _ = resolve(folder.read_whole_config(), read_overrides(overrides))
    trained = _with_policy(folder, config, best)
    check_spaces(wanted.spaces, trained.spaces, config.env.id)
    if wanted.spaces.masked != trained.spaces.masked:
        raise MenteeError(f"That policy was trained with env.masks={str(trained.spaces.masked).lower()}. Keep that.")
    return trained


def open_without_env(run: str | os.PathLike[str], best: bool, encoder: Any) -> Trained:
    folder, network = RunFolder(run), {} if encoder is None else {"encoder": encoder}
    return _with_policy(folder, as_saved(merge(folder.read_whole_config(), {"network": network})), best)


def policy_to_play(blueprint: Blueprint, **network: Any) -> Policy:
    """In float32, so that what is scored acts alike on any machine, and once it is exported."""
    settings = blueprint.network.model_copy(update=network | {"precision": "float32"})
    return Policy.for_acting(blueprint.model_copy(update={"network": settings}))


def check_spaces(now: Spaces, trained: Spaces, env_id: str) -> None:
    """Before any use of saved weights."""
    if difference := now.difference(trained):
        raise MenteeError(
            f"{env_id} has other observations or actions than those weights were trained on: {difference}. "
            "Change them back, or train a new run from nothing."
        )


def _with_policy(folder: RunFolder, config: Config, best: bool) -> Trained:
    manifest, arrays = folder.checkpoints.load(POLICY, best)
    # No name in a checkpoint is ever imported.
    policy = policy_to_play(manifest.blueprint, encoder=config.network.encoder, kwargs=config.network.kwargs)
    policy.load_arrays(arrays)
    return Trained(config, manifest.blueprint.spaces, policy, is_greedy(config), folder)
