"""The training loop: send weights, take a batch, update."""

import math
from collections import deque
from dataclasses import replace
from functools import cached_property
from time import perf_counter
from typing import Any, Protocol

import numpy as np
import torch

from mentee.core.devices import finish_work
from mentee.core.errors import MenteeError
from mentee.core.messages import Episode, Harvest, Weights
from mentee.core.spaces import Arrays
from mentee.learner.algorithm import Algorithm, Stats
from mentee.learner.best_policy import BestPolicy, Candidate
from mentee.learner.progress import Progress, Report, Update
from mentee.learner.warm_start import WarmStart, policy_held

_PRACTICE_WINDOW = 200


class Source(Protocol):
    def take(self, weights: Weights) -> Harvest:
        """The next batch. Whatever is collected from now on uses these weights."""

    def rotate_demonstrations(self) -> None:
        """Bring in others in place of those that have been drawn, if they are not all at hand."""


class Learner:
    def __init__(self, algorithm: Algorithm[Any], source: Source, progress: Progress) -> None:
        self.algorithm, self.progress = algorithm, progress
        self._source = source
        self._config = algorithm.context.config
        self.best = BestPolicy(self._config.env.count)
        self._stop = self._config.stop
        self._curves = {key: np.transpose(points) for key, points in self._config.schedule.curves().items()}
        self._measures: dict[str, float] = {"updates": algorithm.updates}
        self._events: list[Episode | Update] = []
        self._clock_origin: float | None = None
        self._account = Harvest()  # since the last report, which a lost actor may put off
        self._half_learnt = False
        # Such as an attention mask in the user's encoder.
        self._infinite_by_design = {
            buffer.data_ptr() for buffer in algorithm.buffers() if buffer.is_floating_point() and buffer.isinf().any()
        }
        self._practice: deque[bool] = deque(maxlen=_PRACTICE_WINDOW)

    def advance(self, seconds: float) -> Report:
        """Train for about this long, or until the run should stop or be evaluated."""
        progress, started, every = self.progress, perf_counter(), self._config.eval.every
        pause = (progress.steps // every + 1) * every if every else math.inf
        if self._clock_origin is None:
            self._clock_origin = started - progress.seconds
        while not progress.reason_to_stop(self._stop) and progress.steps < pause and perf_counter() - started < seconds:
            cloning = progress.cloned < self._config.expert.cloning
            self._account.absorb(self._clone() if cloning else self._train_on_one_batch())
            self._source.rotate_demonstrations()
            progress.seconds = perf_counter() - self._clock_origin
        account, self._account, events, self._events = self._account, Harvest(), self._events, []
        measures = dict(self._measures)
        self._practice.extend(account.practice)
        if self._practice:
            measures["practice_success"] = sum(self._practice) / len(self._practice)
        for key in self._config.env.metrics:
            measures[f"info/{key}"] = float(np.mean(progress.recent_info.get(key, math.nan)))
        copied, reason = progress.model_copy(deep=True), progress.reason_to_stop(self._stop)
        return Report(copied, reason, measures, account.lag, account.seconds, account.faults, events)

    def state(self) -> Arrays:
        if self._half_learnt:
            raise MenteeError("An update was cut short, and its state was not saved. The last checkpoint stands.")
        return self._finite_copy(self.algorithm)

    @cached_property
    def _warm_start(self) -> WarmStart:
        return WarmStart(self.algorithm)

    def _clone(self) -> Harvest:
        started = perf_counter()
        self._note(self._warm_start.update(self.progress.cloned))
        self.progress.cloned += 1
        return Harvest(seconds={"update": perf_counter() - started})

    def _train_on_one_batch(self) -> Harvest:
        algorithm, started = self.algorithm, perf_counter()
        self._follow_schedules()
        weights = Weights(algorithm.version, self._finite_copy(algorithm.policy))
        acting, copied = Candidate(weights.arrays, self.progress.steps), perf_counter()
        harvest = self._source.take(weights)
        taken = perf_counter()
        self._half_learnt = True
        self.progress.absorb(harvest, self._stop.window)
        for rollout in harvest.rollouts:
            algorithm.shape_rewards.observe(rollout)
        if algorithm.release:
            algorithm.release.observe(harvest.scores)
            self._measures["expert_pull"] = algorithm.pull
        with policy_held(algorithm, self.progress.steps):
            stats = algorithm.learn(harvest.rollouts, self.progress.steps)
        # Only now, so that the update saw its inputs as the actors did.
        for rollout in harvest.rollouts:
            algorithm.observe_states(rollout)
        algorithm.version += 1
        self._half_learnt = False
        self._note(stats)
        episodes = [episode._replace(steps=self.progress.steps) for episode in harvest.episodes]
        self.best.observe(acting, episodes)
        self._events += episodes
        if stats:
            self._events.append(Update(self.progress.steps, dict(self._measures)))
        harvest.absorb(Harvest(seconds={"update": perf_counter() - taken, "transfer": copied - started}))
        return replace(harvest, rollouts=[], episodes=[])

    def _follow_schedules(self) -> None:
        algorithm, rate = self.algorithm, self._config.algo.rate
        for (section, name), (steps, values) in self._curves.items():
            value = self._measures[f"schedule/{section}.{name}"] = float(np.interp(self.progress.steps, steps, values))
            if name == "rate":
                algorithm.scale_rates(value / rate)
            else:
                algorithm.adjust(section, name, value)
        if algorithm.settings.anneal:
            algorithm.scale_rates(1 - self.progress.budget_spent(self._stop))

    def _note(self, stats: Stats) -> None:
        finish_work(self.algorithm.device)
        self._measures |= {"updates": self.algorithm.updates} | {name: value.item() for name, value in stats.items()}

    def _finite_copy(self, module: torch.nn.Module) -> Arrays:
        """Nothing that is sent or saved gets past this."""
        state = module.state_dict()
        sums = {
            name: tensor.sum().double().to(self.algorithm.device)
            for name, tensor in state.items()
            if tensor.data_ptr() not in self._infinite_by_design
        }
        if not torch.stack(list(sums.values())).isfinite().all():
            name = next(name for name, total in sums.items() if not total.isfinite())
            raise MenteeError(
                f"Training diverged at step {self.progress.steps:,}: {name} became NaN or infinite, and was not saved. "
                "Lower algo.rate, or set algo.rewards=normalised."
            )
        return {name: tensor.to("cpu", copy=True).numpy() for name, tensor in state.items()}
