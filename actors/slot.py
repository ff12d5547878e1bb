"""One of a run's environment slots: an endless series of seeded episodes."""

import contextlib
import traceback
from typing import Any

import numpy as np

from mentee.actors.catalogue import make_emulator
from mentee.actors.emulator import Step
from mentee.core.errors import MenteeError
from mentee.core.messages import Harvest
from mentee.core.seeds import Purpose, derive_seed
from mentee.core.settings import EnvSettings
from mentee.core.spaces import Arrays

_FAILURES_ALLOWED_IN_A_ROW = 2


class Slot:
    observation: Arrays
    elapsed: int  # steps since the last ending
    _score: float

    def __init__(self, settings: EnvSettings, run_seed: int, index: int, first_episode: int) -> None:
        self.index = index
        self.next_episode = first_episode
        # Each slot draws its own action noise, so that it plays the same on whichever actor holds it.
        self.rng = np.random.default_rng([run_seed, index, first_episode])
        self._run_seed = run_seed
        self._emulator = make_emulator(settings)
        self._failures = 0
        self._begin_game()

    def step(self, action: Any, account: Harvest) -> Step:
        """Act, and start the next game if this one ends. `observation` is then the new game's first."""
        try:
            step = self._emulator.step(action)
            game_over = step.terminated or step.truncated
            if game_over:
                score = self._score + step.reward
                self._begin_game()
                account.scores.append(score)
                self._failures = 0
        except Exception as error:
            return self._rebuild(error, account)
        account.frames += step.frames
        if not game_over:
            self._score += step.reward
            self.observation = step.observation
            self.elapsed = 0 if step.life_lost else self.elapsed + 1
        return step

    def close(self) -> None:
        self._emulator.close()

    def _begin_game(self) -> None:
        seed = derive_seed(self._run_seed, Purpose.TRAINING, self.index, self.next_episode)
        self.next_episode += 1
        self.observation = self._emulator.reset(seed)
        self.elapsed = 0
        self._score = 0.0

    def _rebuild(self, error: Exception, account: Harvest) -> Step:
        """Cut the broken episode, unscored, as a time limit would."""
        settings = self._emulator.settings
        self._failures += 1
        if self._failures > _FAILURES_ALLOWED_IN_A_ROW:
            raise MenteeError(
                f"{settings.id} failed in {self._failures} episodes in a row. Its last error:\n{traceback.format_exc()}"
            ) from None
        account.faults.append(f"Rebuilt environment {self.index} after {type(error).__name__}: {error}")
        cut = Step(self.observation, reward=0.0, frames=0, terminated=False, truncated=True)
        with contextlib.suppress(Exception):
            self._emulator.close()
        self._emulator = make_emulator(settings)
        self._begin_game()
        return cut
