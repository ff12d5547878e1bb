"""The team as named Ray actors."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import ray
from ray.actor import ActorHandle
from ray.exceptions import RayError

from mentee.cluster.plan import Layout, Plan, lay_out
from mentee.cluster.remote import RayCrew, RemoteStore, fetch
from mentee.cluster.replay_service import EMBEDDED_NOTICE, ReplayService, stock
from mentee.cluster.runtime import Session
from mentee.cluster.team import Team
from mentee.cluster.trainer import Snapshot, Trainer
from mentee.cluster.worker import Worker
from mentee.core.errors import MenteeError
from mentee.learner.learner import Report
from mentee.replay.store import ChunkStore

_CLOSING_SECONDS = 5


class RayTeam:
    def __init__(self, plan: Plan, session: Session) -> None:
        self._plan, self._private = plan, session.private
        self.layout = self._lay_out()
        self._actors: list[ActorHandle[Any]] = []
        self._closable: list[ActorHandle[Any]] = []

    def start(self) -> None:
        plan, config = self._plan, self._plan.config
        self._learner = self._spawn(Trainer, "learner", self.layout.threads, gpus=int(self.layout.device == "cuda"))
        store = self._open_store() if plan.needs_store else None
        workers = [
            self._spawn(
                Worker, name, config.actors.cpus, name, config, plan.blueprint, store if plan.off_policy else None
            )
            for name in (f"actor-{index}" for index in range(self.layout.actors))
        ]
        self._closable += workers
        checkpoint = plan.checkpoints.load() if plan.checkpoints.exists() else None
        fetch(self._learner.start.remote(config, plan.blueprint, self.layout, store, checkpoint))
        fetch(self._learner.deal.remote(RayCrew(workers), len(workers)))

    def advance(self, seconds: float) -> Report:
        return fetch(self._learner.advance.remote(seconds))

    def snapshot(self) -> Snapshot:
        return fetch(self._learner.snapshot.remote())

    def close(self) -> None:
        # Workers first: they may still be writing to the store.
        for actor in reversed(self._closable):
            with suppress(RayError, MenteeError):
                fetch(actor.close.remote(), _CLOSING_SECONDS)
        for actor in self._actors:
            ray.kill(actor)

    def _open_store(self) -> ChunkStore:
        service = self._spawn(ReplayService, "replay", cpus=0)
        self._closable.append(service)
        host = None if self._private else fetch(service.__ray_call__.remote(lambda _: ray.util.get_node_ip_address()))
        store = fetch(service.open.remote(self._plan.config.replay.url, host))
        if store is None:
            self._plan.announce(EMBEDDED_NOTICE)
            store = RemoteStore(service)
        stock(store, self._plan)
        return store

    def _spawn(self, role: type, name: str, cpus: float, *arguments: Any, gpus: int = 0) -> ActorHandle[Any]:
        # On a Ray of its own a run reserves nothing, so that more actors than cores can share them.
        options = {
            "name": name,
            "namespace": self._plan.name,
            "num_cpus": 0 if self._private else cpus,
            "num_gpus": gpus,
        }
        actor: Any = ray.remote(role)
        self._actors.append(actor.options(**options).remote(*arguments))
        return self._actors[-1]

    def _lay_out(self) -> Layout:
        config, resources = self._plan.config, ray.cluster_resources()
        cpus, gpus = int(resources.get("CPU", 0)), int(resources.get("GPU", 0))
        wants_gpu = config.learner.device == "cuda"
        layout = lay_out(config, self._plan.blueprint, cpus, gpus or wants_gpu, shared_cores=self._private)
        needed = layout.actors * config.actors.cpus + layout.threads
        if not self._private and (needed > cpus or wants_gpu > gpus):
            raise MenteeError(
                f"The learner and {layout.actors} actors need {needed:g} CPUs and {int(wants_gpu)} GPUs, but the "
                f"cluster has {cpus} CPUs and {gpus} GPUs. "
                "Add nodes, or change actors.count, actors.cpus or learner.device."
            )
        return layout


@contextmanager
def ray_team(plan: Plan, session: Session) -> Iterator[Team]:
    team = RayTeam(plan, session)
    try:
        team.start()
        yield team
    finally:
        team.close()
