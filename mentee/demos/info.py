"""`demos info`: lists the episodes in a file, and says whether it fits an environment."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mentee.config.recipes import read_recipe
from mentee.core.errors import MenteeError
from mentee.core.spaces import Spaces
from mentee.core.system.files import users_path
from mentee.demos.arrays.recording import Recording
from mentee.demos.formats.reader import find_files, naming_the_file, read
from mentee.demos.logs.action_log import ActionLog
from mentee.demos.logs.playback import misfit, replay_scores

if TYPE_CHECKING:
    from mentee.config.resolve import Resolved

_STEPS_PER_READ = 500


def inspect(path: Path, recipe: str | None) -> dict[str, Any]:
    """Return each episode's steps and score and, given a recipe or an id, any reasons why the files do not fit it."""
    wanted = resolve_recipe(recipe) if recipe else None
    trusted = wanted.config.env if wanted else None
    spaces = wanted.policy_spec.spaces if wanted else None
    steps: list[int] = []
    scores: list[float | None] = []
    misfits = []
    for file in find_files(users_path(path)):
        with naming_the_file(file):
            content = read(file, trusted)
            episodes = (
                replay_scores(content, trusted) if isinstance(content, ActionLog) else _read_scores(content, spaces)
            )
            for length, score in episodes:
                steps.append(length)
                scores.append(score)
        if wanted and (problem := _misfit(file, content, wanted)):
            misfits.append(f"{file} does not fit {recipe} as it is: {problem}.")
    return {"episodes": len(steps), "steps": steps, "scores": scores, "misfits": misfits}


def _read_scores(recording: Recording, spaces: Spaces | None) -> Iterator[tuple[int, float | None]]:
    """Yield the length and score of each episode. All its arrays are read, so that any damage shows."""
    for table in recording.episode_tables(spaces):
        for span in table.spans(_STEPS_PER_READ):
            table.actions(span)
            table.observations(span)
        lengths, scores = table.lengths_and_scores()
        known_scores = [None] * len(lengths) if scores is None else scores.tolist()
        yield from zip(lengths.tolist(), known_scores, strict=True)


def _misfit(file: Path, content: ActionLog | Recording, wanted: Resolved) -> str | None:
    """Return why a run with these settings could not use the file, or None if it could."""
    from mentee.demos.dataset import DemoDataset

    if isinstance(content, ActionLog):
        return misfit(content, wanted.config.env)
    try:
        again = read(file, None)  # a recording's tables can be read only once
        assert isinstance(again, Recording)
        for _ in DemoDataset(wanted.config, wanted.policy_spec.spaces).pieces(again):
            pass
    except MenteeError as error:
        return str(error)
    return None


def resolve_recipe(recipe: str) -> Resolved:
    # The algorithms' settings come with PyTorch, which the rest of `demos info` does without.
    from mentee.config.resolve import resolve

    return resolve(read_recipe(recipe), {})
