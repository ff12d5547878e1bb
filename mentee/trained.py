"""Opens the policy that a run has trained."""

import os
from collections.abc import Iterable
from typing import Any, NamedTuple

from mentee.config import as_saved, is_greedy, resolve
from mentee.core.errors import MenteeError
from mentee.core.policy import Policy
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


def open_trained(run: str | os.PathLike[str], overrides: Iterable[Override], best: bool = False) -> Trained:
    """To play in Mentee's own emulators, which are made to check that it fits them."""
    folder = RunFolder(run)
    config, wanted, _ = resolve(folder.read_config(), read_overrides(overrides))
    trained = _with_policy(folder, config, best)
    if wanted.spaces != trained.spaces:
        raise MenteeError(f"Under these settings {config.env.id} has other observations or actions than in training.")
    return trained


def open_without_env(run: str | os.PathLike[str], best: bool, encoder: Any) -> Trained:
    """Without the environment, and in float32, so that it acts alike on any machine and once it is exported."""
    folder, network = RunFolder(run), {} if encoder is None else {"encoder": encoder}
    return _with_policy(folder, as_saved(merge(folder.read_config(), {"network": network})), best, precision="float32")


def _with_policy(folder: RunFolder, config: Config, best: bool, **network: Any) -> Trained:
    manifest, arrays = folder.checkpoints.load(POLICY, best)
    # No name in a checkpoint is ever imported.
    network |= {"encoder": config.network.encoder, "kwargs": config.network.kwargs}
    blueprint = manifest.blueprint.model_copy(update={"network": manifest.blueprint.network.model_copy(update=network)})
    policy = Policy.for_acting(blueprint)
    policy.load_arrays(arrays)
    return Trained(config, blueprint.spaces, policy, is_greedy(config), folder)
