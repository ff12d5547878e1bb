"""One of a run's environment slots: an endless series of seeded episodes."""

import contextlib
import traceback
from typing import Any

import numpy as np

from mentee.actors.catalogue import make_emulator
from mentee.actors.contract import BrokenContract
from mentee.actors.emulator import Emulator, Step
from mentee.actors.practice import Attempt, Coach
from mentee.actors.watchdog import Watchdog
from mentee.core.errors import MenteeError
from mentee.core.messages import Episode, Harvest
from mentee.core.seeds import Purpose, derive_seed
from mentee.core.settings import EnvSettings
from mentee.core.spaces import Arrays

_FAILURES_ALLOWED_IN_A_ROW = 2


class Slot:
    observation: Arrays
    elapsed: int  # steps since the last ending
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
        coach: Coach | None = None,
    ) -> None:
        self.index = index
        self.next_episode = first_episode
        self.faults: list[str] = []  # one line for each rebuilding, until the holder takes them
        # Each slot draws its own action noise, so that it plays the same on whichever actor holds it.
        self.rng = np.random.default_rng([run_seed, index, first_episode])
        self._settings, self._run_seed, self._coach = settings, run_seed, coach
        self._attempt: Attempt | None = None
        self._watchdog = watchdog or Watchdog()
        self._failures = 0
        self._build()

    def step(self, action: Any, account: Harvest) -> Step:
        """Act, and start the next game if this one ends. `observation` is then the new game's first."""
        try:
            self._watchdog.call = object()
            step = self._emulator.step(action)
            self._watchdog.call = None
        except Exception as error:
            # The broken episode is cut, unscored, as a time limit would cut it.
            cut = Step(self.observation, reward=0.0, frames=0, terminated=False, truncated=True)
            self._discard(error)
            self._build()
            return cut
        account.frames += step.frames
        self._score += step.reward
        self._length += 1
        if self._attempt:
            step = self._attempt.judge(step)
        if step.terminated or step.truncated:
            if not (self._attempt and self._attempt.is_practice):
                emulator = self._emulator
                account.episodes.append(Episode(self._score, self._length, emulator.info, success=emulator.success))
            self._failures = self._watchdog.hangs = 0
            try:
                self._begin_game()
            except Exception as error:
                self._discard(error)
                self._build()
        else:
            self.observation = step.observation
            self.elapsed = 0 if step.life_lost else self.elapsed + 1
        return step

    def close(self) -> None:
        # An emulator that is broken, or was never made, has nothing more to say.
        with contextlib.suppress(Exception):
            self._watchdog.call = object()
            self._emulator.close()
        self._watchdog.call = None

    def _build(self) -> None:
        while True:
            try:
                self._watchdog.call = object()
                self._emulator = make_emulator(
                    self._settings, derive_seed(self._run_seed, Purpose.TRAINING, self.index)
                )
                return self._begin_game()
            except Exception as error:
                self._discard(error)

    def _begin_game(self) -> None:
        seed = derive_seed(self._run_seed, Purpose.TRAINING, self.index, self.next_episode)
        self.next_episode += 1
        self._watchdog.call = object()
        if self._coach:
            self.observation, self._attempt = self._coach.begin(self._emulator, self.index, seed)
        else:
            self.observation = self._emulator.reset(seed)
        self._watchdog.call = None
        self.elapsed = self._length = 0
        self._score = 0.0

    def _discard(self, error: Exception) -> None:
        self.close()
        if isinstance(error, BrokenContract):
            raise error
        # Hangs are counted over all slots, since each costs a whole timeout.
        self._failures = max(self._failures + 1, self._watchdog.hangs)
        if self._failures > _FAILURES_ALLOWED_IN_A_ROW:
            raise MenteeError(
                f"{self._settings.id} failed in {self._failures} episodes in a row. Its last error:\n"
                + "".join(traceback.format_exception(error, chain=error.__cause__ is not None))
            ) from None
        self.faults.append(f"Rebuilt environment {self.index} after {type(error).__name__}: {error}")
