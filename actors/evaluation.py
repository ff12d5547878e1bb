"""Scores a policy on whole games."""

from collections import ChainMap
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch

from mentee.actors.catalogue import make_emulator
from mentee.actors.forks import forks_for
from mentee.actors.inference import advance_stacks, show_frame
from mentee.core.action_log import LoggedGame
from mentee.core.policy import Policy
from mentee.core.seeds import Purpose, derive_seed
from mentee.core.settings import Config


@dataclass
class Game:
    seed: int
    score: float = 0
    actions: list[Any] = field(default_factory=list)  # only where it is played to be a demonstration
    steps: int = 0

    def logged(self) -> LoggedGame:
        return LoggedGame(seed=self.seed, score=self.score, actions=np.array(self.actions).tolist())


def play_games(
    policy: Policy, config: Config, count: int, greedy: bool, purpose: Purpose = Purpose.EVALUATION
) -> list[Game]:
    """Games 0 to `count` - 1 of the purpose's seeds, with their raw scores.

    Exactly these games are played, each to its end: taking the first to finish would favour short ones.
    """
    width, pool = min(count, config.env.count), forks_for(config.env.id)
    forks = min(width, pool.width)
    jobs = [
        partial(_play, policy, config, range(first, count, forks), width // forks, greedy, purpose)
        for first in range(forks)
    ]
    games = ChainMap(*pool.run(jobs))
    return [games[number] for number in range(count)]


@torch.inference_mode()
def _play(policy: Policy, config: Config, wanted: range, width: int, greedy: bool, purpose: Purpose) -> dict[int, Game]:
    """Each wanted game, from `width` emulators."""
    played, numbers = dict[int, Game](), iter(wanted)
    with ExitStack() as open_emulators:
        emulators = [open_emulators.enter_context(make_emulator(config.env)) for _ in range(width)]
        spaces = emulators[0].spaces
        states = spaces.empty_observations(len(emulators), spaces.stack)
        games: dict[int, Game] = {}
        rngs: dict[int, np.random.Generator] = {}

        def deal(row: int) -> None:
            games.pop(row, None)
            if (number := next(numbers, None)) is not None:
                seed = derive_seed(config.seed, purpose, number)
                games[row] = played[number] = Game(seed)
                rngs[row] = np.random.default_rng([seed, number])
                show_frame(states, row, emulators[row].reset(seed), first=True)

        for row in range(len(emulators)):
            deal(row)
        while rows := list(games):
            noise = np.stack([spaces.actions.noise(rngs[row]) for row in rows]) * (not greedy)
            inputs = {name: torch.from_numpy(stacks[rows]) for name, stacks in states.items()}
            actions = policy.decide(inputs, torch.from_numpy(noise)).actions.numpy()
            advance_stacks(states)
            for row, action in zip(rows, spaces.actions.to_env(actions), strict=True):
                game = games[row]
                step = emulators[row].step(action)
                game.score += step.reward
                game.actions += [action] * (purpose == Purpose.DEMONSTRATION)
                game.steps += 1
                show_frame(states, row, step.observation, first=step.life_lost)
                if step.terminated or step.truncated or game.steps == config.eval.max_steps:
                    deal(row)
    return played
