"""The learner's own copy of a stream, from which it draws batches without waiting on the network."""

import math
from collections import deque

import numpy as np
import torch

from mentee.core.batches import FOLLOWS, ExpertBatch, GoodEpisodes, Inputs, SequenceBatch
from mentee.core.errors import MenteeError
from mentee.core.rollout import Rollout, learnt_returns
from mentee.core.settings import AlgorithmSettings
from mentee.core.spaces import Spaces
from mentee.core.system.devices import upload
from mentee.replay.buffer.episodes import NO_STEP, EpisodeIndex
from mentee.replay.buffer.frames import make_rings


class ReplayBuffer:
    """Holds the newest `capacity` steps in memory that is set aside at the start. It implements `Replay`."""

    def __init__(
        self,
        capacity: int,
        spaces: Spaces,
        algo: AlgorithmSettings,
        device: torch.device,
        rng: np.random.Generator,
        setting: str = "replay.capacity",
    ) -> None:
        self.capacity = capacity
        self.drawn = 0  # steps, over all batches so far
        self._spaces = spaces
        self._algo, self._device, self._rng, self._setting = algo, device, rng, setting
        # Beside one frame a step, each rollout brings its first stack and each ending its last frame. Should images
        # need more room than this, for episodes of a few steps, the oldest steps leave early.
        endings_per_step = 0.1 if spaces.images else 1
        self._ring_size = math.ceil(capacity * (1 + spaces.stack / algo.steps + endings_per_step)) + spaces.stack + 1
        # Its rows, its action and its label, four numbers, and two places in the index of episodes.
        bytes_per_step = 8 * (spaces.stack + 1) + 2 * spaces.actions.empty(1).nbytes + 16 + 16
        self._rings = make_rings(
            self._ring_size, spaces.empty_observations(), capacity * bytes_per_step, device, setting
        )
        self._rows = np.empty((capacity, spaces.stack + 1), np.int64)
        self._actions, self._labels = spaces.actions.empty(2, capacity)
        self._rewards, self._returns, self._terminated, self._log_probs = np.empty((4, capacity), np.float32)
        self._index = EpisodeIndex(capacity)
        self._oldest = self._steps_added = self._frames_added = 0
        self._chunks: deque[tuple[int, int]] = deque()  # for each: its first frame, and the step after its last

    @property
    def steps(self) -> int:
        return self._steps_added - self._oldest

    @property
    def step_numbers(self) -> range:
        return range(self._oldest, self._steps_added)

    def add(self, rollout: Rollout) -> None:
        (length, width), tables = rollout.rewards.shape, rollout.frames()
        frame_count = len(next(iter(tables.values())))
        if rollout.steps > self.capacity or frame_count > self._ring_size:
            raise MenteeError(f"{self._setting} is too small for a chunk of {rollout.steps:,} steps. Raise it.")
        steps = self._steps_added + np.arange(rollout.steps).reshape(width, length).T
        entries = steps % self.capacity
        rewards = np.sign(rollout.rewards) if self._algo.rewards == "sign" else rollout.rewards
        self._rows[entries] = (self._frames_added + rollout.frame_rows()) % self._ring_size
        self._actions[entries] = rollout.actions
        self._labels[entries] = rollout.actions if rollout.labels is None else rollout.labels
        self._log_probs[entries] = rollout.log_probs
        self._rewards[entries] = rewards
        known = rollout.returns
        self._returns[entries] = learnt_returns(rollout.rewards, rollout.ended, self._algo) if known is None else known
        self._terminated[entries] = rollout.terminated
        if tables.keys() != self._rings.keys():  # demonstrations have no memory, and may have no masks
            tables = self._spaces.empty_observations(frame_count) | tables
        for name, frames in tables.items():
            self._rings[name].write((self._frames_added + np.arange(frame_count)) % self._ring_size, frames)
        self._steps_added += rollout.steps
        self._chunks.append((self._frames_added, self._steps_added))
        self._frames_added += frame_count
        while self._chunks[0][0] < self._frames_added - self._ring_size:
            self._oldest = max(self._oldest, self._chunks.popleft()[1])
        self._oldest = max(self._oldest, self._steps_added - self.capacity)
        self._index.add(rollout, rewards, steps, self._oldest)

    def examples(self, count: int, length: int = 1) -> ExpertBatch:
        if self._spaces.memory:
            steps, follows = self._sequences(max(1, count // length), min(count, length))
            order = {FOLLOWS: upload(follows, self._device)}
        else:
            steps, order = self._rng.integers(self._oldest, self._steps_added, count), {}
        examples = self.examples_at(steps)
        return examples._replace(states=examples.states | order)

    def examples_at(self, steps: np.ndarray) -> ExpertBatch:
        self.drawn += steps.size
        entries = steps.ravel() % self.capacity
        actions, returns = upload(self._labels[entries], self._device), upload(self._returns[entries], self._device)
        return ExpertBatch(self._states(self._rows[entries, :-1]), actions, returns)

    def windows(self, count: int, length: int, recency: float = 0) -> SequenceBatch:
        quantiles = self._rng.random(count)
        # With recency, this inverts the distribution function of an exponential that is cut off at the oldest step.
        ages = -np.log1p(quantiles * np.expm1(-recency * self.steps)) / recency if recency else quantiles * self.steps
        first_steps = self._steps_added - 1 - np.minimum(ages.astype(np.int64), self.steps - 1)
        return self.windows_at(first_steps, length)

    def windows_at(self, first_steps: np.ndarray, length: int) -> SequenceBatch:
        return self._paths(self._index.successors(first_steps, length))

    def good_episodes(self, steps: int, teacher: float, quantile: float) -> GoodEpisodes:
        return self._index.good_episodes(steps, teacher, quantile)

    def episodes(self, count: int, length: int, greed: float = 0, recency: float = 0) -> SequenceBatch:
        if not self._index.episodes:
            return self.windows(count, length)
        return self._paths(self._index.draw(self._rng, count, length, greed, recency))

    def latest_episodes(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        return self._index.returns[-count:], np.array([len(steps) for steps in self._index.episodes[-count:]])

    def _sequences(self, count: int, length: int) -> tuple[np.ndarray, np.ndarray]:
        """[length, count] steps in the order of their arrival, which run on into the next game, and FOLLOWS."""
        steps = self._oldest + (self._rng.integers(self.steps, size=count) + np.arange(length)[:, None]) % self.steps
        follows = np.zeros(steps.shape, bool)
        follows[1:] = self._index.successors(steps[:-1].ravel(), 2)[1].reshape(-1, count) == steps[1:]
        return steps, follows

    def _paths(self, steps: np.ndarray) -> SequenceBatch:
        valid = steps != NO_STEP
        self.drawn += int(np.count_nonzero(valid))
        # Steps grow along a path, so this repeats each path's last step after its end.
        entries = np.maximum.accumulate(steps) % self.capacity
        rows = self._rows[entries]
        states = self._states(np.concatenate([rows[:1, :, :-1], rows[:, :, 1:]]))
        outcomes = self._rewards[entries] * valid, valid.astype(np.float32), self._terminated[entries[-1:]]
        columns = self._actions[entries], *outcomes, self._log_probs[entries]
        return SequenceBatch(states, *(upload(array, self._device) for array in columns))

    def _states(self, rows: np.ndarray) -> Inputs:
        return {name: ring.gather(rows) for name, ring in self._rings.items()}
