"""The driver's side of the control actor."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from mentee.cluster.ray.control_actor import NAME, ControlActor
from mentee.cluster.ray.remote import fetch, is_done
from mentee.cluster.supervisor import Lost
from mentee.core.errors import MenteeError


class ControlChannel:
    """Owns a run's control actor, through which the driver publishes its status and receives commands."""

    def __init__(self, run: str) -> None:
        """Start the control actor. Taking its name claims the run's name on the cluster."""
        actor_class: Any = ray.remote(ControlActor)
        beside_driver = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=True)
        options = {"num_cpus": 0, "max_restarts": -1, "scheduling_strategy": beside_driver}
        try:
            self.actor = actor_class.options(name=NAME, namespace=run, **options).remote()
        except ValueError:
            raise MenteeError(
                f"A run named {run} is training on this cluster now. Stop it with `mentee stop {run} --address ...`, "
                "or choose a --run-dir with another name."
            ) from None
        self._publishing: Any = None  # the future of the last status that was sent
        # This call is always outstanding, so that a command is already here when the training loop returns.
        self._next_command = self.actor.next_command.remote()

    def exchange(self, status: dict[str, Any], apply_command: Callable[[int | None], None]) -> None:
        """Apply any command that has come, and publish the status. `apply_command` refuses by raising `MenteeError`."""
        refusals: dict[int, str | None] = {}
        if is_done(self._next_command):
            with suppress(Lost):
                number, actors = fetch(self._next_command)
                try:
                    apply_command(actors)
                    refusals[number] = None
                except MenteeError as refusal:
                    refusals[number] = str(refusal)
            self._next_command = self.actor.next_command.remote()
        # Statuses must not pile up in the queue of an actor that is still starting.
        if refusals or not self._publishing or is_done(self._publishing):
            self._publishing = self.actor.publish.remote(status, refusals)

    def close(self) -> None:
        ray.kill(self.actor)
