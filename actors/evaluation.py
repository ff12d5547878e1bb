"""Evaluation: a policy's raw scores over whole episodes."""

from collections import ChainMap
from collections.abc import Callable, Iterator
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
from mentee.actors.inference.local import client_for
from mentee.actors.process_pool import Pool, process_pool_for
from mentee.core.errors import MenteeError
from mentee.core.nn.encoders import is_large
from mentee.core.nn.policy import Policy
from mentee.core.seeds import Purpose, derive_seed, global_generators_state, keeping_global_generators
from mentee.core.settings import Config, EnvSettings, EvalSettings

Observer = Callable[[Emulator], None]
_NOISE_BLOCK = 64  # steps whose action noise is drawn in one call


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
        # Each emulator of a fixed width is a whole vector environment, so one is enough.
        width = 1 if self.policy.spec.spaces.fixed_width else min(len(numbers), self.env.count)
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


class _Running(NamedTuple):
    emulator: Emulator
    episode: EvaluatedEpisode
    noise: Iterator[np.ndarray]


class _ParallelEpisodes:
    """Plays a list of episodes in several emulators side by side, with one pass of the policy for each step."""

    def __init__(self, evaluator: Evaluator, numbers: range, purpose: Purpose, observer: Observer | None) -> None:
        self._evaluator = evaluator
        self._numbers = numbers
        self._purpose = purpose
        self._observer = observer
        self._waiting = iter(numbers)
        self._played: dict[int, EvaluatedEpisode] = {}  # by number
        self._stack = ExitStack()
        self._watchdog = self._stack.enter_context(closing(watchdog_for_this_thread(evaluator.timeout)))

    @torch.inference_mode()
    def play(self, width: int) -> dict[int, EvaluatedEpisode]:
        policy, env, _, run_seed, _ = self._evaluator
        seeds = [derive_seed(run_seed, self._purpose, number, 0) for number in self._numbers[:width]]
        emulators = [self._stack.enter_context(self._timed(make_emulator, env, seed)) for seed in seeds]
        spaces = policy.spec.spaces
        if width == 1 or not is_large(spaces, policy.spec.network):
            # More threads gain little on so small a pass, and on a busy machine each pass waits for the slowest.
            self._stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        self._client = client_for(policy, spaces.empty_observations(len(seeds), spaces.stack))
        running = [self._start(next(self._waiting), row, emulator) for row, emulator in enumerate(emulators)]
        while running:
            self._client.submit(np.array([next(one.noise) for one in running]))
            output = self._client.result()
            advance_stacks(self._client.states, output.memory)
            idle = []
            for row, action in enumerate(spaces.actions.to_env(output.actions)):
                if not self._step(row, running[row], action):
                    continue
                if width > 1 and global_generators_state() != self._generators_after_reset:
                    raise _SharedRandomness
                if (number := next(self._waiting, None)) is None:
                    idle.append(row)
                else:
                    running[row] = self._start(number, row, running[row].emulator)
            if idle and (running := [one for row, one in enumerate(running) if row not in idle]):
                states = {name: np.delete(stacks, idle, axis=0) for name, stacks in self._client.states.items()}
                self._client = client_for(policy, states)
        return self._played

    def close(self) -> None:
        self._stack.close()

    def _start(self, number: int, row: int, emulator: Emulator) -> _Running:
        seed = derive_seed(self._evaluator.seed, self._purpose, number)
        episode = self._played[number] = EvaluatedEpisode(seed)
        write_frame(self._client.states, row, self._timed(emulator.reset, seed), first=True)
        self._generators_after_reset = global_generators_state()
        if self._observer:
            self._observer(emulator)
        return _Running(emulator, episode, self._noise(np.random.default_rng([seed, number])))

    def _noise(self, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """Yield the noise for each of an episode's actions."""
        while True:
            block = self._evaluator.policy.spec.spaces.actions.noise(rng, _NOISE_BLOCK)
            yield from np.zeros_like(block) if self._evaluator.settings.greedy else block

    def _step(self, row: int, running: _Running, action: Any) -> bool:
        """Take one step in one emulator, and return whether its episode is over."""
        emulator, episode, _ = running
        step = self._timed(emulator.step, action)
        episode.score += step.reward
        episode.steps += 1
        episode.success = emulator.success
        if self._purpose == Purpose.DEMONSTRATION:
            episode.actions.append(action)
        if self._observer:
            self._observer(emulator)
        write_frame(self._client.states, row, step.observation, first=step.life_lost)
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
