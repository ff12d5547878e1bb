"""The driver's side of the control actor."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from mentee.cluster.control import NAME, Control
from mentee.cluster.recovery import Lost
from mentee.cluster.remote import fetch
from mentee.core.errors import MenteeError


class Orders:
    def __init__(self, run: str) -> None:
        """Taking the actor's name claims the run's name on the cluster."""
        actor: Any = ray.remote(Control)
        beside_driver = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=True)
        options = {"num_cpus": 0, "max_restarts": -1, "scheduling_strategy": beside_driver}
        try:
            self._control = actor.options(name=NAME, namespace=run, **options).remote()
        except ValueError:
            raise MenteeError(
                f"A run named {run} is training on this cluster now. Stop it with `mentee stop {run} --address ...`, "
                "or choose a --run-dir with another name."
            ) from None
        self._visit: Any = None

    def exchange(self, status: dict[str, Any], obey: Callable[[int | None], None]) -> None:
        """Leave the status, and obey what the last visit brought. A MenteeError from `obey` is a refusal."""
        if self._visit and not ray.wait([self._visit], timeout=0)[0]:
            return
        refusals: dict[int, str | None] = {}
        with suppress(Lost):
            for number, actors in fetch(self._visit) if self._visit else []:
                try:
                    obey(actors)
                    refusals[number] = None
                except MenteeError as refusal:
                    refusals[number] = str(refusal)
        self._visit = self._control.exchange.remote(status, refusals)

    def close(self) -> None:
        ray.kill(self._control)
