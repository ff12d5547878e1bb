"""Replays action logs into rollouts, through the same emulators that actors use."""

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
    """Return why the log cannot be played under `settings`, or None if it can.

    The log's own settings are only compared, and no environment is made from them. Without `timing`, differences in
    frame skip, sticky actions and no-ops are allowed.
    """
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
        """Record the step that the emulator has just taken."""
        self._steps.append(step)
        if self._trajectory:
            self._trajectory.add(step)

    def finish(self, episode: LoggedEpisode) -> PlayedEpisode:
        """Return what has been recorded, given the log of the episode that was played."""
        played = PlayedEpisode(self._rollout(episode), self._emulator.success, None)
        if not self._trajectory:
            return played
        actions = played_actions(self._emulator.spaces.actions, episode)
        trajectory = self._trajectory.finish(episode.seed, episode.origin, actions, episode.lead_in)
        return played._replace(trajectory=trajectory)

    def _rollout(self, episode: LoggedEpisode) -> Rollout:
        spaces = self._emulator.spaces
        steps = self._steps
        if len(steps) <= episode.first_imitated_step:
            raise MenteeError("an episode ends within its lead_in")
        taught = slice(episode.first_imitated_step, len(steps))
        observations = [self.first_observation, *(step.observation for step in steps)]
        rollout = Rollout.of_episode(
            spaces.stack_observations(observations[episode.first_imitated_step :]),
            spaces.stack,
            spaces.actions.from_env(np.array(episode.actions[taught])),
            np.array([step.reward for step in steps[taught]]),
            np.array([step.terminated or step.life_lost for step in steps[taught]]),
        )
        if not episode.corrections:
            return rollout
        labels = spaces.actions.from_env(np.array(episode.expert_actions()[taught]))
        return replace(rollout, labels=labels[:, None])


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


def describe_recorded_env(recorded: EnvSettings, trusted: EnvSettings | None) -> EnvDescription:
    """Describe the environment that a file names. Refuse one that would run code which `trusted` does not name too."""
    is_trusted = trusted is not None and all(
        getattr(recorded, name) == getattr(trusted, name) for name in ("id", "kwargs", "wrappers")
    )
    if not is_trusted:
        _refuse_code(recorded)
    return describe_env(recorded)


def replay_scores(log: ActionLog, trusted: EnvSettings | None) -> list[tuple[int, float]]:
    """Replay each episode under the log's own settings, and return its length and score."""
    env = log.env.model_copy(update={"size": None, "frame_stack": None})
    results = []
    with make_emulator(describe_recorded_env(env, trusted).settings) as emulator:
        for number, episode in enumerate(log.games, 1):
            emulator.reset(episode.seed, episode.origin)
            rewards = [step.reward for step in checked_steps(emulator, episode, number)]
            results.append((len(rewards), float(sum(rewards))))
    return results


def _refuse_code(env: EnvSettings) -> None:
    """Raise if a file's settings could run code.

    Only the user may name a module or a file, and any text among the kwargs could be a file's name.
    """
    remedy = "if you trust it, give --env an id or a recipe with the same env.id, kwargs and wrappers"
    if ":" in env.id:
        raise MenteeError(f"its env.id, {env.id!r}, asks for a module to be imported; {remedy}")
    if env.wrappers:
        raise MenteeError(f"its env.wrappers ask for code to be run; {remedy}")
    for name, value in env.kwargs.items():
        if not name.isidentifier() or not isinstance(value, int | float):
            raise MenteeError(f"its env.kwargs has {name!r}, which is not a number and could name a program; {remedy}")


def checked_steps(emulator: Emulator, episode: LoggedEpisode, number: int) -> Iterator[Step]:
    """Play an episode's actions in an emulator that has been reset, and yield each step.

    Raise at the end if the score is not the logged one. The error calls the episode by `number`.
    """
    score = 0.0
    for action in played_actions(emulator.spaces.actions, episode):
        step = emulator.step(action)
        score += step.reward
        yield step
        # An episode without a score was recorded elsewhere, where it may have had more time.
        if step.terminated or (step.truncated and episode.score is not None):
            break
    if not episode.has_score(score):
        raise MenteeError(f"episode {number} replays to {score:g}, not to its recorded score of {episode.score:g}")


def played_actions(space: Actions, episode: LoggedEpisode) -> Any:
    """Return an episode's actions in the form that `Emulator.step` takes."""
    logged = np.array(episode.actions, np.float64)
    scaled = space.from_env(logged)
    if not isinstance(space, ContinuousActions):
        return space.to_env(scaled)
    # Do not convert back from the policy's scale, since a simulation can amplify the rounding into another episode.
    return logged.reshape(len(logged), -1).clip(space.low, space.high).astype(space.dtype).reshape(-1, *space.shape)
