"""Scores a policy on whole games."""

from collections import ChainMap
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from mentee.actors.catalogue import is_built_in, make_emulator
from mentee.actors.emulator import Emulator
from mentee.actors.forks import most_forks, run_forked
from mentee.actors.inference import advance_stacks, show_frame
from mentee.core.policy import Policy
from mentee.core.seeds import Purpose, derive_seed
from mentee.core.settings import Config


@dataclass
class _Game:
    number: int
    emulator: Emulator
    rng: np.random.Generator
    steps: int = 0


def play_games(policy: Policy, config: Config, count: int, greedy: bool) -> list[float]:
    """The raw scores of games 0 to `count` - 1 of the evaluation seeds.

    Exactly these games are played, each to its end: taking the first to finish would favour short ones.
    """
    width = min(count, config.env.count)
    # Other environments may hold what does not survive a fork, and most are too cheap to gain from one.
    forks = min(width, most_forks()) if is_built_in(config.env.id) else 1
    jobs = [
        partial(_play, policy, config, range(first, count, forks), width // forks, greedy) for first in range(forks)
    ]
    scores = ChainMap(*run_forked(jobs))
    return [scores[number] for number in range(count)]


@torch.inference_mode()
def _play(policy: Policy, config: Config, wanted: range, width: int, greedy: bool) -> dict[int, float]:
    """The score of each wanted game, from `width` emulators."""
    scores, numbers = dict.fromkeys(wanted, 0.0), iter(wanted)
    with ExitStack() as open_emulators:
        emulators = [open_emulators.enter_context(make_emulator(config.env)) for _ in range(width)]
        spaces = emulators[0].spaces
        states = spaces.empty_observations(len(emulators), spaces.stack)
        games: dict[int, _Game] = {}

        def deal(row: int) -> None:
            games.pop(row, None)
            if (number := next(numbers, None)) is not None:
                seed = derive_seed(config.seed, Purpose.EVALUATION, number)
                games[row] = _Game(number, emulators[row], np.random.default_rng([seed, number]))
                show_frame(states, row, emulators[row].reset(seed), first=True)

        for row in range(len(emulators)):
            deal(row)
        while rows := list(games):
            noise = np.stack([spaces.actions.noise(games[row].rng) for row in rows]) * (not greedy)
            inputs = {name: torch.from_numpy(stacks[rows]) for name, stacks in states.items()}
            actions = policy.decide(inputs, torch.from_numpy(noise)).actions.numpy()
            advance_stacks(states)
            for row, action in zip(rows, spaces.actions.to_env(actions), strict=True):
                game = games[row]
                step = game.emulator.step(action)
                scores[game.number] += step.reward
                game.steps += 1
                show_frame(states, row, step.observation, first=step.life_lost)
                if step.terminated or step.truncated or game.steps == config.eval.max_steps:
                    deal(row)
    return scores
