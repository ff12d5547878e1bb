"""Scores a policy on whole games."""

from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
import torch

from mentee.actors.catalogue import make_emulator
from mentee.actors.emulator import Emulator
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


@torch.inference_mode()
def play_games(policy: Policy, config: Config, count: int, greedy: bool) -> list[float]:
    """The raw scores of games 0 to `count` - 1 of the evaluation seeds.

    Exactly these games are played, each to its end: taking the first to finish would favour short ones.
    """
    scores = [0.0] * count
    numbers = iter(range(count))
    with ExitStack() as open_emulators:
        emulators = [
            open_emulators.enter_context(make_emulator(config.env)) for _ in range(min(count, config.env.count))
        ]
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
