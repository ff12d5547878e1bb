"""The base class of algorithms that learn from a replay buffer, with demonstrations mixed into each batch."""

import math
from collections.abc import Callable

from torch import Tensor

from mentee.core.batches import Replay, SequenceBatch, join_sequences
from mentee.core.rollout import Rollout
from mentee.core.settings import AlgorithmSettings, Config, Count, Positive, Whole
from mentee.core.spaces import Spaces
from mentee.learner.algorithm import Algorithm, Context, Stats

# Several batches are sampled at once, since the cost is mostly in calls and uploads, whatever the size.
_BATCHES_PER_DRAW = 16


class OffPolicySettings(AlgorithmSettings):
    """The base of an off-policy algorithm's settings."""

    batch: Count = 256
    """The batch size: transitions, or sequences of steps, in each update."""
    updates_per_step: Positive = 1
    """The update-to-data ratio: gradient updates for each environment step, whatever the number of actors."""
    warm_up: Whole = 1000
    """Environment steps before learning starts, which the untrained policy takes."""


def are_off_policy(settings: AlgorithmSettings) -> bool:
    """Whether these are an off-policy algorithm's settings. This needs no class, which a stored run may lack."""
    return OffPolicySettings.model_fields.keys() <= settings.model_dump().keys()


class OffPolicy[SettingsT: OffPolicySettings](Algorithm[SettingsT]):
    """The base class of off-policy algorithms. A subclass writes `update`, and `learn` calls it as often as is due.

    Actors write to the replay buffer, which is `replay` here. The subclass's `Settings` must derive from
    `OffPolicySettings`.
    """

    off_policy = True
    evaluates_greedily = True

    @classmethod
    def objection(cls, config: Config, spaces: Spaces) -> str | None:
        """Refuse a replay buffer too small for two batches of rollouts, and all that `Algorithm.objection` refuses."""
        smallest = 2 * config.env.count * config.algo.steps
        if config.replay.capacity < smallest:
            return f"replay.capacity must hold two batches of env.count × algo.steps, which is {smallest:,}"
        return super().objection(config, spaces)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._prefetched: list[SequenceBatch] = []
        self._updates_left = 1  # before the replay buffer next changes

    @property
    def replay(self) -> Replay:
        """The replay buffer of the agent's own experience. It returns unnormalised states and raw rewards."""
        assert self.context.replay
        return self.context.replay

    def learn(self, rollouts: list[Rollout], steps: int) -> Stats:
        """Call `update` as often as `algo.updates_per_step` and `algo.warm_up` ask for the newest batch of steps.

        Override it for work that is needed once for each batch of experience, and call `super().learn`.

        Args:
            rollouts: The newest experience. It is already in the replay buffer, and so is not used here.
            steps: The environment steps that the run has taken, the newest batch included.

        Returns:
            The latest value of each metric, or an empty dictionary if no update was due.
        """
        # Counting from the steps before and after keeps a fractional ratio exact, whatever the batches' sizes.
        steps_before = steps - self.context.env_count * self.settings.steps
        due = self._updates_due(steps) - self._updates_due(steps_before)
        stats: Stats = {}
        for updates_left in range(due, 0, -1):
            self._updates_left = updates_left
            stats |= self.update()
            self.updates += 1
        return stats

    def update(self) -> Stats:
        """Sample a batch, take one gradient step, and return its metrics. A subclass must write this.

        `mixed_batch` gives a batch that includes demonstrations. `learn` counts `updates`, so do not count them here.
        """
        raise NotImplementedError

    @property
    def expert_rows(self) -> int:
        """How many of a batch's `algo.batch` rows should now come from the demonstrations: `expert.share` × `pull`."""
        if not self.context.expert or not self._demos_have_rewards:
            return 0
        return int(self.settings.batch * self.expert_settings.share * self.pull)

    def mixed_batch(self, length: int, draw: Callable[[int], list[SequenceBatch]]) -> SequenceBatch:
        """Sample `algo.batch` sequences: `expert_rows` from the demonstrations, and the rest from the agent's own.

        One large draw may serve several updates, so call this once in each `update`, always in the same way.

        Args:
            length: L, the most steps in a sequence. It is 1 for single transitions, and n for n-step returns.
            draw: A function that samples a given number of the agent's sequences of that length, in one or more parts.
                The simplest is `lambda count: [self.replay.windows(count, length)]`.

        Returns:
            A time-major batch, with unnormalised states of [L + 1, B, ...] and raw rewards of [L, B].
        """
        if not self._prefetched:
            batch_count = 1 if self.spaces.images else min(self._updates_left, _BATCHES_PER_DRAW)
            expert_rows = self.expert_rows
            parts = draw(batch_count * (self.settings.batch - expert_rows))
            if self.context.expert and expert_rows:
                parts.append(self.context.expert.windows(batch_count * expert_rows, length))
            self._prefetched = _deal(join_sequences(parts), batch_count)
        return self._prefetched.pop()

    @property
    def _demos_have_rewards(self) -> bool:
        return not self.expert_settings.release or not math.isnan(self.context.teacher)

    def _updates_due(self, steps: int) -> int:
        return int(max(0, steps - self.settings.warm_up) * self.settings.updates_per_step)


def _deal(sequences: SequenceBatch, count: int) -> list[SequenceBatch]:
    """Split a large draw into contiguous batches. Each takes every `count`th sequence, to keep each source's share."""

    def split(tensor: Tensor) -> tuple[Tensor, ...]:
        return tensor.unflatten(1, (-1, count)).movedim(2, 0).contiguous().unbind()

    names = sequences.states.keys()
    states = [
        dict(zip(names, stacks, strict=True)) for stacks in zip(*map(split, sequences.states.values()), strict=True)
    ]
    return [SequenceBatch(*fields) for fields in zip(states, *map(split, sequences[1:]), strict=True)]
