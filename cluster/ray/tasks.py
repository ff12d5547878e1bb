"""Spreads a search over a Ray cluster's CPUs or, without one, over this machine's."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from mentee.actors.process_pool import Pool, process_pool_for
from mentee.cluster.ray.session import join_cluster
from mentee.core.errors import MenteeError
from mentee.core.settings import Config


class _RayTasks:
    """A `Pool` that runs each job as a Ray task."""

    def __init__(self) -> None:
        import ray

        from mentee.cluster.ray.placement import autoscales

        self.width = max(1, int(ray.cluster_resources().get("CPU", 0)))
        if not ray.cluster_resources().get("CPU") and not autoscales():
            raise MenteeError("The search needs a CPU, and the cluster has none. Add a node.")

    def run[Outcome](self, jobs: Sequence[Callable[[], Outcome]]) -> Iterator[Outcome]:
        import ray

        from mentee.cluster.ray.remote import fetch

        task: Any = ray.remote(lambda job: job())
        # No task is cancelled after a failure: Ray aborts the driver if a task ends just as it is cancelled.
        return map(fetch, [task.options(name="search").remote(job) for job in jobs])


@contextmanager
def open_pool(address: str | None, config: Config, announce: Callable[[str], None]) -> Iterator[Pool]:
    """Yield a pool of Ray tasks if the user has a cluster, and otherwise a pool of local processes."""
    with join_cluster(address, [config], announce) as joined:
        yield _RayTasks() if joined else process_pool_for(config.env.id)
