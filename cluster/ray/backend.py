"""The backend that runs the learner, the env runners and the replay service as named Ray actors."""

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
# Rebalancing slots truncates episodes, so env runners that are ready wait this long for others that are starting.
_GATHERING_SECONDS = 2


class RayBackend(Supervisor):
    """A backend of Ray actors.

    Starting, scaling and recovery are all done by `_repair`, which compares the actors that exist with those that
    should, and makes up the difference.
    """

    def __init__(self, spec: RunSpec, session: Session, control: ControlChannel) -> None:
        config = spec.config
        private = session.private
        nodes_may_come = not private and (config.actors.wait is not None or autoscales())
        default_patience = _AUTOSCALING_SECONDS if nodes_may_come else PATIENCE_SECONDS
        super().__init__(config.actors.wait or default_patience)
        self._spec = spec
        self._private = private
        self._control = control

        self.resources = allocate_here(config, spec.policy_spec) if private else place(spec, nodes_may_come)
        policy_lag(config, self.resources.actors, self.resources.device)  # raises if `actors.lag` rules that many out
        self._autoscaler = Autoscaler(config, self.resources, private, nodes_may_come)
        self._reservation = None if private else Reservation(learner_needs(self.resources))
        self._fits_in_redis = spec.fits_in_redis

        self._actors: dict[str, ManagedActor] = {}
        self._active: list[ManagedActor] = []  # the env runners that hold the slots
        self._gathering_since: float | None = None
        self._store: ChunkStore | None = None
        self._learner_started = False

        self._state = "starting"
        self._row: dict[str, Any] = {}
        self._stop_requested = False  # through the control actor
        self._stopping = False  # by the driver
        self._monitor = LivenessMonitor(
            control.actor,
            actors=lambda: list(self._actors.values()),
            timeout=config.actors.timeout,
            is_stopping=lambda: self._stopping or is_asked_to_stop(spec.folder),
            announce=spec.announce,
        )

    def start(self) -> None:
        """Start the actors, and wait until all of them are ready, so that a seed fixes the run."""
        most_ready = 0
        while not self._active:
            self._attempt(seconds=0)
            self._sync_with_control()
            if self._stop_requested or is_asked_to_stop(self._spec.folder):
                raise MenteeError("The run was stopped before it had started.")
            # Many actors start slowly on few cores, so the time limit starts again whenever another is ready.
            ready = len(self._ready_runners())
            if ready > most_ready:
                most_ready = ready
                self._trained_at = monotonic()
        self._state = "training"

    def train(self, seconds: float) -> Report:
        report = super().train(seconds)
        self._state = "training" if self._active else "recovering"
        self._autoscaler.review(report, len(self._active))
        self._sync_with_control()
        if self._stop_requested and not report.reason_to_stop:
            return replace(report, reason_to_stop="stopped")
        return report

    def snapshot(self) -> Snapshot | None:
        if self._learner_started:
            # The next call of `train` meets the same loss, and repairs it.
            with suppress(Lost):
                return fetch(self._learner.snapshot.remote())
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
        # The env runners go first, since they may still be writing to the store.
        shut_down(self._runners())
        if STORE in self._actors:
            shut_down([self._actors[STORE]])

    @property
    def _learner(self) -> Any:
        return self._actors[_LEARNER].handle

    def _runners(self) -> list[ManagedActor]:
        return [actor for name, actor in self._actors.items() if name not in (_LEARNER, STORE)]

    def _ready_runners(self) -> list[ManagedActor]:
        return [runner for runner in self._runners() if runner.location()]

    def _run_loop(self, seconds: float) -> Report:
        # With a Redis of the user's own, training never calls the replay actor, and would not notice its loss.
        if any(actor.killed for actor in self._actors.values()):
            raise Lost("it stopped answering")
        return fetch(self._learner.train.remote(seconds, self._paused_seconds))

    def _sync_with_control(self) -> None:
        """Publish the run's status, and apply any command that has come."""
        counts = {"actors": len(self._active), "actors_wanted": self._autoscaler.wanted, "restarts": self._restarts}
        progress = self._report.progress
        newest = {"steps": progress.steps, "seconds": round(progress.seconds, 3), "score": progress.score}
        self._control.exchange(self._row | newest | counts | {"state": self._state}, self._apply_command)

    def _apply_command(self, actors: int | None) -> None:
        if actors is None:
            self._stop_requested = True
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
            self._start_learner()
        if self._learner_started:
            self._assign_slots()
        if self._active:
            return None
        if self._private:
            return "Its actors did not start."
        return describe_need(self.resources, self._autoscaler.wanted, spec.config.actors.cpus)

    def _start_learner(self) -> None:
        spec = self._spec
        start = spec.learner_start()
        future = self._learner.start.remote(spec.config, spec.policy_spec, self.resources, self._store, start)
        if trouble := fetch(future):
            spec.announce(f"The learner trains on the CPU, since on its node {trouble}.")
            self.resources = self.resources.without_gpu(spec.config.actors)
        self._learner_started = True

    def _spawn_missing(self) -> None:
        spec = self._spec
        if _LEARNER not in self._actors:
            needs = learner_needs(self.resources)
            placement = self._reservation.options() if self._reservation else {}
            self._spawn(LearnerWorker, _LEARNER, needs.cpus, num_gpus=needs.gpus, **placement)
        if spec.needs_store and STORE not in self._actors:
            self._spawn(ReplayService, STORE, cpus=0)
        if not self._learner_started and self._reservation and self._reservation.is_crowded_out():
            # Env runners are of no use without a learner. They come back once it has its resources.
            self._remove(self._runners())
            return
        names = (f"actor-{index}" for index in count())
        unused_names = (name for name in names if name not in self._actors)
        store = self._store if spec.off_policy else None
        for _ in range(self._autoscaler.wanted - len(self._runners())):
            name = next(unused_names)
            arguments = (name, spec.env_runner_spec(), store, FatalWatchdog)
            self._spawn(EnvRunner, name, spec.config.actors.cpus, *arguments)

    def _spawn(self, role: type, name: str, cpus: float, *arguments: Any, **options: Any) -> None:
        if self._private:
            # On a Ray of its own a run reserves nothing, so that more actors than cores can share them.
            cpus = 0
        actor = ManagedActor(role, name, arguments, namespace=self._spec.name, num_cpus=cpus, **options)
        self._actors[name] = actor
        call_in_actor(actor.handle, start_logging)
        call_in_actor(actor.handle, start_heartbeat, self._control.actor, name)

    def _remove(self, runners: list[ManagedActor]) -> None:
        for runner in runners:
            del self._actors[runner.name]
        shut_down(runners)

    def _open_store(self) -> None:
        """Open and fill a new store, and connect the learner and the env runners to it."""
        spec = self._spec
        service = self._actors[STORE]
        location = service.location()
        host = location.host if location and not self._private else None
        folder = str(Path(spec.folder).absolute())
        redis = fetch(service.handle.open.remote(spec.redis_url, self._fits_in_redis, folder, host))
        if redis is None and self._state == "starting":
            spec.announce(EMBEDDED_NOTICE if self._fits_in_redis else TOO_LARGE_NOTICE)
        store = redis or RemoteStore(service.handle)
        unsaved = fetch(self._learner.unsaved_chunks.remote()) if self._learner_started else []
        spec.fill_store(store, unsaved)
        if self._learner_started:
            fetch(self._learner.connect.remote(store))
        if spec.off_policy:
            for runner in self._runners():
                runner.connect(store)
        self._store = store

    def _assign_slots(self) -> None:
        """Have the learner sample from the env runners that are ready, and end any beyond the number wanted."""
        wanted = self._autoscaler.wanted
        ready = self._ready_runners()[:wanted]
        if ready != self._active and (len(ready) == wanted or self._may_go_ahead_with_fewer()):
            self._active = []
            if ready:
                group = RayEnvRunnerGroup([runner.handle for runner in ready])
                fetch(self._learner.set_runners.remote(group, len(ready)))
                self.resources = self.resources._replace(actors=len(ready))
            self._active = ready
            self._gathering_since = None
        ready_first = sorted(self._runners(), key=lambda runner: runner not in ready)
        if surplus := ready_first[wanted:]:
            self._remove(surplus)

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
        if _LEARNER in lost:
            self._learner_started = False
        if not lost:
            self._count_loss(STORE if isinstance(loss, StoreLost) else "a batch", loss)
        # Count first: the error for too many losses quotes the actor's log.
        for name in lost:
            self._count_loss(name, loss)
        for name in lost:
            self._actors.pop(name).kill()
        self._autoscaler.note_loss(len(self._runners()))

    def _log_tail(self, part: str) -> str:
        return self._actors[part].log_tail() if part in self._actors else ""


@contextmanager
def ray_backend(spec: RunSpec, session: Session) -> Iterator[Backend]:
    """Start a run's actors, and end them when the block is left."""
    keep_logs_off_the_terminal()
    with closing(ControlChannel(spec.name)) as control, closing(RayBackend(spec, session, control)) as backend:
        backend.start()
        yield backend
