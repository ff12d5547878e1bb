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
    device: str
    threads: int
    actors: int
    batched: bool  # whether the learner infers for the actors on its node

    def without_gpu(self, actors: ActorSettings) -> Self:
        return self._replace(device="cpu", batched=actors.inference == "batched")


def allocate(config: Config, policy_spec: PolicySpec, cores: int, gpus: int, shared_cores: bool = True) -> Resources:
    """Fill in what the config leaves to the hardware. `shared_cores`: whether the learner's cores are the actors'."""
    large = is_large(policy_spec.spaces, policy_spec.network)
    device = config.learner.device
    if device == "auto":
        device = "cuda" if gpus and large else "cpu"
    if device == "cuda" and not gpus:
        raise MenteeError(f"learner.device=cuda needs 1 GPU, and {gpu_trouble()}. Set learner.device=cpu or auto.")
    actors = config.actors.count
    if actors is None:
        # A learner on a GPU works while the actors do, and keeps a core for itself.
        actors = useful_actors(config.env.count, cores - (device == "cuda" or not shared_cores))
    taking_turns = not actors or (shared_cores and not policy_lag(config, actors, device))
    spare = cores if taking_turns else max(1, cores - actors)
    threads = config.learner.threads or (min(spare, 8) if large and device == "cpu" else 1)
    suits_batching = device == "cuda" and bool(policy_spec.spaces.images) and actors > 0
    batched = suits_batching if config.actors.inference == "auto" else config.actors.inference == "batched"
    return Resources(device, threads, actors, batched)


def allocate_here(config: Config, policy_spec: PolicySpec) -> Resources:
    """The same, on this machine."""
    return allocate(config, policy_spec, usable_cores(), usable_gpus())


def useful_actors(slots: int, most: int) -> int:
    """Fewer actors than `most` do as well if the busiest would hold no more slots."""
    return math.ceil(slots / math.ceil(slots / max(1, most)))


def check_memory(new_actors: int) -> None:
    if (needed := new_actors * _BYTES_PER_ACTOR) > (free := free_memory()):
        raise MenteeError(
            f"Starting {new_actors} actors takes about {needed / 1e9:.0f} GB of memory, and this machine has "
            f"{free / 1e9:.0f} GB free. Ask for fewer actors, or use a cluster with --address."
        )


def policy_lag(config: Config, actors: int, device: str) -> int:
    """Unless it is set: lock-step on a CPU, pipelined on a GPU, and as much as it takes to keep extra actors busy."""
    lag, width = config.actors.lag, config.env.count
    if lag == 0 and actors > width:
        raise MenteeError(
            f"{actors} actors cannot share {width} environments in lock-step, where more environments would change "
            "the batch. Raise env.count, or allow actors.lag."
        )
    if lag is not None:
        return lag
    return math.ceil(actors / width) if actors > width else int(device == "cuda" and actors > 0)
