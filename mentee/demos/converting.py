"""`demos info` and `demos convert`, and the writing of each format."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mentee.actors.catalogue import Description
from mentee.actors.playback import misfit, own_settings, played_actions, render, replay_scores
from mentee.core.action_log import ActionLog
from mentee.core.errors import MenteeError
from mentee.core.files import users_path, write_atomically
from mentee.core.settings import EnvSettings
from mentee.core.spaces import Spaces
from mentee.demos.provenance import check_declaration
from mentee.demos.reading import read
from mentee.recipes import read_recipe
from mentee.replay.files import blaming, find_files
from mentee.replay.minari_datasets import check_dataset_name, write_dataset
from mentee.replay.npz import npz_bytes
from mentee.replay.recordings import Episode, Recording, episodes_of

if TYPE_CHECKING:
    from mentee.config import Resolved

_STEPS_PER_READ = 500


def inspect(path: Path, recipe: str | None) -> dict[str, Any]:
    """Each game's steps and score and, given a recipe or an id, why the file does not fit it, if it does not."""
    wanted = _resolved(recipe) if recipe else None
    trusted, spaces = (wanted.config.env, wanted.blueprint.spaces) if wanted else (None, None)
    steps: list[int] = []
    scores: list[float | None] = []
    misfits = []
    for file in find_files(users_path(path)):
        with blaming(file):
            content = read(file, trusted)
            parts = replay_scores(content, trusted) if isinstance(content, ActionLog) else _sums(content, spaces)
            for length, score in parts:
                steps.append(length)
                scores.append(score)
        if wanted and (problem := _misfit(file, content, wanted)):
            misfits.append(f"{file} does not fit {recipe} as it is: {problem}.")
    return {"episodes": len(steps), "steps": steps, "scores": scores, "misfits": misfits}


def convert(source: Path, target: Path, recipe: str | None) -> None:
    """A recipe or an id names the game where the file does not, and gives the size at which a log is drawn."""
    refuse_to_replace(target)
    resolved = _resolved(recipe) if recipe else None
    wanted = resolved and Description(resolved.config.env, resolved.blueprint.spaces, None)
    trusted = wanted.settings if wanted else None
    if find_files(source) != [source]:
        raise MenteeError(f"{source} is a folder of files. Convert them one at a time.")
    with blaming(source):
        content = read(source, trusted)
        if isinstance(content, Recording) and is_log(target):
            raise MenteeError("it holds observations, and no seeds from which an action log could play them again")
        if isinstance(content, Recording) and content.games:
            raise MenteeError("it has initial states, from which it is played again; give --env")
        if wanted and isinstance(content, Recording) and content.declaration and not content.env:
            check_declaration(content.declaration, wanted.settings, wanted.spaces)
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
        return _write_episodes(_drawn(content, environment), environment.settings, target, environment.spaces)
    spaces = environment.spaces if environment else None
    return _write_episodes(content.episodes(spaces), content.env, target, spaces)


def _write_episodes(episodes: Iterable[Episode], env: EnvSettings | None, target: Path, spaces: Spaces | None) -> None:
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


def _drawn(log: ActionLog, environment: Description) -> Iterator[Episode]:
    games, spaces = list(enumerate(log.games, 1)), environment.spaces
    for game, (rollout, _) in zip(log.games, render(games, environment.settings), strict=True):
        actions = np.array(played_actions(spaces.actions, game))
        yield from episodes_of(rollout, actions[game.first_taught :], spaces)


def _sums(recording: Recording, spaces: Spaces | None) -> Iterator[tuple[int, float | None]]:
    """The length and score of each episode. All its arrays are read, so that any damage shows."""
    for steps in recording.structures(spaces):
        for span in steps.spans(_STEPS_PER_READ):
            steps.actions(span)
            steps.observations(span)
        lengths, scores = steps.lengths_and_scores()
        yield from zip(lengths.tolist(), [None] * len(lengths) if scores is None else scores.tolist(), strict=True)


def _misfit(file: Path, content: ActionLog | Recording, wanted: "Resolved") -> str | None:
    from mentee.demos.loading import Demonstrations

    if isinstance(content, ActionLog):
        return misfit(content, wanted.config.env)
    try:
        again = read(file, None)
        assert isinstance(again, Recording)
        for _ in Demonstrations(wanted.config, wanted.blueprint.spaces).pieces(again):
            pass
    except MenteeError as error:
        return str(error)
    return None


def _resolved(recipe: str) -> "Resolved":
    # The algorithms' settings come with PyTorch, which the rest of `demos info` does without.
    from mentee.config import resolve

    return resolve(read_recipe(recipe), {})
