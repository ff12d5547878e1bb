"""`Rollout`, the one container for experience: from env runners, in the replay store, and from demonstrations."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np

from mentee.core.settings import AlgorithmSettings
from mentee.core.spaces import Arrays

_FIELDS_WITHOUT_TIME = {"final_observations", "slots", "elapsed", "versions"}


@dataclass(frozen=True)
class Rollout:
    """T consecutive steps of N environments, as time-major NumPy arrays. Each environment is one column.

    Each frame is stored once, not once for every frame stack that it is in. `observations` has `stack + T` rows: the
    stack that the first action saw, and then the frame after each step. When a step ends an episode, that frame is the
    next episode's first, and the episode's last frame is in `final_observations`. Anything else that the policy reads
    at each step, such as an action mask or its recurrent state, is one more named array among the observations.

    Attributes:
        observations: Named arrays of frames, each `[stack + T, N, ...]`.
        final_observations: The last frame of each episode that ended, `[endings, ...]`, ordered by column, then time.
        actions: `[T, N]` or `[T, N, width]`, on the policy's scale.
        log_probs: `[T, N]`, the actions' log-probabilities under the policy that acted.
        rewards: `[T, N]`, raw: neither clipped nor normalised.
        terminated: `[T, N]`, whether the step reached a terminal state.
        truncated: `[T, N]`, whether the episode was cut short after the step, as by a time limit.
        slots: `[N]`, the slot of each column: its environment's number within the run.
        elapsed: `[N]`, the steps that each column's episode had taken before this rollout.
        versions: `[N]`, the version of the weights that acted.
        values: `[T, N]`, the state values, if the policy's network has a value head.
        labels: The expert's own choices, shaped like `actions`, if it was made to play other actions.
        returns: `[T, N]`, for a demonstration: the discounted return to the end of each whole episode.
    """

    observations: Arrays
    final_observations: Arrays
    actions: np.ndarray
    log_probs: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    slots: np.ndarray
    elapsed: np.ndarray
    versions: np.ndarray
    values: np.ndarray | None = None
    labels: np.ndarray | None = None
    returns: np.ndarray | None = None

    @property
    def steps(self) -> int:
        """The number of environment steps, T × N."""
        return self.rewards.size

    @property
    def stack(self) -> int:
        """The number of frames in a frame stack."""
        return len(next(iter(self.observations.values()))) - len(self.rewards)

    @property
    def ended(self) -> np.ndarray:
        """Whether each step ended its episode, by termination or truncation, as `[T, N]`."""
        return self.terminated | self.truncated

    @classmethod
    def of_episode(
        cls, frames: Arrays, stack: int, actions: np.ndarray, rewards: np.ndarray, terminated: np.ndarray
    ) -> Self:
        """Build a one-column rollout from a whole episode of T steps and T + 1 frames.

        The episode counts as truncated unless its last step terminates.
        """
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
    def concatenate(cls, rollouts: Sequence[Self]) -> Self:
        """Concatenate rollouts of the same length along the environment axis."""
        if len(rollouts) == 1:
            return rollouts[0]
        joined = {}
        for field in fields(cls):
            axis = 0 if field.name in _FIELDS_WITHOUT_TIME else 1
            joined[field.name] = _concatenate([getattr(rollout, field.name) for rollout in rollouts], axis)
        return cls(**joined)

    def cut(self, stops: Sequence[int]) -> Iterator[Self]:
        """Split a one-column rollout in time, into pieces that end just before each of the steps in `stops`."""
        rows = self.frame_rows()[:, 0]
        frames = self.frames()
        elapsed = self.episode_steps()
        for start, stop in pairwise([0, *stops]):
            # The first step's older frames, each step's newest frame, and the frame after the last step.
            observation_rows = np.r_[rows[start, :-2], rows[start:stop, -2], rows[stop - 1, -1]]
            final_rows = rows[start:stop, -1][self.ended[start:stop, 0]]
            per_step = {name: array[start:stop] for name, array in vars(self).items() if np.ndim(array) > 1}
            yield replace(
                self,
                observations={name: table[observation_rows, None] for name, table in frames.items()},
                final_observations={name: table[final_rows] for name, table in frames.items()},
                elapsed=elapsed[start],
                **per_step,
            )

    def episode_steps(self) -> np.ndarray:
        """Return how many steps each step's episode had taken before it, as `[T, N]`."""
        time = np.arange(len(self.rewards))[:, None]
        next_episode_starts = np.where(self.ended, time + 1, -self.elapsed)
        return time - np.maximum.accumulate(np.vstack([-self.elapsed, next_episode_starts[:-1]]))

    def frames(self) -> Arrays:
        """Return all frames, final ones included, in one flat table for each name. `frame_rows` indexes them."""
        return {
            name: np.concatenate([array.reshape(-1, *array.shape[2:]), self.final_observations[name]])
            for name, array in self.observations.items()
        }

    def frame_rows(self) -> np.ndarray:
        """Return the rows of `frames()` that make up each transition, as `[T, N, stack + 1]`.

        Along the last axis, `[:-1]` is the step's frame stack, and `[1:]` is the next one. A stack that would reach
        back past its episode's start repeats the first frame.
        """
        length, width = self.rewards.shape
        stack = self.stack
        ended = self.ended
        time = np.arange(length)[:, None]
        first_frame = np.zeros((length, width), np.int64)
        first_frame[1:] = np.maximum.accumulate(np.where(ended, time + stack, 0)[:-1])
        times = np.maximum((time + np.arange(stack + 1))[:, None], first_frame[..., None])
        rows = times * width + np.arange(width)[:, None]
        # An episode's last step leads to its final observation. Those come last in the table, column by column.
        rows[..., -1].T[ended.T] = (stack + length) * width + np.arange(ended.sum())
        return rows


def _concatenate(parts: list[Any], axis: int) -> Any:
    if parts[0] is None:
        return None
    if isinstance(parts[0], dict):
        return {name: np.concatenate([part[name] for part in parts], axis) for name in parts[0]}
    return np.concatenate(parts, axis)


def learnt_returns(rewards: np.ndarray, ended: np.ndarray, algo: AlgorithmSettings) -> np.ndarray:
    """Return the discounted returns of the rewards as `algo.rewards` clips them, but without any normalisation."""
    return returns_to_go(np.sign(rewards) if algo.rewards == "sign" else rewards, ended, algo.gamma)


def returns_to_go(rewards: np.ndarray, ended: np.ndarray, gamma: float) -> np.ndarray:
    """Return the discounted sum of rewards from each step to its episode's end, without bootstrapping.

    Time is the first axis.
    """
    returns = rewards.astype(np.float64)
    discounts = gamma * ~ended
    # Each pass doubles the number of rewards that every sum holds.
    reach = 1
    while reach < len(returns) and discounts[:-reach].any():
        returns[:-reach] += discounts[:-reach] * returns[reach:]
        discounts[:-reach] *= discounts[reach:]
        reach *= 2
    return returns.astype(np.float32)
