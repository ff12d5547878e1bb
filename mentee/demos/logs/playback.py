"""Turns action logs into pixels, through the emulators that actors use."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mentee.actors.curriculum.cells import CellMapper
from mentee.actors.curriculum.start_states import DemoTrajectory, TrajectoryBuilder
from mentee.actors.envs.base import Emulator, InitialState, Step
from mentee.actors.envs.factory import EnvDescription, describe_env, make_emulator, make_unlimited, with_defaults
from mentee.core.actions import Actions, ContinuousActions
from mentee.core.errors import MenteeError
from mentee.core.rollout import Rollout
from mentee.core.settings import EnvSettings
from mentee.demos.logs.action_log import ActionLog, LoggedEpisode


def misfit(log: ActionLog, settings: EnvSettings, timing: bool = True) -> str | None:
    """Why the log cannot be played under `settings`, if it cannot. Its own are only compared with those."""
    recorded = with_defaults(log.env) if log.env.id == settings.id else log.env
    return recorded.misfit(settings, timing)


class PlayedEpisode(NamedTuple):
    """A demonstration that has been played through an emulator."""

    rollout: Rollout
    success: bool | None  # if the environment says
    trajectory: DemoTrajectory | None  # if the curriculum needs one


class EpisodeRecorder:
    """Resets an emulator, and keeps all that training needs of the episode that is then played in it.

    Given `cells`, that includes the curriculum's trajectory, so that nothing has to be emulated a second time.
    """

    def __init__(
        self,
        emulator: Emulator,
        seed: int,
        initial_state: InitialState | None = None,
        cells: CellMapper | None = None,
        length: int | None = None,
    ) -> None:
        self.first_observation = emulator.reset(seed, initial_state)
        self._emulator = emulator
        self._steps: list[Step] = []
        self._trajectory = TrajectoryBuilder(emulator, cells, length) if cells else None

    def add(self, step: Step) -> None:
        self._steps.append(step)
        if self._trajectory:
            self._trajectory.add(step)

    def finish(self, episode: LoggedEpisode) -> PlayedEpisode:
        """`episode` is the log of what was played."""
        played = PlayedEpisode(self._rollout(episode), self._emulator.success, None)
        if not self._trajectory:
            return played
        actions = played_actions(self._emulator.spaces.actions, episode)
        return played._replace(
            trajectory=self._trajectory.finish(episode.seed, episode.origin, actions, episode.lead_in)
        )

    def _rollout(self, episode: LoggedEpisode) -> Rollout:
        spaces, steps = self._emulator.spaces, self._steps
        if len(steps) <= episode.first_taught:
            raise MenteeError("a game ends within its lead_in")
        taught = slice(episode.first_taught, len(steps))
        observations = [self.first_observation, *(step.observation for step in steps)]
        rollout = Rollout.of_episode(
            spaces.stack_observations(observations[episode.first_taught :]),
            spaces.stack,
            spaces.actions.from_env(np.array(episode.actions[taught])),
            np.array([step.reward for step in steps[taught]]),
            np.array([step.terminated or step.life_lost for step in steps[taught]]),
        )
        if not episode.corrections:
            return rollout
        return replace(rollout, labels=spaces.actions.from_env(np.array(episode.taught_actions()[taught]))[:, None])


def play_back(
    episodes: Iterable[tuple[int, LoggedEpisode]], settings: EnvSettings, cells: CellMapper | None = None
) -> Iterator[PlayedEpisode]:
    """Play logged episodes through an emulator. Each comes with the number that an error should call it by."""
    with make_unlimited(settings) as emulator:
        for number, episode in episodes:
            recorder = EpisodeRecorder(emulator, episode.seed, episode.origin, cells, len(episode.actions))
            for step in checked_steps(emulator, episode, number):
                recorder.add(step)
            yield recorder.finish(episode)


def own_settings(recorded: EnvSettings, trusted: EnvSettings | None) -> EnvDescription:
    """The environment that a file names, if making it runs no code that the user has not named too."""
    if trusted is None or any(
        getattr(recorded, name) != getattr(trusted, name) for name in ("id", "kwargs", "wrappers")
    ):
        _refuse_code(recorded)
    return describe_env(recorded)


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


def checked_steps(emulator: Emulator, game: LoggedEpisode, number: int) -> Iterator[Step]:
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


def played_actions(space: Actions, game: LoggedEpisode) -> Any:
    logged = np.array(game.actions, np.float64)
    scaled = space.from_env(logged)
    if not isinstance(space, ContinuousActions):
        return space.to_env(scaled)
    # Not by way of the policy's scale: a simulation can turn that rounding into another game.
    return logged.reshape(len(logged), -1).clip(space.low, space.high).astype(space.dtype).reshape(-1, *space.shape)
