"""`demos info`: the episodes in a file, and whether it fits an environment."""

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
    """Each game's steps and score and, given a recipe or an id, why the file does not fit it, if it does not."""
    wanted = resolve_recipe(recipe) if recipe else None
    trusted, spaces = (wanted.config.env, wanted.policy_spec.spaces) if wanted else (None, None)
    steps: list[int] = []
    scores: list[float | None] = []
    misfits = []
    for file in find_files(users_path(path)):
        with naming_the_file(file):
            content = read(file, trusted)
            parts = replay_scores(content, trusted) if isinstance(content, ActionLog) else _sums(content, spaces)
            for length, score in parts:
                steps.append(length)
                scores.append(score)
        if wanted and (problem := _misfit(file, content, wanted)):
            misfits.append(f"{file} does not fit {recipe} as it is: {problem}.")
    return {"episodes": len(steps), "steps": steps, "scores": scores, "misfits": misfits}


def _sums(recording: Recording, spaces: Spaces | None) -> Iterator[tuple[int, float | None]]:
    """The length and score of each episode. All its arrays are read, so that any damage shows."""
    for steps in recording.structures(spaces):
        for span in steps.spans(_STEPS_PER_READ):
            steps.actions(span)
            steps.observations(span)
        lengths, scores = steps.lengths_and_scores()
        yield from zip(lengths.tolist(), [None] * len(lengths) if scores is None else scores.tolist(), strict=True)


def _misfit(file: Path, content: ActionLog | Recording, wanted: "Resolved") -> str | None:
    from mentee.demos.dataset import DemoDataset

    if isinstance(content, ActionLog):
        return misfit(content, wanted.config.env)
    try:
        again = read(file, None)
        assert isinstance(again, Recording)
        for _ in DemoDataset(wanted.config, wanted.policy_spec.spaces).pieces(again):
            pass
    except MenteeError as error:
        return str(error)
    return None


def resolve_recipe(recipe: str) -> "Resolved":
    # The algorithms' settings come with PyTorch, which the rest of `demos info` does without.
    from mentee.config.resolve import resolve

    return resolve(read_recipe(recipe), {})
