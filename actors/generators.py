"""Scripted experts, which make demonstrations where no recording is needed."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from mentee.actors.catalogue import make_emulator
from mentee.actors.emulator import Emulator
from mentee.actors.playback import as_rollout
from mentee.core.action_log import LoggedGame
from mentee.core.errors import MenteeError
from mentee.core.rollout import Rollout
from mentee.core.seeds import Purpose, derive_seed
from mentee.core.settings import EnvSettings
from mentee.core.spaces import VECTOR, Arrays

# Picks an action, on the environment's scale.
Expert = Callable[[Arrays], Any]

_TRIES_FOR_EACH_GAME = 5
_LONGEST_DETOUR = 12


class Demonstration(NamedTuple):
    logged: LoggedGame
    rollout: Rollout


def _my_way_home(emulator: Emulator) -> Expert:
    from mentee.actors.planner import Planner

    return Planner(emulator)


def _mountain_car(emulator: Emulator) -> Expert:
    left, right = (0, 2) if emulator.spaces.discrete else np.array([[-1], [1]], np.float32)

    def push_along_the_motion(observation: Arrays) -> Any:
        return right if observation[VECTOR][1] > 0 else left

    return push_along_the_motion


# By name: how the ids that it can play begin, and the expert.
GENERATORS: dict[str, tuple[str, Callable[[Emulator], Expert]]] = {
    "my-way-home-planner": ("VizdoomMyWayHome", _my_way_home),
    "mountain-car-script": ("MountainCar", _mountain_car),
}


def generate(
    name: str, settings: EnvSettings, count: int, run_seed: int, detours: float = 0
) -> Iterator[Demonstration]:
    """`count` games that reach the goal, on seeds that training and evaluation never use.

    With chance `detours`, a step starts a run of one random action. The game teaches what the expert would have done.
    """
    playable, make_expert = GENERATORS[name]
    if not settings.id.startswith(playable):
        raise MenteeError(f"expert.demos: {name} plays {playable}, not {settings.id}.")
    missing = count
    with make_emulator(settings) as emulator:
        if detours and not emulator.spaces.discrete:
            raise MenteeError(f"expert.detours needs discrete actions, which {settings.id} lacks. Set it to 0.")
        expert = make_expert(emulator)
        for attempt in range(count * _TRIES_FOR_EACH_GAME):
            if game := _play(emulator, expert, derive_seed(run_seed, Purpose.DEMONSTRATION, attempt), detours):
                yield game
                if not (missing := missing - 1):
                    return
    raise MenteeError(
        f"expert.demos: {name} too seldom reaches the goal. Raise env.max_steps, or lower env.frame_skip or expert.detours."
    )


def _play(emulator: Emulator, expert: Expert, seed: int, detours: float) -> Demonstration | None:
    rng = np.random.default_rng(seed)
    first = observation = emulator.reset(seed)
    actions: list[Any] = []
    steps, corrections, detour = [], {}, []
    while True:
        action = expert(observation)
        if not detour and rng.random() < detours:
            choices = emulator.spaces.actions
            detour = choices.to_env(rng.integers(choices.width, size=1)) * rng.integers(1, _LONGEST_DETOUR + 1)
        if detour:
            corrections[len(actions)], action = action, detour.pop()
        actions.append(np.asarray(action).tolist())
        steps.append(step := emulator.step(action))
        observation = step.observation
        if step.terminated:
            logged = LoggedGame(
                seed=seed, score=sum(step.reward for step in steps), actions=actions, corrections=corrections
            )
            return Demonstration(logged, as_rollout(emulator.spaces, first, logged, steps))
        if step.truncated:
            return None
