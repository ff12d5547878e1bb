"""Opens a demonstration file of any format. It does without PyTorch, so that `demos info` starts at once."""

from pathlib import Path

from mentee.actors.playback import misfit
from mentee.actors.presses import as_action_log
from mentee.core.action_log import ActionLog, Presses
from mentee.core.errors import MenteeError
from mentee.core.settings import EnvSettings
from mentee.replay.files import blaming, open_file
from mentee.replay.recordings import Recording


def read(file: Path, env: EnvSettings | None) -> ActionLog | Recording:
    """`env` is where to play a file that does not say."""
    content = open_file(file)
    if isinstance(content, Presses):
        return as_action_log(content, file, env.id if env else None)
    if isinstance(content, Recording) and content.games and env:
        return ActionLog(env=env, games=list(content.games))
    return content


def read_log(file: Path, settings: EnvSettings, timing: bool = True) -> ActionLog:
    """One that fits these settings or, without `timing`, that a search could make fit."""
    with blaming(file):
        if not isinstance(log := read(file, settings), ActionLog):
            raise MenteeError("it holds observations, and only an action log can be played again")
        if problem := misfit(log, settings, timing):
            raise MenteeError(problem)
    return log
