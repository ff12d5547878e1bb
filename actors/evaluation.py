"""Scores a policy on whole games."""

from collections import ChainMap
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch

from mentee.actors.catalogue import make_emulator
from mentee.actors.emulator import Emulator
from mentee.actors.forks import Pool, forks_for
from mentee.actors.inference import advance_stacks, ask_policy, show_frame
from mentee.actors.watchdog import watchdog_for_this_thread
from mentee.core.action_log import LoggedGame
from mentee.core.errors import MenteeError
from mentee.core.policy import Policy
from mentee.core.seeds import Purpose, derive_seed, global_generators_state, keeping_global_generators
from mentee.core.settings import Config


@dataclass
class Game:
    seed: int
    score: float = 0
    actions: list[Any] = field(default_factory=list)  # only where it is played to be a demonstration
    steps: int = 0
    success: bool | None = None
    cut: bool = False  # by `eval.max_steps`

    def logged(self) -> LoggedGame:
        one_integer = isinstance(self.actions[0], int)
        actions = self.actions if one_integer else np.array(self.actions, float).reshape(self.steps, -1).tolist()
        return LoggedGame(seed=self.seed, score=self.score, actions=actions)


@keeping_global_generators()
def play_games(
    policy: Policy,
    config: Config,
    numbers: range,
    greedy: bool,
    purpose: Purpose = Purpose.EVALUATION,
    pool: Pool | None = None,
    watch: Callable[[Emulator], None] | None = None,
) -> list[Game]:
    """These games of the purpose's seeds, with their raw scores. `watch` sees each state.

    Exactly these games are played, each to its end: taking the first to finish would favour short ones.
    """
    width, pool = min(len(numbers), config.env.count), pool or forks_for(config.env.id)
    forks = min(width, pool.width)
    jobs = [
        partial(_play, policy, config, numbers[first::forks], width // forks, greedy, purpose, watch)
        for first in range(forks)
    ]
    games = ChainMap(*pool.run(jobs))
    return [games[number] for number in numbers]


def mean_score(games: list[Game], ceiling: float | None) -> float | None:
    counted = [game.score for game in games if ceiling is None or game.score <= ceiling]
    return float(np.mean(counted)) if counted else None


def success_entry(games: list[Game]) -> dict[str, float]:
    """The share of the games that succeeded, under `success`. It is empty if the environment does not say."""
    if all(game.success is None for game in games):
        return {}
    return {"success": sum(bool(game.success) for game in games) / len(games)}


@torch.inference_mode()
def _play(
    policy: Policy,
    config: Config,
    wanted: range,
    width: int,
    greedy: bool,
    purpose: Purpose,
    watch: Callable[[Emulator], None] | None,
) -> dict[int, Game]:
    """Each wanted game, from `width` emulators."""
    played, numbers = dict[int, Game](), iter(wanted)
    with ExitStack() as stack:
        watchdog = stack.enter_context(closing(watchdog_for_this_thread(config.actors.timeout)))

        def timed(work: Callable[..., Any], *arguments: Any) -> Any:
            try:
                watchdog.call = object()
                return work(*arguments)
            except TimeoutError as error:
                raise MenteeError(f"{config.env.id} hung: {error}.") from None
            finally:
                watchdog.call = None

        seeds = (derive_seed(config.seed, purpose, number, 0) for number in wanted[:width])
        emulators: list[Emulator] = [stack.enter_context(timed(make_emulator, config.env, seed)) for seed in seeds]
        spaces = emulators[0].spaces.model_copy(update={"memory": config.network.memory})
        states = spaces.empty_observations(len(emulators), spaces.stack)
        games: dict[int, Game] = {}
        rngs: dict[int, np.random.Generator] = {}
        after_reset: list[object] = []

        def deal(row: int) -> None:
            games.pop(row, None)
            if (number := next(numbers, None)) is not None:
                seed = derive_seed(config.seed, purpose, number)
                games[row] = played[number] = Game(seed)
                rngs[row] = np.random.default_rng([seed, number])
                show_frame(states, row, timed(emulators[row].reset, seed), first=True)
                after_reset[:] = [global_generators_state()]
                if watch:
                    watch(emulators[row])

        for row in range(len(emulators)):
            deal(row)
        while rows := list(games):
            noise = np.stack([spaces.actions.noise(rngs[row]) for row in rows]) * (not greedy)
            inputs = {name: torch.from_numpy(stacks[rows]) for name, stacks in states.items()}
            answer = ask_policy(policy, inputs, torch.from_numpy(noise))
            advance_stacks(states, answer.memory, rows)
            for row, action in zip(rows, spaces.actions.to_env(answer.actions), strict=True):
                game = games[row]
                step = timed(emulators[row].step, action)
                game.score += step.reward
                game.actions += [action] * (purpose == Purpose.DEMONSTRATION)
                game.steps += 1
                game.success = emulators[row].success
                if watch:
                    watch(emulators[row])
                show_frame(states, row, step.observation, first=step.life_lost)
                if step.terminated or step.truncated or game.steps == config.eval.max_steps:
                    game.cut = not (step.terminated or step.truncated)
                    if width > 1 and after_reset != [global_generators_state()]:
                        # Its steps draw from generators that all emulators share, so its games must take turns.
                        stack.close()
                        return _play(policy, config, wanted, 1, greedy, purpose, watch)
                    deal(row)
    return played
