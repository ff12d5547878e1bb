"""Turns action logs into pixels, through the emulators that actors use."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mentee.actors.catalogue import Description, describe, make_emulator, make_unlimited, with_defaults
from mentee.actors.emulator import Emulator, Step
from mentee.core.action_log import ActionLog, LoggedGame, differences
from mentee.core.actions import Actions, ContinuousActions
from mentee.core.errors import MenteeError
from mentee.core.rollout import Rollout
from mentee.core.settings import EnvSettings
from mentee.core.spaces import Arrays, Spaces


def misfit(log: ActionLog, settings: EnvSettings, timing: bool = True) -> str | None:
    """Why the log cannot be played under `settings`, if it cannot. Its own are only compared with those."""
    found = differences(with_defaults(log.env) if log.env.id == settings.id else log.env, settings, timing)
    return f"it was recorded under other settings: {'; '.join(found)}" if found else None


class Rendered(NamedTuple):
    rollout: Rollout
    success: bool | None  # if the environment says


def render(games: Iterable[tuple[int, LoggedGame]], settings: EnvSettings) -> Iterator[Rendered]:
    """Each game comes with the number that an error should call it by."""
    with make_unlimited(settings) as emulator:
        for number, game in games:
            first = emulator.reset(game.seed, game.origin)
            steps = list(checked_steps(emulator, game, number))
            yield Rendered(as_rollout(emulator.spaces, first, game, steps), emulator.success)


def as_rollout(spaces: Spaces, first: Arrays, game: LoggedGame, steps: list[Step]) -> Rollout:
    if len(steps) <= game.first_taught:
        raise MenteeError("a game ends within its lead_in")
    shown = slice(game.first_taught, len(steps))
    rollout = Rollout.of_game(
        spaces.stack_observations([first, *(step.observation for step in steps)][game.first_taught :]),
        spaces.stack,
        spaces.actions.from_env(np.array(game.actions[shown])),
        np.array([step.reward for step in steps[shown]]),
        np.array([step.terminated or step.life_lost for step in steps[shown]]),
    )
    if not game.corrections:
        return rollout
    return replace(rollout, labels=spaces.actions.from_env(np.array(game.taught_actions()[shown]))[:, None])


def own_settings(recorded: EnvSettings, trusted: EnvSettings | None) -> Description:
    """The environment that a file names, if making it runs no code that the user has not named too."""
    if trusted is None or any(
        getattr(recorded, name) != getattr(trusted, name) for name in ("id", "kwargs", "wrappers")
    ):
        _refuse_code(recorded)
    return describe(recorded)


def replay_scores(log: ActionLog, trusted: EnvSettings | None) -> list[tuple[int, float]]:
    """The steps and score of each game, played under the log's own settings."""
    env = log.env.model_copy(update={"size": None, "frame_stack": None})
    results = []
    with make_emulator(own_settings(env, trusted).settings) as emulator:
        for number, game in enumerate(log.games, 1):
            emulator.reset(game.seed, game.origin)
            rewards = [step.reward for step in checked_steps(emulator, game, number)]
            results.append((len(rewards), float(sum(rewards))))
    return results


def _refuse_code(env: EnvSettings) -> None:
    """Only the user may name a module or a file, and any text among the kwargs could be a file's name."""
    remedy = "if you trust it, give --env an id or a recipe with the same env.id, kwargs and wrappers"
    if ":" in env.id:
        raise MenteeError(f"its env.id, {env.id!r}, asks for a module to be imported; {remedy}")
    if env.wrappers:
        raise MenteeError(f"its env.wrappers ask for code to be run; {remedy}")
    for name, value in env.kwargs.items():
        if not name.isidentifier() or not isinstance(value, int | float):
            raise MenteeError(f"its env.kwargs has {name!r}, which is not a number and could name a program; {remedy}")


def checked_steps(emulator: Emulator, game: LoggedGame, number: int) -> Iterator[Step]:
    score = 0.0
    for action in played_actions(emulator.spaces.actions, game):
        step = emulator.step(action)
        score += step.reward
        yield step
        # A game without a score was recorded elsewhere, where it may have had more time.
        if step.terminated or (step.truncated and game.score is not None):
            break
    if not game.has_score(score):
        raise MenteeError(f"game {number} replays to {score:g}, not to its recorded score of {game.score:g}")


def played_actions(space: Actions, game: LoggedGame) -> Any:
    logged = np.array(game.actions, np.float64)
    scaled = space.from_env(logged)
    if not isinstance(space, ContinuousActions):
        return space.to_env(scaled)
    # Not by way of the policy's scale: a simulation can turn that rounding into another game.
    return logged.reshape(len(logged), -1).clip(space.low, space.high).astype(space.dtype).reshape(-1, *space.shape)
