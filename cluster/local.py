"""The local backend: the learner and one env runner in this process, without Ray."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

import torch

from mentee.actors.envs.watchdog import watchdog_for_this_thread
from mentee.cluster.env_runner import EnvRunner
from mentee.cluster.learner_worker import LearnerWorker, Snapshot
from mentee.cluster.progress import Report
from mentee.cluster.replay_service import EMBEDDED_NOTICE, TOO_LARGE_NOTICE, ReplayService
from mentee.cluster.resources import allocate_here
from mentee.cluster.spec import RunSpec
from mentee.cluster.supervisor import PATIENCE_SECONDS, STORE, Supervisor
from mentee.core.errors import MenteeError
from mentee.core.messages import Row, SampleResult, Weights
from mentee.replay.store.base import ChunkStore, StoreLost
from mentee.replay.store.chunks import Chunk
from mentee.replay.store.spool import ChunkFile


@contextmanager
def local_backend(spec: RunSpec, private_redis: bool = True) -> Iterator[LocalBackend]:
    """Open a backend in this process, and restore PyTorch's global settings when it closes."""
    with ExitStack() as stack:
        # The learner changes these, and the process may be the user's own program.
        flushes_denormals = torch.tensor(1e-40).item() == 0
        stack.callback(torch.set_flush_denormal, flushes_denormals)
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        stack.callback(setattr, torch.backends.cudnn, "deterministic", torch.backends.cudnn.deterministic)
        yield LocalBackend(spec, stack, private_redis)


class LocalBackend(Supervisor):
    """A backend that calls the learner and the env runner directly. Only its store can be lost on its own."""

    def __init__(self, spec: RunSpec, stack: ExitStack, private_redis: bool) -> None:
        """Start the store, the learner and the env runner. `stack` closes them.

        Without `private_redis`, the store is the embedded one unless `replay.url` is set.
        """
        super().__init__(spec.config.actors.wait or PATIENCE_SECONDS)
        no_actors = spec.config.actors.model_copy(update={"count": 0})
        self.resources = allocate_here(spec.config.model_copy(update={"actors": no_actors}), spec.policy_spec)
        self.pause_at: int | None = None  # `train` returns after any batch that reaches this step
        self._spec = spec
        self._fits_in_redis = private_redis and spec.fits_in_redis
        self._service = stack.enter_context(closing(ReplayService()))
        store = self._open_store(unsaved=[]) if spec.needs_store else None
        self._store = store
        if private_redis and store is self._service:
            spec.announce(EMBEDDED_NOTICE if self._fits_in_redis else TOO_LARGE_NOTICE)
        self._learner = LearnerWorker()
        self._learner.start(spec.config, spec.policy_spec, self.resources, store, spec.learner_start())
        stack.callback(self._learner.close)
        self._runner = EnvRunner(
            "actor", spec.env_runner_spec(), store if spec.off_policy else None, watchdog_for_this_thread
        )
        stack.callback(self._runner.close)
        self._learner.set_runners(LocalEnvRunnerGroup(self._runner), actors=0)

    def snapshot(self) -> Snapshot:
        return self._learner.snapshot()

    def add_demonstrations(self, chunks: ChunkFile) -> None:
        self._spec.add_demonstrations(chunks, self._store)

    def prepare_to_stop(self) -> None:
        """Do nothing, since there is no other process to wait for."""

    def publish(self, row: Row) -> None:
        """Do nothing, since without Ray `mentee status` reads the run's folder."""

    def _repair(self) -> str | None:
        if self._spec.needs_store and not self._store:
            try:
                store = self._open_store(self._learner.unsaved_chunks())
            except StoreLost as error:
                return str(error)
            self._store = store
            self._learner.connect(store)
            self._runner.connect(store if self._spec.off_policy else None)
        return None

    def _run_loop(self, seconds: float) -> Report:
        return self._learner.train(seconds, self._paused_seconds, self.pause_at)

    def _handle_loss(self, loss: MenteeError) -> None:
        self._store = None
        self._count_loss(STORE, loss)

    def _open_store(self, unsaved: list[Chunk]) -> ChunkStore:
        redis = self._service.open(self._spec.redis_url, self._fits_in_redis, os.fspath(self._spec.folder))
        store = redis or self._service
        self._spec.fill_store(store, unsaved)
        return store


@dataclass(eq=False)
class _Future:
    weights: Weights
    result: SampleResult | None = None


class LocalEnvRunnerGroup:
    """An `EnvRunnerGroup` of one runner in this process, which collects each rollout when it is waited for."""

    def __init__(self, runner: EnvRunner) -> None:
        self._runner = runner

    def slots(self) -> list[list[int]]:
        return [self._runner.slots()]

    def assign(self, first_episodes: list[dict[int, int]], server: str | None) -> list[bool]:
        return [self._runner.assign(first_episodes[0], server)]

    def put(self, weights: Weights) -> Weights:
        return weights

    def submit(self, runner: int, weights: Weights) -> _Future:
        return _Future(weights)

    def pending(self, futures: list[_Future]) -> list[_Future]:
        return futures

    def wait(self, futures: list[_Future]) -> None:
        for future in futures:
            future.result = future.result or self._runner.sample(future.weights)

    def get(self, futures: list[_Future]) -> list[SampleResult]:
        return [future.result for future in futures if future.result]
