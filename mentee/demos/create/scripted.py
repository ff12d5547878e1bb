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

_ATTEMPTS_PER_EPISODE = 5
_LONGEST_DETOUR = 12


def _my_way_home(emulator: Emulator) -> Expert:
    from mentee.demos.create.maze_planner import MazePlanner

    return MazePlanner(emulator)


def _mountain_car(emulator: Emulator) -> Expert:
    left, right = (0, 2) if emulator.spaces.discrete else np.array([[-1], [1]], np.float32)

    def push_along_the_motion(observation: Arrays) -> Any:
        return right if observation[VECTOR][1] > 0 else left

    return push_along_the_motion


# For each scripted expert's name: the prefix of the environment ids that it can play, and a function that makes it.
GENERATORS: dict[str, tuple[str, Callable[[Emulator], Expert]]] = {
    MAZE_PLANNER: ("VizdoomMyWayHome", _my_way_home),
    MOUNTAIN_CAR_SCRIPT: ("MountainCar", _mountain_car),
}


def generate(
    name: str, config: Config, cells: CellMapper | None = None
) -> Iterator[tuple[LoggedEpisode, PlayedEpisode]]:
    """Yield `expert.episodes` episodes in which a scripted expert reaches the goal, each as a log and as played.

    Their seeds are ones that training and evaluation never use.
    """
    id_prefix, make_expert = GENERATORS[name]
    if not config.env.id.startswith(id_prefix):
        raise MenteeError(f"expert.demos: {name} plays {id_prefix}, not {config.env.id}.")
    missing = config.expert.episodes
    detours = config.expert.detours
    with make_emulator(config.env) as emulator:
        if detours and not emulator.spaces.discrete:
            raise MenteeError(f"expert.detours needs discrete actions, which {config.env.id} lacks. Set it to 0.")
        expert = make_expert(emulator)
        for attempt in range(missing * _ATTEMPTS_PER_EPISODE):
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
    rng = np.random.default_rng(seed)
    space = emulator.spaces.actions
    observation = recorder.first_observation
    actions: list[Any] = []
    detour: list[Any] = []
    corrections = {}
    score = 0.0
    while True:
        action = expert(observation)
        if not detour and rng.random() < detours:
            random_action = rng.integers(space.width, size=1)
            length = rng.integers(_LONGEST_DETOUR) + 1
            detour = space.to_env(random_action.repeat(length))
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
