"""The training loop. It runs in the learner's process, so that rollouts never pass through the driver."""

import math
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter

import numpy as np

from mentee.cluster.best_policy import BestPolicy
from mentee.cluster.progress import Progress, Report, Update
from mentee.cluster.sampler import Sampler
from mentee.cluster.threads import ThreadGovernor
from mentee.core.messages import Episode, SampleResult
from mentee.core.settings import Config
from mentee.learner.learner import DeviceWeights, Learner
from mentee.replay.buffer.buffers import Buffers

_CURRICULUM_WINDOW = 200  # episodes in the metric `practice_success`


class TrainingLoop:
    """Alternates sampling and learning. It keeps the run's progress, and applies its schedules and stop rules."""

    def __init__(
        self,
        learner: Learner,
        sampler: Sampler,
        buffers: Buffers,
        progress: Progress,
        config: Config,
        threads: ThreadGovernor,
    ) -> None:
        self.learner = learner
        self.sampler = sampler
        self.buffers = buffers
        self.progress = progress
        self.best = BestPolicy(config.env.count)
        self._config = config
        self._threads = threads
        self._curves = {key: np.transpose(points) for key, points in config.schedule.curves().items()}
        self._scheduled: dict[str, float] = {}  # their present values, by the names of their metrics
        self._curriculum_results: deque[bool] = deque(maxlen=_CURRICULUM_WINDOW)
        self._clock_origin: float | None = None
        # Both since the last report. They outlast a call to `run` that a lost actor cuts short.
        self._totals = SampleResult()
        self._events: list[Episode | Update] = []

    def run(self, seconds: float, paused: float = 0, pause_at: int | None = None) -> Report:
        """Train for about this long, or until the run should stop or be evaluated, or a batch reaches step `pause_at`.

        The run's clock goes on between calls, except for `paused`: the total time so far that the user has held it up.
        """
        progress = self.progress
        started = perf_counter()
        if self._clock_origin is None:
            self._clock_origin = started - paused - progress.seconds
        every = self._config.eval.every
        next_evaluation = (progress.steps // every + 1) * every if every else math.inf
        last_step = next_evaluation if pause_at is None else min(next_evaluation, max(pause_at, progress.steps + 1))
        now = started
        while now - started < seconds and progress.steps < last_step and not self._reason_to_stop():
            if progress.cloned < self._config.expert.cloning:
                self._pretrain()
            else:
                self._train_on_one_batch()
            self.buffers.rotate_demonstrations()
            now = perf_counter()
            progress.seconds = now - paused - self._clock_origin
        return self._report()

    def _train_on_one_batch(self) -> None:
        self._apply_schedules()
        with self._timed("transfer"):
            weights = self.learner.weights()
            self.sampler.set_weights(weights)
        batch = self.sampler.sample()
        with self._timed("transfer"):
            self.buffers.sync(batch)
        self.progress.add(batch, self._config.stop.window)
        with self._timed("update"), self._threads.watching():
            updated = self.learner.update(batch, self.progress.steps)
        self._record(weights, batch, updated)

    def _pretrain(self) -> None:
        with self._timed("update"), self._threads.watching():
            self.learner.pretrain(self.progress.cloned)
        self.progress.cloned += 1

    def _apply_schedules(self) -> None:
        algorithm = self.learner.algorithm
        algo = self._config.algo
        for (section, name), (steps, values) in self._curves.items():
            value = float(np.interp(self.progress.steps, steps, values))
            self._scheduled[f"schedule/{section}.{name}"] = value
            if name == "rate":
                algorithm.scale_rates(value / algo.rate)
            else:
                algorithm.adjust(section, name, value)
        if algo.anneal:
            algorithm.scale_rates(1 - self.progress.budget_spent(self._config.stop))

    def _record(self, weights: DeviceWeights, batch: SampleResult, updated: bool) -> None:
        steps = self.progress.steps
        episodes = [episode._replace(steps=steps) for episode in batch.episodes]
        self.best.observe(weights, steps - batch.steps, episodes)
        self._events += episodes
        if updated:
            self._events.append(Update(steps, self.learner.measures | self._scheduled))
        self._curriculum_results.extend(batch.curriculum)
        self._totals.merge(SampleResult(seconds=batch.seconds, faults=batch.faults, lag=batch.lag))

    def _report(self) -> Report:
        measures = self.learner.measures | self._scheduled
        if self._curriculum_results:
            measures["practice_success"] = float(np.mean(self._curriculum_results))
        for key in self._config.env.metrics:
            measures[f"info/{key}"] = float(np.mean(self.progress.recent_info.get(key, math.nan)))
        report = Report(
            progress=self.progress.model_copy(deep=True),
            reason_to_stop=self._reason_to_stop(),
            measures=measures | self.buffers.sizes(),
            lag=self._totals.lag,
            seconds=self._totals.seconds,
            faults=self._totals.faults,
            events=self._events,
        )
        self._totals = SampleResult()
        self._events = []
        return report

    def _reason_to_stop(self) -> str | None:
        return self.progress.reason_to_stop(self._config.stop)

    @contextmanager
    def _timed(self, stage: str) -> Iterator[None]:
        started = perf_counter()
        yield
        self._totals.seconds[stage] = self._totals.seconds.get(stage, 0) + perf_counter() - started
