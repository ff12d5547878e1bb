"""`demos info` and `demos convert`, and the writing of each format."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from mentee.actors.catalogue import Description
from mentee.actors.playback import misfit, own_settings, played_actions, render, replay_scores
from mentee.core.action_log import ActionLog
from mentee.core.errors import MenteeError
from mentee.core.files import users_path, write_atomically
from mentee.demos.reading import read
from mentee.recipes import read_recipe
from mentee.replay.files import blaming, find_files
from mentee.replay.minari_datasets import check_dataset_name, write_dataset
from mentee.replay.npz import npz_bytes
from mentee.replay.recordings import Episode, Recording, episodes_of


def inspect(path: Path, recipe: str | None) -> dict[str, Any]:
    """Each game's steps and score and, given a recipe or an id, why the file does not fit it, if it does not."""
    wanted = _environment(recipe) if recipe else None
    trusted = wanted.settings if wanted else None
    games: list[tuple[int, float | None]] = []
    misfits = []
    for file in find_files(users_path(path)):
        with blaming(file):
            content = read(file, trusted)
            if isinstance(content, ActionLog):
                games += replay_scores(content, trusted)
            else:
                games += [(len(episode["actions"]), _score(episode)) for episode in content.episodes]
        if wanted and (problem := _misfit(file, content, wanted)):
            misfits.append(f"{file} does not fit {recipe} as it is: {problem}.")
    steps, scores = [steps for steps, _ in games], [score for _, score in games]
    return {"episodes": len(games), "steps": steps, "scores": scores, "misfits": misfits}


def convert(source: Path, target: Path, recipe: str | None) -> None:
    """A recipe or an id names the game where the file does not, and gives the size at which a log is drawn."""
    refuse_to_replace(target)
    wanted = _environment(recipe) if recipe else None
    trusted = wanted.settings if wanted else None
    if find_files(source) != [source]:
        raise MenteeError(f"{source} is a folder of files. Convert them one at a time.")
    with blaming(source):
        content = read(source, trusted)
        if isinstance(content, Recording) and is_log(target):
            raise MenteeError("it holds observations, and no seeds from which an action log could play them again")
        if isinstance(content, Recording) and content.games:
            raise MenteeError("it has initial states, from which it is played again; give --env")
        if not wanted or (isinstance(content, ActionLog) and misfit(content, wanted.settings)):
            needs_spaces = isinstance(content, ActionLog) or target.suffix.lower() != ".npz"
            wanted = own_settings(content.env, trusted) if content.env and needs_spaces else None
        write(content, target, wanted)


def write(content: ActionLog | Recording, target: Path, environment: Description | None) -> None:
    """In the format that the target's name asks for."""
    if isinstance(content, ActionLog):
        if is_log(target):
            return write_atomically(target, content.model_dump_json().encode())
        if any(game.corrections for game in content.games):
            raise MenteeError("it has corrections, which only an action log can hold")
        assert environment
        content = Recording(environment.settings, _drawn(content, environment))
    if target.suffix.lower() == ".npz":
        return write_atomically(target, npz_bytes(content))
    if not environment:
        raise MenteeError("it does not say which environment it is from, and Minari needs its actions; give --env")
    return write_dataset(target, content, environment.spaces)


def is_log(target: Path) -> bool:
    return target.suffix.lower() == ".json"


def refuse_to_replace(target: Path) -> None:
    if not is_log(target) and target.suffix.lower() != ".npz":
        check_dataset_name(target)
    if target.exists():
        raise MenteeError(f"{target} exists already. Choose another name, or remove it.")


def _drawn(log: ActionLog, environment: Description) -> Iterator[Episode]:
    games, spaces = list(enumerate(log.games, 1)), environment.spaces
    for (number, game), (rollout, _) in zip(games, render(games, environment.settings), strict=True):
        actions = np.array(played_actions(spaces.actions, game, number))
        yield from episodes_of(rollout, actions[game.first_taught :], spaces)


def _score(episode: Episode) -> float | None:
    return float(episode["rewards"].sum(dtype=np.float64)) if "rewards" in episode else None


def _misfit(file: Path, content: ActionLog | Recording, wanted: Description) -> str | None:
    if isinstance(content, ActionLog):
        return misfit(content, wanted.settings)
    try:
        again = read(file, None)
        assert isinstance(again, Recording)
        for _ in again.rollouts(wanted.settings, wanted.spaces):
            pass
    except MenteeError as error:
        return str(error)
    return None


def _environment(recipe: str) -> Description:
    # The algorithms' settings come with PyTorch, which the rest of `demos info` does without.
    from mentee.config import resolve

    config, blueprint, _ = resolve(read_recipe(recipe), {})
    return Description(config.env, blueprint.spaces, None)
