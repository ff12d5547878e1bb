"""A `VectorEnv` whose slots are the rows of a user's own vector environment, from Gymnasium or EnvPool."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from mentee.actors.envs.gym.contract import BrokenContract, Info
from mentee.actors.envs.gym.episode_info import SUCCESS_KEYS, record_metrics, success_after
from mentee.actors.envs.gym.registry import maker_of
from mentee.actors.envs.gym.vector import VectorRows, info_of_row
from mentee.actors.envs.watchdog import Watchdog
from mentee.actors.vector.base import VectorEnv, VectorStep
from mentee.actors.vector.batches import BatchEncoder
from mentee.actors.vector.failures import Failures
from mentee.core.messages import Episode, SampleResult
from mentee.core.seeds import Purpose, derive_seed, seed_global_generators
from mentee.core.settings import EnvSettings
from mentee.core.spaces import Arrays, Spaces


class GymVectorEnv(VectorEnv):
    """One actor's slots in one vector environment, which is made again if it fails or the slots change."""

    steps_as_one = True

    def __init__(self, settings: EnvSettings, spaces: Spaces, run_seed: int, watchdog: Watchdog | None = None) -> None:
        assert spaces.vector_env
        self._settings = settings
        self._spaces = spaces.model_copy(update={"memory": 0})
        self._run_seed = run_seed
        self._watchdog = watchdog or Watchdog()
        self._failures = Failures(settings.id, self._watchdog)
        self._autoreset = spaces.vector_env.autoreset
        self.resets_late = self._autoreset == "next_step"
        self._info_keys = {prefix + key for key in (*settings.metrics, *SUCCESS_KEYS) for prefix in ("", "_")}
        self._longest = 0  # of the episodes so far
        self._stats = SampleResult()
        self._hold({})

    @property
    def elapsed(self) -> np.ndarray:
        return self._lengths.copy()

    def assign(self, first_episodes: dict[int, int]) -> None:
        if sorted(first_episodes) == self.slots:
            return
        # The width cannot change, so the slots that stay lose their episodes too.
        played = dict(zip(self.slots, self._next_episodes.tolist(), strict=True))
        self._close_env()
        self._hold({slot: max(first, played.get(slot, 0)) for slot, first in first_episodes.items()})
        if self.slots:
            self._build()

    def step(self, actions: Sequence[Any], rows: slice) -> VectorStep:
        playing = self._playing
        self._stats.steps += (steps := int(np.count_nonzero(playing)))
        self._stats.frames += steps
        try:
            self._watchdog.call = object()
            step = self._step(actions)
            self._watchdog.call = None
            return step
        except Exception as error:
            # Truncate the broken episodes as a time limit would, and leave them out of the scores.
            finals = _rows(self.observations, playing)
            self._discard(error)
            self._build()
            return VectorStep(np.zeros(len(playing)), np.zeros_like(playing), playing, finals, self._everyone)

    def take_stats(self) -> SampleResult:
        stats, self._stats = self._stats, SampleResult()
        stats.next_episodes = dict(zip(self.slots, self._next_episodes.tolist(), strict=True))
        stats.faults = self._failures.take_faults()
        return stats

    def close(self) -> None:
        self.assign({})

    def _hold(self, first_episodes: dict[int, int]) -> None:
        self.slots = sorted(first_episodes)
        count = len(self.slots)
        self.observations = self._spaces.empty_observations(count)
        self._next_episodes = np.array([first_episodes[slot] for slot in self.slots], np.int64)
        self._everyone = np.ones(count, bool)
        self._playing = self._everyone  # all but the rows that will spend their next step on a reset
        self._scores = np.zeros(count)
        self._lengths = np.zeros(count, np.int64)
        # Both by row, for the episodes that have any.
        self._metrics: dict[int, dict[str, float]] = {}
        self._successes: dict[int, bool | None] = {}

    def _build(self) -> None:
        """Make the environment and begin an episode in each row, retrying until `_discard` gives up."""
        count = len(self.slots)
        while True:
            seeds = list(self._seeds(self._everyone).values())
            self._begin(self._everyone)
            self._playing = self._everyone
            try:
                self._watchdog.call = object()
                seed_global_generators(seeds[0])
                self._env = VectorRows(maker_of(self._settings), count, seeds[0])
                self._encoder = BatchEncoder(self._env, self._spaces, self._settings.id, count)
                batch, info = self._env.reset(seeds)
                self._watchdog.call = None
                self._show(self._encoder.encode(batch, info, "reset", self._everyone))
                self._read_info(info, self._everyone, at_reset=True)
                return
            except Exception as error:
                self._discard(error)

    def _step(self, actions: Sequence[Any]) -> VectorStep:
        batch, rewards, terminated, truncated, info = self._env.step(actions)
        self._scores += rewards
        self._lengths += 1
        ended = terminated | truncated
        began = None
        if self._playing is not self._everyone:
            began = ~self._playing
            if np.count_nonzero(ended & began):
                raise BrokenContract(
                    f"{self._settings.id} declares the autoreset mode NEXT_STEP, but ended an episode in the step that "
                    "should have reset it."
                )
            self._begin(began)
            self._read_info(info, began, at_reset=True)
        if self._settings.max_steps:
            ended |= self._lengths == self._settings.max_steps
        if not np.count_nonzero(ended):
            self._show(self._encoder.encode(batch, info, "step", self._everyone))
            self._read_info(info, self._playing)
            self._playing = self._everyone
            return VectorStep(rewards, ended, ended, {}, began)

        # With both flags, it counts as a time-out if no earlier episode was longer, as for a single environment.
        self._longest = max(self._longest, int(self._lengths[ended].max()))
        terminated = terminated & ~(truncated & (self._lengths == self._longest))
        if self._autoreset == "same_step":
            finals, began = self._end_in_same_step(batch, info, ended), ended
        elif self._autoreset == "disabled":
            finals, began = self._end_and_reset(batch, info, ended), ended
        else:
            finals = self._end_before_reset(batch, info, ended)
        return VectorStep(rewards, terminated, ended & ~terminated, finals, began)

    def _end_before_reset(self, batch: Any, info: Info, ended: np.ndarray) -> Arrays:
        """End episodes in the mode NEXT_STEP, and return their final observations, as the next two methods do."""
        self._show(self._encoder.encode(batch, info, "step", ~ended))
        self._read_info(info, self._playing)
        self._finish(ended)
        self._playing = ~ended
        return _rows(self.observations, ended)

    def _end_in_same_step(self, batch: Any, info: Info, ended: np.ndarray) -> Arrays:
        endings = {row: self._env.ending(info, row) for row in np.flatnonzero(ended).tolist()}
        finals = self._encoder.encode_endings(list(endings.values()))
        self._show(self._encoder.encode(batch, info, "step", self._everyone))
        self._read_info(info, ~ended)
        for row, (_, final_info) in endings.items():
            self._read_row_info(final_info, row)
        self._finish(ended)
        self._begin(ended)
        self._read_info(info, ended, at_reset=True)
        return finals

    def _end_and_reset(self, batch: Any, info: Info, ended: np.ndarray) -> Arrays:
        newest = self._encoder.encode(batch, info, "step", ~ended)
        finals = _rows(newest, ended)
        self._read_info(info, self._everyone)
        batch, info = self._env.reset_rows(self._seeds(ended))
        for name, frames in self._encoder.encode(batch, info, "reset", ended).items():
            newest[name][ended] = frames[ended]
        self._show(newest)
        self._finish(ended)
        self._begin(ended)
        self._read_info(info, ended, at_reset=True)
        return finals

    def _seeds(self, rows: np.ndarray) -> dict[int, int]:
        """Return the seed of the next episode in each of these rows."""
        return {
            row: derive_seed(self._run_seed, Purpose.TRAINING, self.slots[row], int(self._next_episodes[row]))
            for row in np.flatnonzero(rows).tolist()
        }

    def _begin(self, rows: np.ndarray) -> None:
        self._next_episodes += rows
        self._scores[rows] = 0
        self._lengths[rows] = 0
        if self._metrics:
            for row in np.flatnonzero(rows).tolist():
                self._metrics.pop(row, None)
                self._successes.pop(row, None)

    def _finish(self, ended: np.ndarray) -> None:
        (rows,) = ended.nonzero()
        self._stats.episodes += [
            Episode(score, length, self._metrics.get(row, {}), 0, self._successes.get(row))
            for row, score, length in zip(
                rows.tolist(), self._scores[rows].tolist(), self._lengths[rows].tolist(), strict=True
            )
        ]
        self._failures.forgive()

    def _show(self, newest: Arrays) -> None:
        for name, frames in self.observations.items():
            frames[...] = newest[name]

    def _read_info(self, info: Info, rows: np.ndarray, at_reset: bool = False) -> None:
        if info and (wanted := {key: info[key] for key in self._info_keys if key in info}):
            for row in np.flatnonzero(rows).tolist():
                self._read_row_info(info_of_row(wanted, row), row, at_reset)

    def _read_row_info(self, info: Info, row: int, at_reset: bool = False) -> None:
        record_metrics(self._metrics.setdefault(row, {}), self._settings.metrics, info)
        if not at_reset:
            self._successes[row] = success_after(self._successes.get(row), info)

    def _discard(self, error: Exception) -> None:
        self._close_env()
        self._failures.note(error, f"the vector environment of {len(self.slots)}")

    def _close_env(self) -> None:
        # It may be broken, or may never have been made, so an error in closing it tells nothing new.
        with contextlib.suppress(Exception):
            self._watchdog.call = object()
            self.__dict__.pop("_env").close()
        self._watchdog.call = None


def _rows(arrays: Arrays, rows: np.ndarray) -> Arrays:
    return {name: array[rows] for name, array in arrays.items()}
