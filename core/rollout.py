"""The one type in which experience travels: from actors, into replay chunks, and out of demonstrations."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np

from mentee.core.settings import AlgorithmSettings
from mentee.core.spaces import Arrays


@dataclass(frozen=True)
class Rollout:
    """T steps of N environments, time-major. Rewards are raw, and actions are on the policy's scale.

    Frames are stored once each. `observations` has `stack + T` rows: the stack that the first action saw, and then
    what came after each step. After an ending that is the next episode's first frame, and the frame that the episode
    ended on is in `final_observations`. Whatever the policy reads at each step, such as an action mask or its own
    memory, is one more named array there.
    """

    observations: Arrays  # [stack + T, N, ...]
    final_observations: Arrays  # [endings, ...], column by column
    actions: np.ndarray  # [T, N] or [T, N, width]
    log_probs: np.ndarray  # [T, N], under the policy that acted
    rewards: np.ndarray  # [T, N]
    terminated: np.ndarray  # [T, N]
    truncated: np.ndarray  # [T, N]
    slots: np.ndarray  # [N], the environment slot of each column
    elapsed: np.ndarray  # [N], steps that each episode had taken before this rollout
    versions: np.ndarray  # [N], of the weights that acted
    values: np.ndarray | None = None  # [T, N], where the policy's network gives them for free
    labels: np.ndarray | None = None  # as `actions`: the expert's own choices, if it was made to play others
    returns: np.ndarray | None = None  # [T, N], of a demonstration: discounted, to the end of each whole episode

    @property
    def steps(self) -> int:
        return self.rewards.size

    @property
    def stack(self) -> int:
        return len(next(iter(self.observations.values()))) - len(self.rewards)

    @property
    def ended(self) -> np.ndarray:
        return self.terminated | self.truncated

    @classmethod
    def of_episode(
        cls, frames: Arrays, stack: int, actions: np.ndarray, rewards: np.ndarray, terminated: np.ndarray
    ) -> Self:
        """One whole game of T steps, from its T + 1 frames. It counts as cut short unless its last step terminates."""
        truncated = np.zeros(len(rewards), bool)
        truncated[-1] = not terminated[-1]
        padded = np.maximum(np.arange(1 - stack, len(rewards) + 1), 0)
        return cls(
            observations={name: array[padded, None] for name, array in frames.items()},
            final_observations={name: array[1:][terminated | truncated] for name, array in frames.items()},
            actions=actions[:, None],
            log_probs=np.zeros((len(rewards), 1), np.float32),
            rewards=rewards.astype(np.float32)[:, None],
            terminated=terminated[:, None],
            truncated=truncated[:, None],
            slots=np.zeros(1, np.int64),
            elapsed=np.zeros(1, np.int64),
            versions=np.zeros(1, np.int64),
        )

    @classmethod
    def side_by_side(cls, rollouts: Sequence[Self]) -> Self:
        def join(parts: list[Any], axis: int) -> Any:
            if isinstance(parts[0], dict):
                return {name: join([part[name] for part in parts], axis) for name in parts[0]}
            return None if parts[0] is None else np.concatenate(parts, axis)

        if len(rollouts) == 1:
            return rollouts[0]
        timeless = {"final_observations", "slots", "elapsed", "versions"}
        names = [field.name for field in fields(cls)]
        return cls(*(join([getattr(part, name) for part in rollouts], int(name not in timeless)) for name in names))

    def cut(self, stops: Sequence[int]) -> Iterator[Self]:
        """A rollout of one column, in pieces that end before each of these steps."""
        rows, frames, elapsed = self.frame_rows()[:, 0], self.frames(), self.episode_steps()
        for start, stop in pairwise([0, *stops]):
            shown = np.r_[rows[start, :-2], rows[start:stop, -2], rows[stop - 1, -1]]
            finals = rows[start:stop, -1][self.ended[start:stop, 0]]
            timed = {name: array[start:stop] for name, array in vars(self).items() if np.ndim(array) > 1}
            yield replace(
                self,
                observations={name: table[shown, None] for name, table in frames.items()},
                final_observations={name: table[finals] for name, table in frames.items()},
                elapsed=elapsed[start],
                **timed,
            )

    def episode_steps(self) -> np.ndarray:
        """[T, N]: how many steps each step's episode had taken before it."""
        time = np.arange(len(self.rewards))[:, None]
        begins = np.where(self.ended, time + 1, -self.elapsed)
        return time - np.maximum.accumulate(np.vstack([-self.elapsed, begins[:-1]]))

    def frames(self) -> Arrays:
        """Every frame in one table, for `frame_rows` to index."""
        return {
            name: np.concatenate([array.reshape(-1, *array.shape[2:]), self.final_observations[name]])
            for name, array in self.observations.items()
        }

    def frame_rows(self) -> np.ndarray:
        """[T, N, stack + 1] rows of `frames`: all but the last are a step's state, and all but the first its successor.

        A stack that would reach back past its episode's start repeats the first frame.
        """
        (length, width), stack, ended = self.rewards.shape, self.stack, self.ended
        time = np.arange(length)[:, None]
        first_frame = np.zeros((length, width), np.int64)
        first_frame[1:] = np.maximum.accumulate(np.where(ended, time + stack, 0)[:-1])
        times = np.maximum((time + np.arange(stack + 1))[:, None], first_frame[..., None])
        rows = times * width + np.arange(width)[:, None]
        rows[..., -1].T[ended.T] = (stack + length) * width + np.arange(ended.sum())
        return rows


def learnt_returns(rewards: np.ndarray, ended: np.ndarray, algo: AlgorithmSettings) -> np.ndarray:
    """Of the rewards that are learnt from, but for any scale."""
    return returns_to_go(np.sign(rewards) if algo.rewards == "sign" else rewards, ended, algo.gamma)


def returns_to_go(rewards: np.ndarray, ended: np.ndarray, gamma: float) -> np.ndarray:
    """Discounted sums along the first axis, to each episode's end and without bootstrap."""
    returns = rewards.astype(np.float64)
    discounts = gamma * ~ended
    # Each pass doubles the number of rewards that every sum holds.
    reach = 1
    while reach < len(returns) and discounts[:-reach].any():
        returns[:-reach] += discounts[:-reach] * returns[reach:]
        discounts[:-reach] *= discounts[reach:]
        reach *= 2
    return returns.astype(np.float32)
