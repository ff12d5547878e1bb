"""Writes demonstrations, in the format that a file's name asks for."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from mentee.actors.envs.factory import EnvDescription
from mentee.core.errors import MenteeError
from mentee.core.settings import EnvSettings
from mentee.core.spaces import Spaces
from mentee.core.system.files import write_atomically
from mentee.demos.arrays.recording import EpisodeArrays, Recording, episodes_of
from mentee.demos.formats.minari import check_dataset_name, write_dataset
from mentee.demos.formats.npz import npz_bytes
from mentee.demos.logs.action_log import ActionLog
from mentee.demos.logs.playback import play_back, played_actions


def write(content: ActionLog | Recording, target: Path, environment: EnvDescription | None) -> None:
    """In the format that the target's name asks for."""
    if isinstance(content, ActionLog):
        if is_log(target):
            return write_atomically(target, content.model_dump_json().encode())
        if any(game.corrections for game in content.games):
            raise MenteeError("it has corrections, which only an action log can hold")
        assert environment
        return _write_episodes(_drawn(content, environment), environment.settings, target, environment.spaces)
    spaces = environment.spaces if environment else None
    return _write_episodes(content.episodes(spaces), content.env, target, spaces)


def _write_episodes(
    episodes: Iterable[EpisodeArrays], env: EnvSettings | None, target: Path, spaces: Spaces | None
) -> None:
    if target.suffix.lower() == ".npz":
        return write_atomically(target, npz_bytes(episodes, env))
    if not spaces:
        raise MenteeError("it does not say which environment it is from, and Minari needs its actions; give --env")
    return write_dataset(target, episodes, env, spaces)


def is_log(target: Path) -> bool:
    return target.suffix.lower() == ".json"


def refuse_to_replace(target: Path) -> None:
    if not is_log(target) and target.suffix.lower() != ".npz":
        check_dataset_name(target)
    if target.exists():
        raise MenteeError(f"{target} exists already. Choose another name, or remove it.")


def _drawn(log: ActionLog, environment: EnvDescription) -> Iterator[EpisodeArrays]:
    games, spaces = list(enumerate(log.games, 1)), environment.spaces
    for game, (rollout, *_) in zip(log.games, play_back(games, environment.settings), strict=True):
        actions = np.array(played_actions(spaces.actions, game))
        yield from episodes_of(rollout, actions[game.first_taught :], spaces)
