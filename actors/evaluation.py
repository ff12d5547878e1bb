"""Evaluation: a policy's raw scores over whole episodes."""

from collections import ChainMap
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from mentee.actors.envs.base import Emulator
from mentee.actors.envs.factory import make_emulator
from mentee.actors.envs.watchdog import watchdog_for_this_thread
from mentee.actors.frame_stacks import advance_stacks, write_frame
from mentee.actors.inference.local import run_policy
from mentee.actors.process_pool import Pool, process_pool_for
from mentee.core.errors import MenteeError
from mentee.core.nn.policy import Policy
from mentee.core.seeds import Purpose, derive_seed, global_generators_state, keeping_global_generators
from mentee.core.settings import Config, EnvSettings, EvalSettings

Observer = Callable[[Emulator], None]


@dataclass
class EvaluatedEpisode:
    """One episode of an evaluation."""

    seed: int
    score: float = 0
    actions: list[Any] = field(default_factory=list)  # kept only if the episode is to become a demonstration
    steps: int = 0
    success: bool | None = None
    cut: bool = False  # whether `eval.max_steps` ended it


class Evaluator(NamedTuple):
    """Plays a policy for whole episodes, in emulators that are separate from training's."""

    policy: Policy
    env: EnvSettings
    settings: EvalSettings
    seed: int  # the run's
    timeout: float | None  # for each call to an emulator

    @classmethod
    def of(cls, policy: Policy, config: Config) -> Self:
        return cls(policy, config.env, config.eval, config.seed, config.actors.timeout)

    @keeping_global_generators()
    def play(
        self,
        numbers: range,
        purpose: Purpose = Purpose.EVALUATION,
        pool: Pool | None = None,
        observer: Observer | None = None,
    ) -> list[EvaluatedEpisode]:
        """Play the episodes with these numbers, whose seeds follow from `purpose`. `observer` sees each state.

        Each is played to its end: taking the first episodes to finish would favour short ones.
        """
        pool = pool or process_pool_for(self.env.id)
        width = min(len(numbers), self.env.count)
        processes = min(width, pool.width)
        jobs = [
            partial(self._play_share, numbers[first::processes], width // processes, purpose, observer)
            for first in range(processes)
        ]
        episodes = ChainMap(*pool.run(jobs))
        return [episodes[number] for number in numbers]

    def _play_share(
        self, numbers: range, width: int, purpose: Purpose, observer: Observer | None
    ) -> dict[int, EvaluatedEpisode]:
        """Play one process's share of the episodes, `width` at a time if they do not affect each other."""
        try:
            with closing(_ParallelEpisodes(self, numbers, purpose, observer)) as episodes:
                return episodes.play(width)
        except _SharedRandomness:
            return self._play_share(numbers, 1, purpose, observer)


def mean_score(episodes: list[EvaluatedEpisode], ceiling: float | None) -> float | None:
    """Return the mean of the scores that are not above `ceiling`, or None if there are none."""
    counted = [episode.score for episode in episodes if ceiling is None or episode.score <= ceiling]
    return float(np.mean(counted)) if counted else None


def success_entry(episodes: list[EvaluatedEpisode]) -> dict[str, float]:
    """Return `{"success": share of episodes that succeeded}`, or `{}` if the environment does not report success."""
    if all(episode.success is None for episode in episodes):
        return {}
    return {"success": sum(bool(episode.success) for episode in episodes) / len(episodes)}


class _SharedRandomness(Exception):
    """The environment's steps draw from the global generators, so episodes side by side would affect each other."""


class _ParallelEpisodes:
    """Plays a list of episodes in several emulators side by side, with one pass of the policy for each step."""

    def __init__(self, evaluator: Evaluator, numbers: range, purpose: Purpose, observer: Observer | None) -> None:
        self._evaluator = evaluator
        self._numbers = numbers
        self._purpose = purpose
        self._observer = observer
        self._waiting = iter(numbers)
        self._played: dict[int, EvaluatedEpisode] = {}  # by number
        self._running: dict[int, tuple[EvaluatedEpisode, np.random.Generator]] = {}  # by row, with its action noise
        self._stack = ExitStack()
        self._watchdog = self._stack.enter_context(closing(watchdog_for_this_thread(evaluator.timeout)))

    @torch.inference_mode()
    def play(self, width: int) -> dict[int, EvaluatedEpisode]:
        policy, env, settings, run_seed, _ = self._evaluator
        seeds = [derive_seed(run_seed, self._purpose, number, 0) for number in self._numbers[:width]]
        self._emulators = [self._stack.enter_context(self._timed(make_emulator, env, seed)) for seed in seeds]
        spaces = policy.spec.spaces
        self._states = spaces.empty_observations(len(seeds), spaces.stack)
        for row in range(len(seeds)):
            self._start_next(row)
        while rows := list(self._running):
            noise = np.stack([spaces.actions.noise(rng) for _, rng in self._running.values()])
            if settings.greedy:
                noise[:] = 0
            inputs = {name: torch.from_numpy(stacks[rows]) for name, stacks in self._states.items()}
            output = run_policy(policy, inputs, torch.from_numpy(noise))
            advance_stacks(self._states, output.memory, rows)
            for row, action in zip(rows, spaces.actions.to_env(output.actions), strict=True):
                if self._step(row, action):
                    if width > 1 and global_generators_state() != self._generators_after_reset:
                        raise _SharedRandomness
                    self._start_next(row)
        return self._played

    def close(self) -> None:
        self._stack.close()

    def _start_next(self, row: int) -> None:
        self._running.pop(row, None)
        number = next(self._waiting, None)
        if number is None:
            return
        seed = derive_seed(self._evaluator.seed, self._purpose, number)
        episode = EvaluatedEpisode(seed)
        self._played[number] = episode
        self._running[row] = episode, np.random.default_rng([seed, number])
        write_frame(self._states, row, self._timed(self._emulators[row].reset, seed), first=True)
        self._generators_after_reset = global_generators_state()
        if self._observer:
            self._observer(self._emulators[row])

    def _step(self, row: int, action: Any) -> bool:
        """Take one step in one emulator, and return whether its episode is over."""
        episode, _ = self._running[row]
        emulator = self._emulators[row]
        step = self._timed(emulator.step, action)
        episode.score += step.reward
        episode.steps += 1
        episode.success = emulator.success
        if self._purpose == Purpose.DEMONSTRATION:
            episode.actions.append(action)
        if self._observer:
            self._observer(emulator)
        write_frame(self._states, row, step.observation, first=step.life_lost)
        ended = step.terminated or step.truncated
        episode.cut = not ended and episode.steps == self._evaluator.settings.max_steps
        return ended or episode.cut

    def _timed(self, work: Callable[..., Any], *arguments: Any) -> Any:
        """Call an emulator under the watchdog, and report a hang as an error."""
        try:
            self._watchdog.call = object()
            return work(*arguments)
        except TimeoutError as error:
            raise MenteeError(f"{self._evaluator.env.id} hung: {error}.") from None
        finally:
            self._watchdog.call = None
