"""Fits a run to a cluster's nodes, or refuses it. Ray would leave a run that does not fit pending for ever."""

import math
from collections.abc import Iterable
from time import monotonic, sleep
from typing import Any, NamedTuple, Self

from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from mentee.cluster.ray._compat import free_resources_per_node, node_types, total_resources_per_node
from mentee.cluster.resources import Resources, allocate, useful_actors
from mentee.cluster.spec import RunSpec
from mentee.core.errors import MenteeError

# Ray's account of what is free lags behind a run that has just ended.
_SETTLING_SECONDS = 3
_RESERVING_SECONDS = 2


class Node(NamedTuple):
    """The CPUs and GPUs that a node has, or that something needs on one node."""

    cpus: float
    gpus: float


class Nodes(list[Node]):
    """The resources of each of a cluster's nodes: all of them (`whole`), or those not in use (`free`)."""

    @classmethod
    def whole(cls) -> Self:
        return cls.of(total_resources_per_node())

    @classmethod
    def free(cls) -> Self:
        return cls.of(free_resources_per_node())

    @classmethod
    def of(cls, nodes: Iterable[dict[str, float]]) -> Self:
        return cls(Node(resources.get("CPU", 0), resources.get("GPU", 0)) for resources in nodes)

    def capacity(self, cpus: float) -> float:
        """Return how many actors of `cpus` CPUs each fit on these nodes. An actor cannot span nodes."""
        if not cpus:
            return math.inf
        return sum(math.floor(node.cpus / cpus + 1e-6) for node in self)

    def capacity_beside(self, learner: Node, cpus: float) -> float:
        """Return how many such actors fit beside the learner wherever Ray puts it, or -1 if it fits nowhere."""
        counts = []
        for index, node in enumerate(self):
            if node.cpus >= learner.cpus and node.gpus >= learner.gpus:
                remaining = Nodes(self)
                remaining[index] = Node(node.cpus - learner.cpus, 0)
                counts.append(remaining.capacity(cpus))
        return min(counts, default=-1)

    def __str__(self) -> str:
        cpus = sum(node.cpus for node in self)
        gpus = sum(node.gpus for node in self)
        largest = f" (at most {max(node.cpus for node in self):g} CPUs on one node)" if len(self) > 1 else ""
        return f"{cpus:g} CPUs and {gpus:g} GPUs{largest}"


class Reservation:
    """A placement group that holds the learner's resources on a cluster.

    It outlives the learner's process, so that no pending actor can take them while the learner is replaced.
    """

    def __init__(self, needs: Node) -> None:
        self._needs = needs
        self._group = placement_group([{"CPU": needs.cpus, "GPU": needs.gpus}])

    def options(self) -> dict[str, Any]:
        """Return the Ray options that place an actor in the reservation."""
        return {"scheduling_strategy": PlacementGroupSchedulingStrategy(self._group)}

    def is_crowded_out(self) -> bool:
        """Return whether the reservation is pending only because other actors hold the resources that it needs."""
        return Nodes.whole().capacity_beside(self._needs, cpus=0) >= 0 and not self._group.wait(_RESERVING_SECONDS)

    def close(self) -> None:
        remove_placement_group(self._group)


def autoscales() -> bool:
    """Return whether the cluster has an autoscaler. Ray's own and KubeRay's give a type to each node they start."""
    return any(node_types())


def learner_needs(resources: Resources) -> Node:
    return Node(resources.threads, int(resources.device == "cuda"))


def describe_need(resources: Resources, actors: int, cpus: float) -> str:
    """Return a sentence that compares what a run needs with what the cluster has."""
    learner = learner_needs(resources)
    return (
        f"The learner and {actors} actors need {actors * cpus + learner.cpus:g} CPUs and {learner.gpus:g} GPUs "
        f"({learner.cpus:g} CPUs on one node for the learner, {cpus:g} for each actor), but the cluster has "
        f"{Nodes.whole()}, of which {Nodes.free()} are free."
    )


def place(spec: RunSpec, nodes_may_come: bool) -> Resources:
    """Choose a run's resources from what is free in the cluster, or raise an error if it cannot fit."""
    cpus = spec.config.actors.cpus
    deadline = monotonic() + _SETTLING_SECONDS
    while True:
        free = Nodes.free()
        resources = _fit(spec, free)
        learner = learner_needs(resources)
        if free.capacity_beside(learner, cpus) >= resources.actors:
            return resources
        if nodes_may_come:
            spec.announce(f"{describe_need(resources, resources.actors, cpus)} Waiting for nodes.")
            return resources
        if Nodes.whole().capacity_beside(learner, cpus) < resources.actors or monotonic() > deadline:
            raise MenteeError(
                f"{describe_need(resources, resources.actors, cpus)} Change actors.count, actors.cpus, "
                "learner.threads or learner.device, add nodes, or set actors.wait to wait for them."
            )
        sleep(0.1)


def _fit(spec: RunSpec, free: Nodes) -> Resources:
    """Choose the resources that the config leaves open, cut down to what the individual nodes can hold."""
    config = spec.config
    cores = int(sum(node.cpus for node in free))
    gpus = int(sum(node.gpus for node in free))
    if not gpus and config.learner.device == "cuda":
        # Leave it to `place` to wait for a GPU, or to say what the cluster lacks.
        gpus = 1
    resources = allocate(config, spec.policy_spec, cores, gpus, shared_cores=False)
    while (
        config.learner.threads is None
        and resources.threads > 1
        and free.capacity_beside(learner_needs(resources), config.actors.cpus) < (config.actors.count or 1)
    ):
        resources = resources._replace(threads=resources.threads - 1)
    if config.actors.count is None:
        capacity = free.capacity_beside(learner_needs(resources), config.actors.cpus)
        resources = resources._replace(actors=useful_actors(config.env.count, int(min(resources.actors, capacity))))
    return resources
