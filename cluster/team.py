"""A run's learner, actors and replay service, as its driver sees them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

from mentee.cluster.plan import Layout, Plan
from mentee.cluster.trainer import Snapshot
from mentee.learner.progress import Report
from mentee.replay.spool import Spool


class Team(Protocol):
    layout: Layout

    def advance(self, seconds: float) -> Report: ...

    def snapshot(self) -> Snapshot | None:
        """None while the learner is being replaced."""

    def add_demonstrations(self, chunks: Spool) -> None: ...

    def hurry(self) -> None:
        """The run is to stop, so wait less for any part that is frozen."""

    def publish(self, row: dict[str, Any]) -> None:
        """Give `mentee status` the newest row of metrics."""


@contextmanager
def assemble(plan: Plan, address: str | None) -> Iterator[Team]:
    """Everything that the team starts has ended when this is left."""
    if plan.config.actors.count == 0:
        from mentee.cluster.local_team import local_team

        with local_team(plan) as team:
            yield team
    else:
        # Importing Ray is a good part of a small run's start-up, and it must see `runtime`'s settings first.
        from mentee.cluster.runtime import ray_session

        with ray_session(plan, address) as session:
            from mentee.cluster.ray_team import ray_team

            with ray_team(plan, session) as team:
                yield team
