"""What algorithms that learn from the replay share: their pace, and expert rows in every batch."""

from collections.abc import Callable
from typing import TypeVar

from mentee.core.batches import Paths, Replay, join_paths
from mentee.core.rollout import Rollout
from mentee.core.settings import AlgorithmSettings, Config, Count, Positive, Whole
from mentee.core.spaces import Spaces
from mentee.learner.algorithm import Algorithm, Stats


class OffPolicySettings(AlgorithmSettings):
    batch: Count = 256
    """Transitions or paths in an update."""
    updates_per_step: Positive = 1
    """Updates for each environment step, at any actor count."""
    warm_up: Whole = 1000
    """Steps before the first update, taken by the untrained policy."""


SettingsT = TypeVar("SettingsT", bound=OffPolicySettings)


class OffPolicy(Algorithm[SettingsT]):
    off_policy = True
    evaluates_greedily = True

    @classmethod
    def objection(cls, config: Config, spaces: Spaces) -> str | None:
        if config.replay.capacity < (smallest := 2 * config.env.count * config.algo.steps):
            return f"replay.capacity must hold two batches of env.count × algo.steps, which is {smallest:,}"
        return super().objection(config, spaces)

    @property
    def replay(self) -> Replay:
        assert self.context.replay
        return self.context.replay

    def learn(self, rollouts: list[Rollout], steps: int) -> Stats:
        # Counting from the steps before and after keeps a fractional ratio exact, whatever the batches' sizes.
        before = steps - self.context.config.env.count * self.settings.steps
        stats: Stats = {}
        for _ in range(self._updates_due(steps) - self._updates_due(before)):
            stats |= self.update()
            self.updates += 1
        return stats

    def update(self) -> Stats:
        raise NotImplementedError

    def mixed_batch(self, length: int, draw: Callable[[int], list[Paths]]) -> Paths:
        """`draw` gives so many paths of the agent's own; the expert's share fills the rest."""
        expert, count = self.context.expert, self.settings.batch
        if not expert or not (from_expert := int(count * self.context.config.expert.share)):
            return join_paths(draw(count))
        return join_paths([*draw(count - from_expert), expert.windows(from_expert, length)])

    def _updates_due(self, steps: int) -> int:
        return int(max(0, steps - self.settings.warm_up) * self.settings.updates_per_step)
