"""The whole team in this process, without Ray."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from mentee.actors.watchdog import watchdog_for_this_thread
from mentee.cluster.plan import Plan, lay_out_here
from mentee.cluster.recovery import PATIENCE_SECONDS, STORE, MendingTeam
from mentee.cluster.replay_service import EMBEDDED_NOTICE, TOO_LARGE_NOTICE, ReplayService
from mentee.cluster.team import Team
from mentee.cluster.trainer import Snapshot, Trainer
from mentee.cluster.worker import Worker
from mentee.core.errors import MenteeError
from mentee.core.messages import Harvest, Weights
from mentee.learner.progress import Report
from mentee.replay.chunks import Chunk
from mentee.replay.spool import Spool
from mentee.replay.store import ChunkStore, StoreLost


@dataclass(eq=False)
class _Ticket:
    weights: Weights
    harvest: Harvest | None = None


class LocalCrew:
    """One worker, which plays a rollout when it is waited for."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker

    def held(self) -> list[list[int]]:
        return [self._worker.held()]

    def hold(self, first_episodes: list[dict[int, int]], server: str | None) -> None:
        self._worker.hold(first_episodes[0], server)

    def share(self, weights: Weights) -> Weights:
        return weights

    def request(self, worker: int, weights: Weights) -> _Ticket:
        return _Ticket(weights)

    def unfinished(self, tickets: list[_Ticket]) -> list[_Ticket]:
        return tickets

    def wait(self, tickets: list[_Ticket]) -> None:
        for ticket in tickets:
            ticket.harvest = ticket.harvest or self._worker.collect(ticket.weights)

    def redeem(self, tickets: list[_Ticket]) -> list[Harvest]:
        return [ticket.harvest for ticket in tickets if ticket.harvest]


class _LocalTeam(MendingTeam):
    """The store is the only part that can be lost without the rest."""

    def __init__(self, plan: Plan, stack: ExitStack) -> None:
        config = plan.config
        super().__init__(config.actors.wait or PATIENCE_SECONDS)
        self._plan, self._trainer = plan, Trainer()
        self.layout = lay_out_here(plan)
        self._fits = plan.fits_in_redis
        self._service = stack.enter_context(closing(ReplayService()))
        self._store = store = self._open_store([]) if plan.needs_store else None
        if store is self._service:
            plan.announce(EMBEDDED_NOTICE if self._fits else TOO_LARGE_NOTICE)
        self._trainer.start(config, plan.blueprint, self.layout, store, plan.beginning())
        stack.callback(self._trainer.close)
        outlet = store if plan.off_policy else None
        worker = Worker("actor", config, plan.blueprint, outlet, watchdog_for_this_thread, plan.tracks)
        self._worker = stack.enter_context(closing(worker))
        self._trainer.deal(LocalCrew(self._worker), actors=0)

    def snapshot(self) -> Snapshot:
        return self._trainer.snapshot()

    def add_demonstrations(self, chunks: Spool) -> None:
        self._plan.add_demonstrations(chunks, self._store)

    def hurry(self) -> None:
        """It has no other process to wait for."""

    def publish(self, row: dict[str, Any]) -> None:
        """Without Ray, `mentee status` reads the run's folder."""

    def _mend(self) -> str | None:
        if self._plan.needs_store and not self._store:
            try:
                self._store = store = self._open_store(self._trainer.unsaved_chunks())
            except StoreLost as error:
                return str(error)
            self._trainer.connect(store)
            self._worker.connect(store if self._plan.off_policy else None)
        return None

    def _train(self, seconds: float) -> Report:
        return self._trainer.advance(seconds)

    def _take_stock(self, loss: MenteeError) -> None:
        self._store = None
        self._count_loss(STORE, loss)

    def _open_store(self, unsaved: list[Chunk]) -> ChunkStore:
        store = (
            self._service.open(self._plan.config.replay.url, self._fits, str(Path(self._plan.folder))) or self._service
        )
        self._plan.stock(store, unsaved)
        return store


@contextmanager
def local_team(plan: Plan) -> Iterator[Team]:
    with ExitStack() as stack:
        # The process may be the user's own program.
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        stack.callback(torch.set_flush_denormal, not torch.tensor(1e-40).item())
        stack.callback(setattr, torch.backends.cudnn, "deterministic", torch.backends.cudnn.deterministic)
        yield _LocalTeam(plan, stack)
