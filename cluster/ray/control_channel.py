"""The driver's side of the control actor."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from mentee.cluster.ray.control_actor import NAME, Control
from mentee.cluster.ray.remote import fetch
from mentee.cluster.supervisor import Lost
from mentee.core.errors import MenteeError


class ControlChannel:
    def __init__(self, run: str) -> None:
        """Taking the actor's name claims the run's name on the cluster."""
        actor: Any = ray.remote(Control)
        beside_driver = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=True)
        options = {"num_cpus": 0, "max_restarts": -1, "scheduling_strategy": beside_driver}
        try:
            self.actor = actor.options(name=NAME, namespace=run, **options).remote()
        except ValueError:
            raise MenteeError(
                f"A run named {run} is training on this cluster now. Stop it with `mentee stop {run} --address ...`, "
                "or choose a --run-dir with another name."
            ) from None
        self._left: Any = None
        # A standing call, so that an order is already here when a stretch of training ends.
        self._next_order = self.actor.next_order.remote()

    def exchange(self, status: dict[str, Any], obey: Callable[[int | None], None]) -> None:
        """Obey any order that has come, and leave the status. A MenteeError from `obey` is a refusal."""
        refusals: dict[int, str | None] = {}
        if ray.wait([self._next_order], timeout=0)[0]:
            with suppress(Lost):
                number, actors = fetch(self._next_order)
                try:
                    obey(actors)
                    refusals[number] = None
                except MenteeError as refusal:
                    refusals[number] = str(refusal)
            self._next_order = self.actor.next_order.remote()
        # Statuses must not pile up before an actor that is still starting.
        if refusals or not self._left or ray.wait([self._left], timeout=0)[0]:
            self._left = self.actor.leave.remote(status, refusals)

    def close(self) -> None:
        ray.kill(self.actor)
