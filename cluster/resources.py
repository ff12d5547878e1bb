"""How a run is spread over the hardware: its device, threads, number of actors and policy lag."""

import math
from typing import NamedTuple, Self

from mentee.core.errors import MenteeError
from mentee.core.nn.encoders import is_large
from mentee.core.nn.policy import PolicySpec
from mentee.core.settings import ActorSettings, Config
from mentee.core.system.devices import free_memory, gpu_trouble, usable_cores, usable_gpus

_BYTES_PER_ACTOR = 250e6


class Resources(NamedTuple):
    """The hardware that a run uses: the learner's device and threads, and the number of actors."""

    device: str
    threads: int
    actors: int
    batched: bool  # whether the learner runs inference for the actors on its node

    def without_gpu(self, actors: ActorSettings) -> Self:
        """Return these resources with the learner on the CPU, where inference is batched only if that was asked for."""
        return self._replace(device="cpu", batched=actors.inference == "batched")


def allocate(config: Config, policy_spec: PolicySpec, cores: int, gpus: int, shared_cores: bool = True) -> Resources:
    """Choose the resources that the config leaves to the hardware.

    `shared_cores` says whether the learner may use the actors' cores while they wait for it.
    """
    large = is_large(policy_spec.spaces, policy_spec.network)
    device = config.learner.device
    if device == "auto":
        device = "cuda" if gpus and large else "cpu"
    if device == "cuda" and not gpus:
        raise MenteeError(f"learner.device=cuda needs 1 GPU, and {gpu_trouble()}. Set learner.device=cpu or auto.")

    actors = config.actors.count
    if actors is None:
        # A learner on a GPU works while the actors do, and keeps a core for itself.
        learner_cores = 1 if device == "cuda" or not shared_cores else 0
        actors = useful_actors(config.env.count, cores - learner_cores)

    taking_turns = not actors or (shared_cores and not policy_lag(config, actors, device))
    spare_cores = cores if taking_turns else max(1, cores - actors)
    default_threads = min(spare_cores, 8) if large and device == "cpu" else 1
    threads = config.learner.threads or default_threads

    if config.actors.inference == "auto":
        batched = device == "cuda" and bool(policy_spec.spaces.images) and actors > 0
    else:
        batched = config.actors.inference == "batched"
    return Resources(device, threads, actors, batched)


def allocate_here(config: Config, policy_spec: PolicySpec) -> Resources:
    """Choose a run's resources from this machine's cores and GPUs."""
    return allocate(config, policy_spec, usable_cores(), usable_gpus())


def useful_actors(slots: int, most: int) -> int:
    """Return the fewest actors that sample as fast as `most` would, since the busiest holds no more slots."""
    return math.ceil(slots / math.ceil(slots / max(1, most)))


def check_memory(new_actors: int) -> None:
    """Raise an error if this machine lacks the free memory to start this many more actors."""
    needed = new_actors * _BYTES_PER_ACTOR
    free = free_memory()
    if needed > free:
        raise MenteeError(
            f"Starting {new_actors} actors takes about {needed / 1e9:.0f} GB of memory, and this machine has "
            f"{free / 1e9:.0f} GB free. Ask for fewer actors, or use a cluster with --address."
        )


def policy_lag(config: Config, actors: int, device: str) -> int:
    """Return how many batches the actors' policy may lag behind the learner's.

    Unless `actors.lag` is set, this is 0 (lock-step) on a CPU, 1 (pipelined) on a GPU, and with more actors than
    environments as much as it takes to keep them all busy.
    """
    lag = config.actors.lag
    width = config.env.count
    if lag == 0 and actors > width:
        raise MenteeError(
            f"{actors} actors cannot share {width} environments in lock-step, where more environments would change "
            "the batch. Raise env.count, or allow actors.lag."
        )
    if lag is not None:
        return lag
    if actors > width:
        return math.ceil(actors / width)
    return 1 if device == "cuda" and actors > 0 else 0
