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
    """Write an action log (.json), an .npz file or a Minari dataset. The last two need a log to be played first."""
    if isinstance(content, Recording):
        spaces = environment.spaces if environment else None
        _write_episodes(content.episodes(spaces), content.env, target, spaces)
    elif is_log(target):
        write_atomically(target, content.model_dump_json().encode())
    elif any(episode.corrections for episode in content.games):
        raise MenteeError("it has corrections, which only an action log can hold")
    else:
        assert environment
        _write_episodes(_play_to_arrays(content, environment), environment.settings, target, environment.spaces)


def _write_episodes(
    episodes: Iterable[EpisodeArrays], env: EnvSettings | None, target: Path, spaces: Spaces | None
) -> None:
    if target.suffix.lower() == ".npz":
        write_atomically(target, npz_bytes(episodes, env))
    elif spaces:
        write_dataset(target, episodes, env, spaces)
    else:
        raise MenteeError("it does not say which environment it is from, and Minari needs its actions; give --env")


def is_log(target: Path) -> bool:
    return target.suffix.lower() == ".json"


def check_new_target(target: Path) -> None:
    """Raise unless `target` is a new path, in a format that can be written."""
    if not is_log(target) and target.suffix.lower() != ".npz":
        check_dataset_name(target)
    if target.exists():
        raise MenteeError(f"{target} exists already. Choose another name, or remove it.")


def _play_to_arrays(log: ActionLog, environment: EnvDescription) -> Iterator[EpisodeArrays]:
    spaces = environment.spaces
    playback = play_back(enumerate(log.games, 1), environment.settings)
    for logged, played in zip(log.games, playback, strict=True):
        actions = np.array(played_actions(spaces.actions, logged))
        yield from episodes_of(played.rollout, actions[logged.first_imitated_step :], spaces)
