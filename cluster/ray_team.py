"""The team as named Ray actors. `_mend` moves it towards what it should be, whether it is new, scaled or damaged."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from time import monotonic
from typing import Any

from mentee.actors.watchdog import FatalWatchdog
from mentee.cluster import logbook
from mentee.cluster.control import is_asked_to_stop
from mentee.cluster.liveness import LivenessMonitor, start_beating
from mentee.cluster.members import Member, dismiss
from mentee.cluster.orders import Orders
from mentee.cluster.placement import Reservation, autoscales, describe_need, learner_needs, place
from mentee.cluster.plan import Plan, lay_out_here, policy_lag
from mentee.cluster.recovery import PATIENCE_SECONDS, STORE, Lost, MendingTeam
from mentee.cluster.remote import RayCrew, RemoteStore, fetch
from mentee.cluster.replay_service import EMBEDDED_NOTICE, TOO_LARGE_NOTICE, ReplayService
from mentee.cluster.runtime import Session
from mentee.cluster.staffing import Staffing
from mentee.cluster.team import Team
from mentee.cluster.trainer import Snapshot, Trainer
from mentee.cluster.worker import Worker
from mentee.core.errors import MenteeError
from mentee.learner.progress import Report
from mentee.replay.spool import Spool
from mentee.replay.store import ChunkStore, StoreLost

_LEARNER = "learner"
_AUTOSCALING_SECONDS = 900
# Dealing cuts episodes, so actors that are ready wait this long for others that are starting.
_GATHERING_SECONDS = 2


class RayTeam(MendingTeam):
    def __init__(self, plan: Plan, session: Session, orders: Orders) -> None:
        config, self._plan, self._private, self._orders = plan.config, plan, session.private, orders
        self._nodes_may_come = not self._private and (config.actors.wait is not None or autoscales())
        super().__init__(config.actors.wait or (_AUTOSCALING_SECONDS if self._nodes_may_come else PATIENCE_SECONDS))
        self.layout = lay_out_here(plan) if self._private else place(plan, self._nodes_may_come)
        policy_lag(config, self.layout.actors, self.layout.device)
        self._staffing = Staffing(config, self.layout, self._private, self._nodes_may_come)
        self._reservation = None if self._private else Reservation(learner_needs(self.layout))
        self._members: dict[str, Member] = {}
        self._store: ChunkStore | None = None
        self._learner_started = self._stop_ordered = False
        self._crew: list[Member] = []  # the workers that hold the slots
        self._gathering_since: float | None = None
        self._row: dict[str, Any] = {}
        self._state, self._fits, self._hurried = "starting", plan.fits_in_redis, False
        self._monitor = LivenessMonitor(
            orders.control,
            lambda: list(self._members.values()),
            config.actors.timeout,
            lambda: self._hurried or is_asked_to_stop(plan.folder),
            plan.announce,
        )

    def start(self) -> None:
        """Wait for all who were asked for, so that a seed fixes the run."""
        arrived = 0
        while not self._crew:
            self._attempt(seconds=0)
            self._exchange()
            if self._stop_ordered or is_asked_to_stop(self._plan.folder):
                raise MenteeError("The run was stopped before it had started.")
            # However many actors share few cores, there is hope while they keep arriving.
            if (now := len(self._ready_workers())) > arrived:
                arrived, self._trained_at = now, monotonic()
        self._state = "training"

    def advance(self, seconds: float) -> Report:
        report = super().advance(seconds)
        self._state = "training" if self._crew else "recovering"
        self._staffing.review(report, len(self._crew))
        self._exchange()
        return replace(report, reason_to_stop=report.reason_to_stop or ("stopped" if self._stop_ordered else None))

    def snapshot(self) -> Snapshot | None:
        # The next `advance` meets the same loss, and mends it.
        with suppress(Lost):
            return fetch(self._learner.snapshot.remote()) if self._learner_started else None
        return None

    def add_demonstrations(self, chunks: Spool) -> None:
        self._plan.add_demonstrations(chunks, self._store)

    def hurry(self) -> None:
        self._hurried = True

    def publish(self, row: dict[str, Any]) -> None:
        self._row = row

    def close(self) -> None:
        self._monitor.close()
        if learner := self._members.pop(_LEARNER, None):
            learner.kill()
        if self._reservation:
            self._reservation.close()
        # Workers first: they may still be writing to the store.
        dismiss(self._workers())
        dismiss([self._members[STORE]] if STORE in self._members else [])

    @property
    def _learner(self) -> Any:
        return self._members[_LEARNER].handle

    def _workers(self) -> list[Member]:
        return [member for name, member in self._members.items() if name not in (_LEARNER, STORE)]

    def _ready_workers(self) -> list[Member]:
        return [worker for worker in self._workers() if worker.whereabouts()]

    def _train(self, seconds: float) -> Report:
        # Beside a Redis of the user's own, no call to the replay actor would show that.
        if any(member.killed for member in self._members.values()):
            raise Lost("it stopped answering")
        return fetch(self._learner.advance.remote(seconds))

    def _exchange(self) -> None:
        counts = {"actors": len(self._crew), "actors_wanted": self._staffing.wanted, "restarts": self._restarts}
        progress = self._report.progress
        newest = {"steps": progress.steps, "seconds": round(progress.seconds, 3), "score": progress.score}
        self._orders.exchange(self._row | newest | counts | {"state": self._state}, self._obey)

    def _obey(self, actors: int | None) -> None:
        if actors is None:
            self._stop_ordered = True
        else:
            self._staffing.scale(actors, len(self._ready_workers()))

    def _mend(self) -> str | None:
        plan = self._plan
        self._hire()
        if plan.needs_store and not self._store:
            if not self._members[STORE].whereabouts():
                return "The replay actor did not start."
            try:
                self._open_store()
            except StoreLost as error:
                if self._state == "starting":
                    raise MenteeError(str(error)) from None
                return str(error)
        if not self._learner_started and self._members[_LEARNER].whereabouts():
            arguments = plan.config, plan.blueprint, self.layout, self._store, plan.beginning()
            if trouble := fetch(self._learner.start.remote(*arguments)):
                plan.announce(f"The learner trains on the CPU, since on its node {trouble}.")
                self.layout = self.layout._replace(device="cpu", batched=plan.config.actors.inference == "batched")
            self._learner_started = True
        if self._learner_started:
            self._deal()
        if self._crew:
            return None
        return (
            "Its actors did not start."
            if self._private
            else describe_need(self.layout, self._staffing.wanted, plan.config.actors.cpus)
        )

    def _hire(self) -> None:
        plan, learner = self._plan, learner_needs(self.layout)
        if _LEARNER not in self._members:
            place = self._reservation.options() if self._reservation else {}
            self._spawn(Trainer, _LEARNER, learner.cpus, num_gpus=learner.gpus, **place)
        if plan.needs_store and STORE not in self._members:
            self._spawn(ReplayService, STORE, cpus=0)
        if not self._learner_started and self._reservation and self._reservation.is_crowded_out():
            # Actors are of no use without a learner. They come back once it has its room.
            dismiss([self._members.pop(worker.name) for worker in self._workers()])
            return
        vacant = (name for index in count() if (name := f"actor-{index}") not in self._members)
        for _ in range(self._staffing.wanted - len(self._workers())):
            name, store = next(vacant), self._store if plan.off_policy else None
            arguments = name, plan.config, plan.blueprint, store, FatalWatchdog, plan.tracks
            self._spawn(Worker, name, plan.config.actors.cpus, *arguments)

    def _spawn(self, role: type, name: str, cpus: float, *arguments: Any, **options: Any) -> None:
        # On a Ray of its own a run reserves nothing, so that more actors than cores can share them.
        cpus = 0 if self._private else cpus
        self._members[name] = Member(role, name, arguments, namespace=self._plan.name, num_cpus=cpus, **options)
        self._members[name].handle.__ray_call__.remote(logbook.begin)
        self._members[name].handle.__ray_call__.remote(start_beating, self._orders.control, name)

    def _open_store(self) -> None:
        plan, service = self._plan, self._members[STORE]
        host = None if self._private or not (place := service.whereabouts()) else place.host
        store = fetch(
            service.handle.open.remote(plan.config.replay.url, self._fits, str(Path(plan.folder).absolute()), host)
        )
        if store is None and self._state == "starting":
            plan.announce(EMBEDDED_NOTICE if self._fits else TOO_LARGE_NOTICE)
        store = store or RemoteStore(service.handle)
        plan.stock(store, fetch(self._learner.unsaved_chunks.remote()) if self._learner_started else [])
        if self._learner_started:
            fetch(self._learner.connect.remote(store))
        for worker in self._workers() if plan.off_policy else []:
            worker.connect(store)
        self._store = store

    def _deal(self) -> None:
        wanted, workers = self._staffing.wanted, self._workers()
        crew = self._ready_workers()[:wanted]
        if crew != self._crew and (len(crew) == wanted or self._may_go_ahead_with_fewer()):
            self._crew = []
            if crew:
                fetch(self._learner.deal.remote(RayCrew([worker.handle for worker in crew]), len(crew)))
                self.layout = self.layout._replace(actors=len(crew))
            self._crew, self._gathering_since = crew, None
        if surplus := sorted(workers, key=lambda worker: worker not in crew)[wanted:]:
            dismiss([self._members.pop(worker.name) for worker in surplus])

    def _may_go_ahead_with_fewer(self) -> bool:
        if not self._crew:
            return self._state != "starting"
        self._gathering_since = self._gathering_since or monotonic()
        return monotonic() - self._gathering_since > _GATHERING_SECONDS

    def _take_stock(self, loss: MenteeError) -> None:
        self._crew = []
        lost = [name for name, member in self._members.items() if member.is_lost()]
        if isinstance(loss, StoreLost) or STORE in lost:
            self._store = None
        self._learner_started &= _LEARNER not in lost
        for name in lost or [STORE if isinstance(loss, StoreLost) else "a batch"]:
            self._count_loss(name, loss)
        for name in lost:
            self._members.pop(name).kill()
        self._staffing.note_loss(len(self._workers()))

    def _last_words(self, part: str) -> str:
        return self._members[part].last_words() if part in self._members else ""


@contextmanager
def ray_team(plan: Plan, session: Session) -> Iterator[Team]:
    logbook.keep_off_the_terminal()
    with closing(Orders(plan.name)) as orders, closing(RayTeam(plan, session, orders)) as team:
        team.start()
        yield team
