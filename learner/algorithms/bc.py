"""Behavioural cloning: the expert term alone. Actors play only so that the run has a score."""

import torch

from mentee.core.batches import ExpertBatch
from mentee.core.rollout import Rollout
from mentee.core.settings import AlgorithmSettings, Config, Count
from mentee.core.spaces import Spaces
from mentee.learner.algorithm import Algorithm, Context, Stats
from mentee.learner.optimisers import Adam, minimise


class BCSettings(AlgorithmSettings):
    """The settings of behavioural cloning."""

    updates: Count = 8
    """Gradient updates for each batch that the actors collect. Each is on `expert.batch` demonstration steps."""


class BC(Algorithm[BCSettings]):
    """Behavioural cloning: supervised learning of the expert's actions, without rewards."""

    Settings = BCSettings
    defaults = {None: {"algo.rate": 1e-3}, "pixels": {"algo.rate": 5e-4, "algo.updates": 2}}
    with_demos = {None: {"expert.hold": 0}, "discrete": {"expert.smoothing": 0}}
    has_values = False
    remembers = True
    releases = False

    @classmethod
    def objection(cls, config: Config, spaces: Spaces) -> str | None:
        if not config.expert.demos or not all(config.values_of("expert", "weight")):
            return "it learns from demonstrations alone; give expert.demos, and an expert.weight above 0"
        return super().objection(config, spaces)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.optimiser = Adam(self.weights, self.settings.rate)
        self._graphed_update = self.graphed(self.update)

    def learn(self, rollouts: list[Rollout], steps: int) -> Stats:
        for _ in range(self.settings.updates):
            stats = self._graphed_update(self.draw_examples())
            self.updates += 1
        return stats

    def update(self, examples: ExpertBatch) -> Stats:
        stats: Stats = {}
        minimise(self.with_expert_term(torch.zeros((), device=self.device), examples, stats), self.optimiser)
        return stats
