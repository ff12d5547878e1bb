"""What algorithms that learn from the replay share: their pace, and expert rows in every batch."""

import math
from collections.abc import Callable
from typing import TypeVar

from mentee.core.batches import Replay, SequenceBatch, join_sequences, map_tensors
from mentee.core.rollout import Rollout
from mentee.core.settings import AlgorithmSettings, Config, Count, Positive, Whole
from mentee.core.spaces import Spaces
from mentee.learner.algorithm import Algorithm, Context, Stats

# A draw costs mostly calls and uploads, whatever its size.
_BATCHES_PER_DRAW = 16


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

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._drawn: list[SequenceBatch] = []
        self._updates_left = 1  # before the replay next changes

    @property
    def replay(self) -> Replay:
        assert self.context.replay
        return self.context.replay

    def learn(self, rollouts: list[Rollout], steps: int) -> Stats:
        # Counting from the steps before and after keeps a fractional ratio exact, whatever the batches' sizes.
        before = steps - self.context.env_count * self.settings.steps
        stats: Stats = {}
        for updates_left in range(self._updates_due(steps) - self._updates_due(before), 0, -1):
            self._updates_left = updates_left
            stats |= self.update()
            self.updates += 1
        return stats

    def update(self) -> Stats:
        raise NotImplementedError

    @property
    def expert_rows(self) -> int:
        """How many of a batch's `algo.batch` rows should now come from the demonstrations."""
        if not self.context.expert or not self._demos_have_rewards:
            return 0
        return int(self.settings.batch * self.expert_settings.share * self.pull)

    def mixed_batch(self, length: int, draw: Callable[[int], list[SequenceBatch]]) -> SequenceBatch:
        """`draw` gives so many paths of the agent's own; the expert's share fills the rest."""
        if not self._drawn:
            expert, count = self.context.expert, self.settings.batch
            batches = 1 if self.spaces.images else min(self._updates_left, _BATCHES_PER_DRAW)
            from_expert = self.expert_rows
            parts = draw(batches * (count - from_expert))
            if expert and from_expert:
                parts.append(expert.windows(batches * from_expert, length))
            paths = join_sequences(parts)
            self._drawn = [_dealt(paths, hand, batches) for hand in range(batches)]
        return self._drawn.pop()

    @property
    def _demos_have_rewards(self) -> bool:
        return not self.expert_settings.release or not math.isnan(self.context.teacher)

    def _updates_due(self, steps: int) -> int:
        return int(max(0, steps - self.settings.warm_up) * self.settings.updates_per_step)


def _dealt(paths: SequenceBatch, hand: int, hands: int) -> SequenceBatch:
    """Dealt like cards, each batch has its share of each source."""
    return map_tensors(lambda tensor: tensor[:, hand::hands], paths)
