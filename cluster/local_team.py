"""The whole team in this process, without Ray."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

import torch

from mentee.cluster.plan import Layout, Plan, lay_out
from mentee.cluster.replay_service import EMBEDDED_NOTICE, ReplayService, stock
from mentee.cluster.team import Team
from mentee.cluster.trainer import Trainer
from mentee.cluster.worker import Worker
from mentee.core.devices import usable_cores
from mentee.core.messages import Harvest, Weights
from mentee.replay.store import ChunkStore


@dataclass(eq=False)
class _Ticket:
    weights: Weights
    harvest: Harvest | None = None


class LocalCrew:
    """One worker, which plays a rollout when it is waited for."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker

    def __len__(self) -> int:
        return 1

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
            ticket.harvest = self._worker.collect(ticket.weights)

    def redeem(self, tickets: list[_Ticket]) -> list[Harvest]:
        return [ticket.harvest for ticket in tickets if ticket.harvest]


class _LocalTeam(Trainer):
    def __init__(self, layout: Layout) -> None:
        self.layout = layout


@contextmanager
def local_team(plan: Plan) -> Iterator[Team]:
    config = plan.config
    team = _LocalTeam(lay_out(config, plan.blueprint, usable_cores(), torch.cuda.device_count()))
    with ExitStack() as stack:
        # The process may be the user's own program.
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        stack.callback(torch.set_flush_denormal, False)
        store: ChunkStore | None = None
        if plan.needs_store:
            service = stack.enter_context(closing(ReplayService()))
            store = service.open(config.replay.url) or service
            if store is service:
                plan.announce(EMBEDDED_NOTICE)
            stock(store, plan)
        checkpoint = plan.checkpoints.load() if plan.checkpoints.exists() else None
        team.start(config, plan.blueprint, team.layout, store, checkpoint)
        worker = stack.enter_context(
            closing(Worker("actor", config, plan.blueprint, store if plan.off_policy else None))
        )
        team.deal(LocalCrew(worker), actors=0)
        yield team
