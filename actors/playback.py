"""Turns action logs into pixels, through the emulators that actors use."""

import math
from collections.abc import Iterator

import numpy as np

from mentee.actors.catalogue import describe, make_emulator
from mentee.actors.emulator import Emulator, Step
from mentee.core.action_log import ActionLog, LoggedGame, differences
from mentee.core.errors import MenteeError
from mentee.core.rollout import Rollout
from mentee.core.settings import EnvSettings


def render(log: ActionLog, settings: EnvSettings) -> Iterator[Rollout]:
    if misfits := differences(log.env, settings):
        raise MenteeError(f"it was recorded under other settings: {'; '.join(misfits)}")
    with make_emulator(settings.model_copy(update={"max_steps": None})) as emulator:
        spaces = emulator.spaces
        for number, game in enumerate(log.games, 1):
            frames = [emulator.reset(game.seed)]
            steps = list(_checked_steps(emulator, game, number))
            yield Rollout.of_game(
                spaces.stack_observations(frames + [step.observation for step in steps]),
                spaces.stack,
                spaces.actions.from_env(np.array(game.actions[: len(steps)])),
                np.array([step.reward for step in steps]),
                np.array([step.terminated or step.life_lost for step in steps]),
            )


def replay_scores(log: ActionLog, trusted_id: str | None) -> list[tuple[int, float]]:
    """The steps and score of each game, played under the log's own settings."""
    if ":" in log.env.id and log.env.id != trusted_id:
        raise MenteeError(f"it asks for a module to be imported; if you trust that, add --env {log.env.id}")
    results = []
    with make_emulator(describe(log.env).settings) as emulator:
        for number, game in enumerate(log.games, 1):
            emulator.reset(game.seed)
            rewards = [step.reward for step in _checked_steps(emulator, game, number)]
            results.append((len(rewards), float(sum(rewards))))
    return results


def _checked_steps(emulator: Emulator, game: LoggedGame, number: int) -> Iterator[Step]:
    actions = emulator.spaces.actions
    score = 0.0
    for action in actions.to_env(actions.from_env(np.array(game.actions))):
        step = emulator.step(action)
        score += step.reward
        yield step
        if step.terminated or step.truncated:
            break
    if not math.isclose(score, game.score, rel_tol=1e-4, abs_tol=1e-4):
        raise MenteeError(f"game {number} replays to {score:g}, not to its recorded score of {game.score:g}")
