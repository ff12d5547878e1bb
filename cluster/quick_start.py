"""The default backend on one machine: it trains in this process at first, and moves to Ray if the run lasts.

Ray takes longer to start than many runs take in all. So that a seed fixes the run, the move comes at a fixed step:
after the first batch if the environment is slow, and otherwise much later.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

from mentee.actors.envs.gym.registry import find_spec
from mentee.actors.envs.screens import engine_of
from mentee.cluster.backend import Backend
from mentee.cluster.learner_worker import Snapshot
from mentee.cluster.local import LocalBackend, local_backend
from mentee.cluster.progress import Report
from mentee.cluster.resources import allocate_here
from mentee.cluster.spec import RunSpec
from mentee.core import run_files
from mentee.core.errors import MenteeError
from mentee.core.messages import Row
from mentee.core.system.devices import usable_cores
from mentee.replay.store.spool import ChunkFile

# Divided by the cores, these are the steps before the move. The more cores there are, the sooner actors repay it.
_VECTOR_STEPS = 2_000_000
_IMAGE_STEPS = 200_000
# An environment whose steps take longer than this moves after its first batch.
_SLOW_STEP_SECONDS = 0.003


def starts_without_ray(spec: RunSpec) -> bool:
    """Whether a run that has no cluster should have this backend. A resumed one may be past the move."""
    if spec.config.actors.count is not None:
        return False
    saved = spec.checkpoints.saved_learner()
    return (saved.progress.steps if saved else 0) < _steps_without_ray(spec)


def _steps_without_ray(spec: RunSpec) -> int:
    """Return the step at which the run moves to Ray. It is 0 if the run is sure to be long."""
    config = spec.config
    images = spec.policy_spec.spaces.images
    steps = (_IMAGE_STEPS if images else _VECTOR_STEPS) // max(2, usable_cores())
    stop = config.stop
    has_only_a_step_limit = stop.score is None and stop.success is None and stop.seconds is None
    cannot_end_sooner = has_only_a_step_limit and (stop.steps or 0) > steps
    has_gpu = allocate_here(config, spec.policy_spec).device == "cuda"
    is_atari = engine_of(find_spec(config.env.id).entry_point) == "ale_py"
    return 0 if cannot_end_sooner or has_gpu or is_atari or (images and config.expert.demos) else steps


class QuickStart:
    """A backend that hands the run over from a local backend to one on Ray, through a checkpoint."""

    def __init__(
        self,
        spec: RunSpec,
        open_ray: Callable[[], AbstractContextManager[Backend]],
        write_checkpoint: Callable[[Snapshot], None],
    ) -> None:
        self._spec = spec
        self._open_ray = open_ray
        self._write_checkpoint = write_checkpoint
        self._stack = ExitStack()
        self._backend: Backend
        self._open_local().pause_at = 0  # the first batch is timed on its own
        self.resources = self._backend.resources
        self._move_at = _steps_without_ray(spec)
        self._may_move = True
        self._has_timed_steps = False
        self._is_due = False
        self._is_between_backends = False
        self._request.touch()

    def train(self, seconds: float) -> Report:
        if self._may_move and seconds and (self._is_due or self._is_asked_to_move()):
            self._move()
        report = self._backend.train(seconds)
        self.resources = self._backend.resources
        if self._may_move and "emulation" in report.seconds:
            self._review(report)
        return report

    def note_pause(self, seconds: float) -> None:
        self._backend.note_pause(seconds)

    def snapshot(self) -> Snapshot | None:
        return None if self._is_between_backends else self._backend.snapshot()

    def add_demonstrations(self, chunks: ChunkFile) -> None:
        self._backend.add_demonstrations(chunks)

    def prepare_to_stop(self) -> None:
        self._backend.prepare_to_stop()

    def publish(self, row: Row) -> None:
        self._backend.publish(row)

    def close(self) -> None:
        self._stack.close()
        self._request.unlink(missing_ok=True)

    @property
    def _request(self) -> Path:
        return Path(self._spec.folder, run_files.MOVE_REQUEST)

    def _open_local(self) -> LocalBackend:
        # In one process, Redis would only add its start and its round trips.
        local = self._stack.enter_context(local_backend(self._spec, private_redis=False))
        self._backend = local
        return local

    def _is_asked_to_move(self) -> bool:
        return self._request.exists() and self._request.stat().st_size > 0

    def _review(self, report: Report) -> None:
        assert isinstance(self._backend, LocalBackend)
        if not self._has_timed_steps:
            config = self._spec.config
            self._is_due = report.seconds["emulation"] > _SLOW_STEP_SECONDS * config.env.count * config.algo.steps
            self._has_timed_steps = True
            self._backend.pause_at = self._move_at
        self._is_due = self._is_due or report.progress.steps >= self._move_at

    def _move(self) -> None:
        """Start the run on Ray from a new checkpoint. If Ray cannot take it, it goes on here."""
        self._may_move = False
        snapshot = self._backend.snapshot()
        assert snapshot
        self._write_checkpoint(snapshot)
        self._spec.announce(f"Moving to Ray at step {snapshot.progress.steps:,}.")
        # Close first: an environment may hold a port or a licence, and the replay buffer much of the memory.
        self._stack.close()
        self._is_between_backends = True
        try:
            self._backend = self._stack.enter_context(self._open_ray())
        except MenteeError as error:
            self._spec.announce(f"The run stays in this process. {error}")
            self._open_local()
        self._is_between_backends = False
        self._request.unlink(missing_ok=True)
