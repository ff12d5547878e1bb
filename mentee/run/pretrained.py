"""`network.weights`: starting from what another run has learnt."""

from mentee.config.recipes import Tree, merge
from mentee.config.stored import from_stored
from mentee.core.errors import MenteeError
from mentee.core.nn.policy import Policy, PolicySpec
from mentee.core.settings import Config
from mentee.core.spaces import Arrays
from mentee.learner.learner import POLICY_PREFIX
from mentee.run.folder import RunFolder
from mentee.run.trained import check_spaces

# The settings on which the meaning of a policy's weights depends.
POLICY_SETTINGS = {
    *("encoder", "kwargs", "convolutions", "channels", "hidden", "memory"),
    *("activation", "bias", "normalise", "fitted", "differences", "centre", "blank"),
}


def with_pretrained_network(recipe: Tree, overrides: Tree) -> Tree:
    """Return the recipe, on top of the network settings of the run that `network.weights` names, if any."""
    match merge(recipe, overrides):
        case {"network": {"weights": str(run)}}:
            network = from_stored(RunFolder(run).read_whole_config()).network
            given = {key: value for key, value in recipe.items() if value is not None}
            return merge({"network": network.model_dump(include=POLICY_SETTINGS)}, given)
    return recipe


def check_same_meaning(policy_spec: PolicySpec, saved: PolicySpec, env_id: str, owner: str) -> None:
    """Raise an error if the spaces or settings differ in a way that changes what saved weights mean.

    Such a difference need not show in their shapes. `owner` says, for the message, whose weights they are.
    """
    check_spaces(policy_spec.spaces, saved.spaces, env_id)
    for name in ("activation", "blank", "normalise", "fitted", "differences", "centre"):
        theirs = getattr(saved.network, name)
        if theirs != getattr(policy_spec.network, name):
            raise MenteeError(f"{owner} has network.{name}={theirs}. Set that here too.")


def pretrained_weights(config: Config, policy_spec: PolicySpec) -> Arrays:
    """Return all that the run in `network.weights` saved, after checking that it holds this run's whole policy."""
    if config.network.weights is None:
        return {}
    folder = RunFolder(config.network.weights)
    folder.read_config()  # checks that it is a run, and downloads a remote one's checkpoints
    manifest, state = folder.checkpoints.load()
    check_same_meaning(policy_spec, manifest.policy_spec, config.env.id, f"network.weights: {folder.location}")
    if (manifest.policy_spec.head == "action_values") != (policy_spec.head == "action_values"):
        raise MenteeError(
            f"network.weights: {folder.location} cannot start a {config.algo.name} run. "
            "One of the two networks gives action values, as DQN's does, and the other gives probabilities."
        )
    wanted = {
        POLICY_PREFIX + name: tuple(tensor.shape)
        for name, tensor in Policy.for_acting(policy_spec).state_dict().items()
    }
    found = {name: array.shape for name, array in state.items() if name.startswith(POLICY_PREFIX)}
    for name in sorted(wanted | found):
        if wanted.get(name) != found.get(name) and not name.startswith(f"{POLICY_PREFIX}value_head"):
            raise MenteeError(
                f"network.weights: {folder.location} has another network. "
                f"Its {name} has shape {found.get(name)}, and this run's {wanted.get(name)}."
            )
    return state
