"""Scripted experts, which make demonstrations where no recording is needed."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from mentee.actors.catalogue import make_emulator
from mentee.actors.emulator import Emulator, Step
from mentee.actors.playback import Rendered, as_rollout
from mentee.core.action_log import LoggedGame
from mentee.core.errors import MenteeError
from mentee.core.seeds import Purpose, derive_seed
from mentee.core.settings import Config
from mentee.core.spaces import VECTOR, Arrays

# Picks an action, on the environment's scale.
Expert = Callable[[Arrays], Any]

_TRIES_FOR_EACH_GAME = 5
_LONGEST_DETOUR = 12


class Demonstration(NamedTuple):
    logged: LoggedGame
    rendered: Rendered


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


def generate(name: str, config: Config) -> Iterator[Demonstration]:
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
            first, logged, steps = _play(emulator, expert, seed, detours)
            if steps[-1].terminated:
                rollout = as_rollout(emulator.spaces, first, logged, steps)
                yield Demonstration(logged, Rendered(rollout, emulator.success))
                if not (missing := missing - 1):
                    return
    remedy = "Raise env.max_steps, or lower env.frame_skip or expert.detours."
    raise MenteeError(f"expert.demos: {name} too seldom reaches the goal. {remedy}")


def _play(emulator: Emulator, expert: Expert, seed: int, detours: float) -> tuple[Arrays, LoggedGame, list[Step]]:
    """A detour repeats one random action, while the log notes what the expert would have done."""
    rng, choices = np.random.default_rng(seed), emulator.spaces.actions
    first = observation = emulator.reset(seed)
    actions: list[Any] = []
    detour: list[Any] = []
    steps, corrections = [], {}
    while True:
        action = expert(observation)
        if not detour and rng.random() < detours:
            detour = choices.to_env(rng.integers(choices.width, size=1).repeat(rng.integers(_LONGEST_DETOUR) + 1))
        if detour:
            corrections[len(actions)], action = action, detour.pop()
        actions.append(np.asarray(action).tolist())
        steps.append(step := emulator.step(action))
        observation = step.observation
        if step.terminated or step.truncated:
            score = sum(step.reward for step in steps)
            return first, LoggedGame(seed=seed, score=score, actions=actions, corrections=corrections), steps
