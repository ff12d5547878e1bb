"""Scripted experts, which make demonstrations where no recording is needed."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from mentee.actors.curriculum.cells import CellMapper
from mentee.actors.envs.base import Emulator
from mentee.actors.envs.factory import make_emulator
from mentee.core.errors import MenteeError
from mentee.core.seeds import Purpose, derive_seed
from mentee.core.settings import MAZE_PLANNER, MOUNTAIN_CAR_SCRIPT, Config
from mentee.core.spaces import VECTOR, Arrays
from mentee.demos.logs.action_log import LoggedEpisode
from mentee.demos.logs.playback import EpisodeRecorder, PlayedEpisode

# Picks an action, on the environment's scale.
Expert = Callable[[Arrays], Any]

_TRIES_FOR_EACH_GAME = 5
_LONGEST_DETOUR = 12


def _my_way_home(emulator: Emulator) -> Expert:
    from mentee.demos.create.maze_planner import Planner

    return Planner(emulator)


def _mountain_car(emulator: Emulator) -> Expert:
    left, right = (0, 2) if emulator.spaces.discrete else np.array([[-1], [1]], np.float32)

    def push_along_the_motion(observation: Arrays) -> Any:
        return right if observation[VECTOR][1] > 0 else left

    return push_along_the_motion


# By name: how the ids that it can play begin, and the expert.
GENERATORS: dict[str, tuple[str, Callable[[Emulator], Expert]]] = {
    MAZE_PLANNER: ("VizdoomMyWayHome", _my_way_home),
    MOUNTAIN_CAR_SCRIPT: ("MountainCar", _mountain_car),
}


def generate(
    name: str, config: Config, cells: CellMapper | None = None
) -> Iterator[tuple[LoggedEpisode, PlayedEpisode]]:
    """`expert.episodes` games that reach the goal, on seeds that training and evaluation never use."""
    playable, make_expert = GENERATORS[name]
    if not config.env.id.startswith(playable):
        raise MenteeError(f"expert.demos: {name} plays {playable}, not {config.env.id}.")
    missing, detours = config.expert.episodes, config.expert.detours
    with make_emulator(config.env) as emulator:
        if detours and not emulator.spaces.discrete:
            raise MenteeError(f"expert.detours needs discrete actions, which {config.env.id} lacks. Set it to 0.")
        expert = make_expert(emulator)
        for attempt in range(missing * _TRIES_FOR_EACH_GAME):
            seed = derive_seed(config.seed, Purpose.DEMONSTRATION, attempt)
            recorder = EpisodeRecorder(emulator, seed, cells=cells)
            if logged := _play(emulator, recorder, expert, seed, detours):
                yield logged, recorder.finish(logged)
                missing -= 1
                if not missing:
                    return
    remedy = "Raise env.max_steps, or lower env.frame_skip or expert.detours."
    raise MenteeError(f"expert.demos: {name} too seldom reaches the goal. {remedy}")


def _play(
    emulator: Emulator, recorder: EpisodeRecorder, expert: Expert, seed: int, detours: float
) -> LoggedEpisode | None:
    """Play one episode, and return its log unless it runs out of time.

    A detour repeats one random action, while the log notes what the expert would have done.
    """
    rng, space = np.random.default_rng(seed), emulator.spaces.actions
    observation = recorder.first_observation
    actions: list[Any] = []
    detour: list[Any] = []
    corrections = {}
    score = 0.0
    while True:
        action = expert(observation)
        if not detour and rng.random() < detours:
            detour = space.to_env(rng.integers(space.width, size=1).repeat(rng.integers(_LONGEST_DETOUR) + 1))
        if detour:
            corrections[len(actions)] = action
            action = detour.pop()
        actions.append(action)
        step = emulator.step(action)
        recorder.add(step)
        observation = step.observation
        score += step.reward
        if step.terminated:
            return LoggedEpisode.of(seed, score, actions, corrections=corrections)
        if step.truncated:
            return None
