"""The team as named Ray actors. `_repair` moves it towards what it should be, whether it is new, scaled or damaged."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from time import monotonic
from typing import Any

from mentee.actors.envs.watchdog import FatalWatchdog
from mentee.cluster.backend import Backend
from mentee.cluster.env_runner import EnvRunner
from mentee.cluster.learner_worker import LearnerWorker, Snapshot
from mentee.cluster.progress import Report
from mentee.cluster.ray._compat import call_in_actor
from mentee.cluster.ray.autoscaler import Autoscaler
from mentee.cluster.ray.control_channel import ControlChannel
from mentee.cluster.ray.liveness import LivenessMonitor, start_heartbeat
from mentee.cluster.ray.logs import keep_logs_off_the_terminal, start_logging
from mentee.cluster.ray.managed_actor import ManagedActor, shut_down
from mentee.cluster.ray.placement import Reservation, autoscales, describe_need, learner_needs, place
from mentee.cluster.ray.remote import RayEnvRunnerGroup, RemoteStore, fetch
from mentee.cluster.ray.session import Session
from mentee.cluster.replay_service import EMBEDDED_NOTICE, TOO_LARGE_NOTICE, ReplayService
from mentee.cluster.resources import allocate_here, policy_lag
from mentee.cluster.spec import RunSpec
from mentee.cluster.supervisor import PATIENCE_SECONDS, STORE, Lost, Supervisor
from mentee.core.errors import MenteeError
from mentee.core.run_files import is_asked_to_stop
from mentee.replay.store.base import ChunkStore, StoreLost
from mentee.replay.store.spool import ChunkFile

_LEARNER = "learner"
_AUTOSCALING_SECONDS = 900
# Dealing cuts episodes, so actors that are ready wait this long for others that are starting.
_GATHERING_SECONDS = 2


class RayBackend(Supervisor):
    def __init__(self, spec: RunSpec, session: Session, control: ControlChannel) -> None:
        config, self._spec, self._private, self._control = spec.config, spec, session.private, control
        self._nodes_may_come = not self._private and (config.actors.wait is not None or autoscales())
        super().__init__(config.actors.wait or (_AUTOSCALING_SECONDS if self._nodes_may_come else PATIENCE_SECONDS))
        self.resources = allocate_here(config, spec.policy_spec) if self._private else place(spec, self._nodes_may_come)
        policy_lag(config, self.resources.actors, self.resources.device)
        self._autoscaler = Autoscaler(config, self.resources, self._private, self._nodes_may_come)
        self._reservation = None if self._private else Reservation(learner_needs(self.resources))
        self._actors: dict[str, ManagedActor] = {}
        self._store: ChunkStore | None = None
        self._learner_started = self._stop_ordered = False
        self._active: list[ManagedActor] = []  # the workers that hold the slots
        self._gathering_since: float | None = None
        self._row: dict[str, Any] = {}
        self._state, self._fits, self._stopping = "starting", spec.fits_in_redis, False
        self._monitor = LivenessMonitor(
            control.actor,
            lambda: list(self._actors.values()),
            config.actors.timeout,
            lambda: self._stopping or is_asked_to_stop(spec.folder),
            spec.announce,
        )

    def start(self) -> None:
        """Wait for all who were asked for, so that a seed fixes the run."""
        arrived = 0
        while not self._active:
            self._attempt(seconds=0)
            self._exchange()
            if self._stop_ordered or is_asked_to_stop(self._spec.folder):
                raise MenteeError("The run was stopped before it had started.")
            # However many actors share few cores, there is hope while they keep arriving.
            if (now := len(self._ready_runners())) > arrived:
                arrived, self._trained_at = now, monotonic()
        self._state = "training"

    def train(self, seconds: float) -> Report:
        report = super().train(seconds)
        self._state = "training" if self._active else "recovering"
        self._autoscaler.review(report, len(self._active))
        self._exchange()
        return replace(report, reason_to_stop=report.reason_to_stop or ("stopped" if self._stop_ordered else None))

    def snapshot(self) -> Snapshot | None:
        # The next `advance` meets the same loss, and mends it.
        with suppress(Lost):
            return fetch(self._learner.snapshot.remote()) if self._learner_started else None
        return None

    def add_demonstrations(self, chunks: ChunkFile) -> None:
        self._spec.add_demonstrations(chunks, self._store)

    def prepare_to_stop(self) -> None:
        self._stopping = True

    def publish(self, row: dict[str, Any]) -> None:
        self._row = row

    def close(self) -> None:
        self._monitor.close()
        if learner := self._actors.pop(_LEARNER, None):
            learner.kill()
        if self._reservation:
            self._reservation.close()
        # Workers first: they may still be writing to the store.
        shut_down(self._runners())
        shut_down([self._actors[STORE]] if STORE in self._actors else [])

    @property
    def _learner(self) -> Any:
        return self._actors[_LEARNER].handle

    def _runners(self) -> list[ManagedActor]:
        return [actor for name, actor in self._actors.items() if name not in (_LEARNER, STORE)]

    def _ready_runners(self) -> list[ManagedActor]:
        return [runner for runner in self._runners() if runner.location()]

    def _run_loop(self, seconds: float) -> Report:
        # Beside a Redis of the user's own, no call to the replay actor would show that.
        if any(actor.killed for actor in self._actors.values()):
            raise Lost("it stopped answering")
        return fetch(self._learner.train.remote(seconds))

    def _exchange(self) -> None:
        counts = {"actors": len(self._active), "actors_wanted": self._autoscaler.wanted, "restarts": self._restarts}
        progress = self._report.progress
        newest = {"steps": progress.steps, "seconds": round(progress.seconds, 3), "score": progress.score}
        self._control.exchange(self._row | newest | counts | {"state": self._state}, self._obey)

    def _obey(self, actors: int | None) -> None:
        if actors is None:
            self._stop_ordered = True
        else:
            self._autoscaler.scale(actors, len(self._ready_runners()))

    def _repair(self) -> str | None:
        spec = self._spec
        self._spawn_missing()
        if spec.needs_store and not self._store:
            if not self._actors[STORE].location():
                return "The replay actor did not start."
            try:
                self._open_store()
            except StoreLost as error:
                if self._state == "starting":
                    raise MenteeError(str(error)) from None
                return str(error)
        if not self._learner_started and self._actors[_LEARNER].location():
            arguments = spec.config, spec.policy_spec, self.resources, self._store, spec.learner_start()
            if trouble := fetch(self._learner.start.remote(*arguments)):
                spec.announce(f"The learner trains on the CPU, since on its node {trouble}.")
                self.resources = self.resources.without_gpu(spec.config.actors)
            self._learner_started = True
        if self._learner_started:
            self._assign_slots()
        if self._active:
            return None
        return (
            "Its actors did not start."
            if self._private
            else describe_need(self.resources, self._autoscaler.wanted, spec.config.actors.cpus)
        )

    def _spawn_missing(self) -> None:
        spec, learner = self._spec, learner_needs(self.resources)
        if _LEARNER not in self._actors:
            place = self._reservation.options() if self._reservation else {}
            self._spawn(LearnerWorker, _LEARNER, learner.cpus, num_gpus=learner.gpus, **place)
        if spec.needs_store and STORE not in self._actors:
            self._spawn(ReplayService, STORE, cpus=0)
        if not self._learner_started and self._reservation and self._reservation.is_crowded_out():
            # Actors are of no use without a learner. They come back once it has its room.
            shut_down([self._actors.pop(runner.name) for runner in self._runners()])
            return
        vacant = (name for index in count() if (name := f"actor-{index}") not in self._actors)
        for _ in range(self._autoscaler.wanted - len(self._runners())):
            name, store = next(vacant), self._store if spec.off_policy else None
            arguments = name, spec.env_runner_spec(), store, FatalWatchdog
            self._spawn(EnvRunner, name, spec.config.actors.cpus, *arguments)

    def _spawn(self, role: type, name: str, cpus: float, *arguments: Any, **options: Any) -> None:
        # On a Ray of its own a run reserves nothing, so that more actors than cores can share them.
        cpus = 0 if self._private else cpus
        self._actors[name] = ManagedActor(role, name, arguments, namespace=self._spec.name, num_cpus=cpus, **options)
        call_in_actor(self._actors[name].handle, start_logging)
        call_in_actor(self._actors[name].handle, start_heartbeat, self._control.actor, name)

    def _open_store(self) -> None:
        spec, service = self._spec, self._actors[STORE]
        host = None if self._private or not (place := service.location()) else place.host
        store = fetch(service.handle.open.remote(spec.redis_url, self._fits, str(Path(spec.folder).absolute()), host))
        if store is None and self._state == "starting":
            spec.announce(EMBEDDED_NOTICE if self._fits else TOO_LARGE_NOTICE)
        store = store or RemoteStore(service.handle)
        spec.fill_store(store, fetch(self._learner.unsaved_chunks.remote()) if self._learner_started else [])
        if self._learner_started:
            fetch(self._learner.connect.remote(store))
        for runner in self._runners() if spec.off_policy else []:
            runner.connect(store)
        self._store = store

    def _assign_slots(self) -> None:
        wanted, runners = self._autoscaler.wanted, self._runners()
        ready = self._ready_runners()[:wanted]
        if ready != self._active and (len(ready) == wanted or self._may_go_ahead_with_fewer()):
            self._active = []
            if ready:
                group = RayEnvRunnerGroup([runner.handle for runner in ready])
                fetch(self._learner.set_runners.remote(group, len(ready)))
                self.resources = self.resources._replace(actors=len(ready))
            self._active = ready
            self._gathering_since = None
        if surplus := sorted(runners, key=lambda runner: runner not in ready)[wanted:]:
            shut_down([self._actors.pop(runner.name) for runner in surplus])

    def _may_go_ahead_with_fewer(self) -> bool:
        if not self._active:
            return self._state != "starting"
        self._gathering_since = self._gathering_since or monotonic()
        return monotonic() - self._gathering_since > _GATHERING_SECONDS

    def _handle_loss(self, loss: MenteeError) -> None:
        self._active = []
        lost = [name for name, actor in self._actors.items() if actor.is_lost()]
        if isinstance(loss, StoreLost) or STORE in lost:
            self._store = None
        self._learner_started &= _LEARNER not in lost
        for name in lost or [STORE if isinstance(loss, StoreLost) else "a batch"]:
            self._count_loss(name, loss)
        for name in lost:
            self._actors.pop(name).kill()
        self._autoscaler.note_loss(len(self._runners()))

    def _log_tail(self, part: str) -> str:
        return self._actors[part].log_tail() if part in self._actors else ""


@contextmanager
def ray_backend(spec: RunSpec, session: Session) -> Iterator[Backend]:
    keep_logs_off_the_terminal()
    with closing(ControlChannel(spec.name)) as control, closing(RayBackend(spec, session, control)) as backend:
        backend.start()
        yield backend
