"""Slots: a `VectorEnv` of separate emulators, in which each episode has its own seed.

A run has `env.count` slots. An episode is fixed by the run's seed, its slot and its number, whichever actor plays it.
"""

import contextlib
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from mentee.actors.curriculum.curriculum import Curriculum, CurriculumEpisode
from mentee.actors.envs.base import Emulator, Step
from mentee.actors.envs.factory import make_emulator
from mentee.actors.envs.watchdog import Watchdog
from mentee.actors.vector.base import VectorEnv, VectorStep
from mentee.actors.vector.failures import Failures
from mentee.core.messages import Episode, SampleResult
from mentee.core.seeds import Purpose, derive_seed
from mentee.core.settings import EnvSettings
from mentee.core.spaces import Arrays, Spaces


class SlotVectorEnv(VectorEnv):
    """One actor's slots, stepped one after another."""

    def __init__(
        self,
        settings: EnvSettings,
        spaces: Spaces,
        run_seed: int,
        watchdog: Watchdog | None = None,
        curriculum: Curriculum | None = None,
    ) -> None:
        self._make_slot = partial(Slot, settings, run_seed, watchdog=watchdog, curriculum=curriculum)
        self._spaces = spaces.model_copy(update={"memory": 0})
        self._curriculum = curriculum
        self._by_index: dict[int, Slot] = {}
        self._stats = SampleResult()
        self.assign({})

    @property
    def elapsed(self) -> np.ndarray:
        return np.array([slot.elapsed for slot in self._ordered])

    def assign(self, first_episodes: dict[int, int]) -> None:
        for index in self._by_index.keys() - first_episodes.keys():
            self._by_index.pop(index).close()
        for index in sorted(first_episodes.keys() - self._by_index.keys()):
            self._by_index[index] = self._make_slot(index, first_episodes[index])
        self.slots = sorted(self._by_index)
        self._ordered = [self._by_index[index] for index in self.slots]
        self.observations = self._spaces.stack_observations([slot.observation for slot in self._ordered])

    def step(self, actions: Sequence[Any], rows: slice) -> VectorStep:
        slots = self._ordered[rows]
        stats = self._stats
        steps = [slot.step(action, stats) for slot, action in zip(slots, actions, strict=True)]
        for name, frames in self.observations.items():
            frames[rows] = [slot.observation[name] for slot in slots]
        stats.steps += len(slots)
        terminated, truncated = np.zeros(len(slots), bool), np.zeros(len(slots), bool)
        finals = []
        for row, slot in enumerate(slots):
            if not slot.elapsed:
                step = steps[row]
                (terminated if step.terminated or step.life_lost else truncated)[row] = True
                finals.append(step.observation)
        rewards = np.array([step.reward for step in steps])
        if not finals:
            return VectorStep(rewards, terminated, truncated, {}, None)
        final_observations = {name: np.array([final[name] for final in finals]) for name in finals[0]}
        return VectorStep(rewards, terminated, truncated, final_observations, terminated | truncated)

    def take_stats(self) -> SampleResult:
        stats = self._stats
        self._stats = SampleResult()
        for slot in self._ordered:
            stats.next_episodes[slot.index] = slot.next_episode
            stats.faults += slot.failures.take_faults()
        if self._curriculum:
            stats.curriculum = self._curriculum.take_results()
            stats.steps += self._curriculum.take_replayed_steps()
        return stats

    def close(self) -> None:
        self.assign({})


class Slot:
    """An endless series of seeded episodes in one emulator, which is rebuilt if it fails."""

    observation: Arrays
    elapsed: int  # steps since the episode began, or since a lost life ended it for learning
    _emulator: Emulator
    _score: float
    _length: int

    def __init__(
        self,
        settings: EnvSettings,
        run_seed: int,
        index: int,
        first_episode: int,
        watchdog: Watchdog | None = None,
        curriculum: Curriculum | None = None,
    ) -> None:
        self.index = index
        self.next_episode = first_episode
        self._settings = settings
        self._run_seed = run_seed
        self._curriculum = curriculum
        self._curriculum_episode: CurriculumEpisode | None = None
        self._watchdog = watchdog or Watchdog()
        self.failures = Failures(settings.id, self._watchdog)
        self._build()

    def step(self, action: Any, stats: SampleResult) -> Step:
        """Take one step, and start the next episode if this one ends. `observation` is then the new one's first."""
        try:
            self._watchdog.call = object()
            step = self._emulator.step(action)
            self._watchdog.call = None
        except Exception as error:
            # Truncate the broken episode as a time limit would, and leave it out of the scores.
            truncation = Step(self.observation, reward=0.0, frames=0, terminated=False, truncated=True)
            self._discard(error)
            self._build()
            return truncation
        stats.frames += step.frames
        self._score += step.reward
        self._length += 1
        if self._curriculum_episode:
            step = self._curriculum_episode.shape_step(step)
        if step.terminated or step.truncated:
            if not (self._curriculum_episode and self._curriculum_episode.starts_from_demo):
                emulator = self._emulator
                stats.episodes.append(Episode(self._score, self._length, emulator.info, success=emulator.success))
            self.failures.forgive()
            try:
                self._begin_episode()
            except Exception as error:
                self._discard(error)
                self._build()
        else:
            self.observation = step.observation
            self.elapsed = 0 if step.life_lost else self.elapsed + 1
        return step

    def close(self) -> None:
        # The emulator may be broken, or may never have been made, so an error in closing it tells nothing new.
        with contextlib.suppress(Exception):
            self._watchdog.call = object()
            self._emulator.close()
        self._watchdog.call = None

    def _build(self) -> None:
        """Make the emulator and begin an episode, retrying until `_discard` gives up."""
        while True:
            try:
                self._watchdog.call = object()
                seed = derive_seed(self._run_seed, Purpose.TRAINING, self.index)
                self._emulator = make_emulator(self._settings, seed)
                self._begin_episode()
                return
            except Exception as error:
                self._discard(error)

    def _begin_episode(self) -> None:
        seed = derive_seed(self._run_seed, Purpose.TRAINING, self.index, self.next_episode)
        self.next_episode += 1
        self._watchdog.call = object()
        if self._curriculum:
            self.observation, self._curriculum_episode = self._curriculum.begin(self._emulator, self.index, seed)
        else:
            self.observation = self._emulator.reset(seed)
        self._watchdog.call = None
        self.elapsed = 0
        self._length = 0
        self._score = 0.0

    def _discard(self, error: Exception) -> None:
        self.close()
        self.failures.note(error, f"environment {self.index}")
