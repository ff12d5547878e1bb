"""The training loop: send weights, take a batch, update."""

from collections import deque
from dataclasses import replace
from functools import cached_property
from time import perf_counter
from typing import Any, Protocol

import torch

from mentee.core.devices import finish_work
from mentee.core.errors import MenteeError
from mentee.core.messages import Harvest, Weights
from mentee.core.spaces import Arrays
from mentee.learner.algorithm import Algorithm, Stats
from mentee.learner.progress import Progress, Report
from mentee.learner.warm_start import WarmStart

_PRACTICE_WINDOW = 200


class Source(Protocol):
    def take(self, weights: Weights) -> Harvest:
        """The next batch. Whatever is collected from now on uses these weights."""


class Learner:
    def __init__(self, algorithm: Algorithm[Any], source: Source, progress: Progress) -> None:
        self.algorithm, self.progress = algorithm, progress
        self._source = source
        self._stop = algorithm.context.config.stop
        self._stats: Stats = {}
        self._clock_origin: float | None = None
        self._account = Harvest()  # since the last report, which a lost actor may put off
        self._half_learnt = False
        self._practice: deque[bool] = deque(maxlen=_PRACTICE_WINDOW)

    def advance(self, seconds: float) -> Report:
        """Train for about this long, or until the run should stop."""
        progress, started = self.progress, perf_counter()
        if self._clock_origin is None:
            self._clock_origin = started - progress.seconds
        while not progress.reason_to_stop(self._stop) and perf_counter() - started < seconds:
            cloning = progress.cloned < self.algorithm.context.config.expert.cloning
            self._account.absorb(self._clone() if cloning else self._train_on_one_batch())
            progress.seconds = perf_counter() - self._clock_origin
        account, self._account = self._account, Harvest()
        measures = {"updates": self.algorithm.updates} | {name: value.item() for name, value in self._stats.items()}
        self._practice.extend(account.practice)
        if self._practice:
            measures["practice_success"] = sum(self._practice) / len(self._practice)
        reason = progress.reason_to_stop(self._stop)
        return Report(progress.model_copy(deep=True), reason, measures, account.lag, account.seconds, account.faults)

    def state(self) -> Arrays:
        if self._half_learnt:
            raise MenteeError("An update was cut short, and its state was not saved. The last checkpoint stands.")
        return self._finite_copy(self.algorithm)

    @cached_property
    def _warm_start(self) -> WarmStart:
        return WarmStart(self.algorithm)

    def _clone(self) -> Harvest:
        started = perf_counter()
        self._stats |= self._warm_start.update(self.progress.cloned)
        self.progress.cloned += 1
        finish_work(self.algorithm.device)
        return Harvest(seconds={"update": perf_counter() - started})

    def _train_on_one_batch(self) -> Harvest:
        algorithm, started = self.algorithm, perf_counter()
        weights = Weights(algorithm.version, self._finite_copy(algorithm.policy))
        copied = perf_counter()
        harvest = self._source.take(weights)
        taken = perf_counter()
        self._half_learnt = True
        if algorithm.settings.anneal:
            algorithm.scale_rates(1 - self.progress.budget_spent(self._stop))
        self.progress.absorb(harvest, self._stop.window)
        for rollout in harvest.rollouts:
            algorithm.shape_rewards.observe(rollout)
        self._stats |= algorithm.learn(harvest.rollouts, self.progress.steps)
        # Only now, so that the update saw its inputs as the actors did.
        for rollout in harvest.rollouts:
            algorithm.observe_states(rollout)
        algorithm.version += 1
        self._half_learnt = False
        finish_work(algorithm.device)
        harvest.absorb(Harvest(seconds={"update": perf_counter() - taken, "transfer": copied - started}))
        return replace(harvest, rollouts=[])

    def _finite_copy(self, module: torch.nn.Module) -> Arrays:
        """Nothing that is sent or saved gets past this."""
        state = module.state_dict()
        if (
            not torch.stack([tensor.sum().float().to(self.algorithm.device) for tensor in state.values()])
            .isfinite()
            .all()
        ):
            name = next(name for name, tensor in state.items() if not tensor.sum().float().isfinite())
            raise MenteeError(
                f"Training diverged at step {self.progress.steps:,}: {name} became NaN or infinite, and was not saved. "
                "Lower algo.rate, or set algo.rewards=normalised."
            )
        return {name: tensor.to("cpu", copy=True).numpy() for name, tensor in state.items()}
