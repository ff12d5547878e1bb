"""Made-up experience, together with a naive record of it in which every step has its whole stacks."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import count

import numpy as np

from mentee.core.actions import DiscreteActions
from mentee.core.rollout import Rollout
from mentee.core.settings import AlgorithmSettings
from mentee.core.spaces import VECTOR, Image, Numbers, Spaces
from mentee.core.system.devices import CPU
from mentee.replay.buffer.buffer import ReplayBuffer


@dataclass
class Step:
    state: list[int]
    successor: list[int]
    reward: float
    terminated: bool
    ended: bool
    episode: list[int]  # the numbers of its episode's steps, so far


class Diary:
    """Each frame shows a number of its own, and each action is its step's number in order of arrival."""

    def __init__(self, stack=1, ending_chance=0.2, images=False, seed=0):
        self.steps: list[Step] = []
        self.finished: list[list[int]] = []
        parts = {"images": (Image(shape=(2, 2, 1)),)} if images else {"vector_parts": (Numbers(shape=(1,)),)}
        self.spaces = Spaces(actions=DiscreteActions(count=2), stack=stack, **parts)
        self._name = "image" if images else VECTOR
        self._ending_chance, self._rng, self._frames = ending_chance, np.random.default_rng(seed), count(1)
        self._playing = defaultdict(self._new_episode)

    def cache(self, capacity, steps=8, **settings):
        algo = AlgorithmSettings(name="any", steps=steps, **settings)
        return ReplayBuffer(capacity, self.spaces, algo, CPU, np.random.default_rng(1))

    def play(self, length, slots=(0,), version=0):
        first, elapsed = len(self.steps), [len(self._playing[slot][1]) for slot in slots]
        shown, final = [], []
        for slot in slots:
            shown.append(list(self._playing[slot][0]))
            for _ in range(length):
                step = self._step(slot)
                final += step.successor[-1:] * step.ended
                shown[-1].append(self._playing[slot][0][-1])

        def table(values, dtype):
            return np.array(list(values), dtype).reshape(len(slots), length).T.copy()

        new = self.steps[first:]
        return Rollout(
            observations=self._draw(np.array(shown).T),
            final_observations=self._draw(np.array(final)),
            actions=table(range(first, len(self.steps)), np.int64),
            log_probs=np.zeros((length, len(slots)), np.float32),
            rewards=table((step.reward for step in new), np.float32),
            terminated=table((step.terminated for step in new), bool),
            truncated=table((step.ended and not step.terminated for step in new), bool),
            slots=np.array(slots),
            elapsed=np.array(elapsed),
            versions=np.full(len(slots), version),
        )

    def game(self, length):
        """A demonstration with rewards of 1. Its actions number its steps too, but the naive record is left out."""
        frames = self._draw(np.array([next(self._frames) for _ in range(length + 1)]))
        actions = len(self.steps) + np.arange(length)
        self.steps += [None] * length
        return Rollout.of_episode(frames, self.spaces.stack, actions, np.ones(length), np.arange(length) == length - 1)

    def restart(self, slot):
        self._playing[slot] = self._new_episode()

    def read(self, frames):
        """The numbers that frames show, as nested lists."""
        array = np.ascontiguousarray(frames[self._name])
        numbers = array.reshape(*array.shape[:-3], 4).view(np.int32) if self.spaces.images else array
        return numbers[..., 0].astype(int).tolist()

    def _draw(self, numbers):
        if self.spaces.images:
            return {self._name: numbers.astype(np.int32, order="C").view(np.uint8).reshape(*numbers.shape, 2, 2, 1)}
        return {self._name: numbers.astype(np.float32)[..., None]}

    def _new_episode(self):
        return [next(self._frames)] * self.spaces.stack, []

    def _step(self, slot):
        state, episode = self._playing[slot]
        ended = bool(self._rng.random() < self._ending_chance)
        terminated = ended and bool(self._rng.integers(2))
        step = Step(
            state, [*state[1:], next(self._frames)], float(self._rng.integers(-2, 3)), terminated, ended, episode
        )
        episode.append(len(self.steps))
        self.steps.append(step)
        self.finished += [episode] * ended
        self._playing[slot] = self._new_episode() if ended else (step.successor, episode)
        return step
