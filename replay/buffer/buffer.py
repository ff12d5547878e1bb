"""The replay buffer: the learner's local copy of a stream, which it samples without waiting on the network."""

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
    """A preallocated ring buffer of the newest `capacity` steps. It implements `Replay`, which documents the sampling.

    Each frame is stored once, and frame stacks are put together when a batch is sampled. `setting` is the name of the
    setting that gave the capacity, for error messages.
    """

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
        self.drawn = 0  # the steps sampled so far, over all batches
        self._spaces = spaces
        self._algo = algo
        self._device = device
        self._rng = rng
        self._setting = setting
        # Besides one frame for each step, each rollout brings its first stack, and each episode its final frame. If
        # images need more room than this, as in episodes of a few steps, the oldest steps are evicted early.
        endings_per_step = 0.1 if spaces.images else 1
        self._ring_size = math.ceil(capacity * (1 + spaces.stack / algo.steps + endings_per_step)) + spaces.stack + 1
        # A step has its frame rows, an action and a label, four float32s, and two int64s in the episode index.
        bytes_per_step = 8 * (spaces.stack + 1) + 2 * spaces.actions.empty(1).nbytes + 16 + 16
        self._rings = make_rings(
            self._ring_size, spaces.empty_observations(), capacity * bytes_per_step, device, setting
        )
        self._rows = np.empty((capacity, spaces.stack + 1), np.int64)
        self._actions, self._labels = spaces.actions.empty(2, capacity)
        self._rewards, self._returns, self._terminated, self._log_probs = np.empty((4, capacity), np.float32)
        self._index = EpisodeIndex(capacity)
        self._oldest = 0  # the number of the oldest step that has not been evicted
        self._steps_added = 0
        self._frames_added = 0
        self._chunks: deque[tuple[int, int]] = deque()  # for each: its first frame, and the step after its last

    @property
    def steps(self) -> int:
        return self._steps_added - self._oldest

    @property
    def step_numbers(self) -> range:
        return range(self._oldest, self._steps_added)

    def add(self, rollout: Rollout) -> None:
        """Store a rollout, and evict the oldest steps if there is no room."""
        length, width = rollout.rewards.shape
        tables = rollout.frames()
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
        if rollout.returns is None:
            self._returns[entries] = learnt_returns(rollout.rewards, rollout.ended, self._algo)
        else:
            self._returns[entries] = rollout.returns
        self._terminated[entries] = rollout.terminated
        if tables.keys() != self._rings.keys():  # demonstrations have no memory, and may have no masks
            tables = self._spaces.empty_observations(frame_count) | tables
        for name, frames in tables.items():
            self._rings[name].write((self._frames_added + np.arange(frame_count)) % self._ring_size, frames)
        self._steps_added += rollout.steps
        self._chunks.append((self._frames_added, self._steps_added))
        self._frames_added += frame_count
        # Evict the chunks whose frames have been overwritten, and then any steps beyond the capacity.
        while self._chunks[0][0] < self._frames_added - self._ring_size:
            self._oldest = max(self._oldest, self._chunks.popleft()[1])
        self._oldest = max(self._oldest, self._steps_added - self.capacity)
        self._index.add(rollout, rewards, steps, self._oldest)

    def examples(self, count: int, length: int = 1) -> ExpertBatch:
        if not self._spaces.memory:
            return self.examples_at(self._rng.integers(self._oldest, self._steps_added, count))
        steps, follows = self._draw_consecutive(max(1, count // length), min(count, length))
        examples = self.examples_at(steps)
        return examples._replace(states=examples.states | {FOLLOWS: upload(follows, self._device)})

    def examples_at(self, steps: np.ndarray) -> ExpertBatch:
        self.drawn += steps.size
        entries = steps.ravel() % self.capacity
        actions = upload(self._labels[entries], self._device)
        returns = upload(self._returns[entries], self._device)
        return ExpertBatch(self._states(self._rows[entries, :-1]), actions, returns)

    def windows(self, count: int, length: int, recency: float = 0) -> SequenceBatch:
        quantiles = self._rng.random(count)
        ages = quantiles * self.steps
        if recency:
            # The inverse CDF of an exponential distribution that is truncated at the oldest step.
            ages = -np.log1p(quantiles * np.expm1(-recency * self.steps)) / recency
        first_steps = self._steps_added - 1 - np.minimum(ages.astype(np.int64), self.steps - 1)
        return self.windows_at(first_steps, length)

    def windows_at(self, first_steps: np.ndarray, length: int) -> SequenceBatch:
        return self._sequence_batch(self._index.successors(first_steps, length))

    def good_episodes(self, steps: int, teacher: float, quantile: float) -> GoodEpisodes:
        return self._index.good_episodes(steps, teacher, quantile)

    def episodes(self, count: int, length: int, greed: float = 0, recency: float = 0) -> SequenceBatch:
        if not self._index.episodes:
            return self.windows(count, length)
        return self._sequence_batch(self._index.draw(self._rng, count, length, greed, recency))

    def latest_episodes(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        lengths = np.array([len(steps) for steps in self._index.episodes[-count:]])
        return self._index.returns[-count:], lengths

    def _draw_consecutive(self, count: int, length: int) -> tuple[np.ndarray, np.ndarray]:
        """Draw `count` sequences of step numbers, and return them with their `FOLLOWS` input, both [length, count].

        The steps are in the order of their arrival, so a sequence may run on into the next episode.
        """
        steps = self._oldest + (self._rng.integers(self.steps, size=count) + np.arange(length)[:, None]) % self.steps
        follows = np.zeros(steps.shape, bool)
        follows[1:] = self._index.successors(steps[:-1].ravel(), 2)[1].reshape(-1, count) == steps[1:]
        return steps, follows

    def _sequence_batch(self, steps: np.ndarray) -> SequenceBatch:
        """Gather the batch for these step numbers, [L, B], which are NO_STEP past a sequence's end."""
        valid = steps != NO_STEP
        self.drawn += int(np.count_nonzero(valid))
        # Step numbers rise along a sequence, so this pads each sequence with its last step.
        entries = np.maximum.accumulate(steps) % self.capacity
        rows = self._rows[entries]
        states = self._states(np.concatenate([rows[:1, :, :-1], rows[:, :, 1:]]))
        return SequenceBatch(
            states=states,
            actions=upload(self._actions[entries], self._device),
            rewards=upload(self._rewards[entries] * valid, self._device),
            valid=upload(valid.astype(np.float32), self._device),
            terminated=upload(self._terminated[entries[-1:]], self._device),
            log_probs=upload(self._log_probs[entries], self._device),
        )

    def _states(self, rows: np.ndarray) -> Inputs:
        return {name: ring.gather(rows) for name, ring in self._rings.items()}
