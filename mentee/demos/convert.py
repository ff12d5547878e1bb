"""`demos convert`: rewrites demonstrations from one format into another."""

from pathlib import Path

from mentee.actors.envs.factory import EnvDescription
from mentee.core.errors import MenteeError
from mentee.demos.arrays.recording import Recording
from mentee.demos.formats.reader import find_files, naming_the_file, read
from mentee.demos.formats.writer import check_new_target, is_log, write
from mentee.demos.info import resolve_recipe
from mentee.demos.logs.action_log import ActionLog
from mentee.demos.logs.playback import describe_recorded_env, misfit
from mentee.demos.provenance import check_declaration


def convert(source: Path, target: Path, recipe: str | None) -> None:
    """Write the demonstrations in `source` to `target`, in the format that its name asks for.

    `recipe`, which may be an id, names the environment where the file does not, and gives the size of a log's frames.
    """
    check_new_target(target)
    wanted = None
    if recipe:
        resolved = resolve_recipe(recipe)
        wanted = EnvDescription(resolved.config.env, resolved.policy_spec.spaces, None)
    trusted = wanted.settings if wanted else None
    if find_files(source) != [source]:
        raise MenteeError(f"{source} is a folder of files. Convert them one at a time.")
    with naming_the_file(source):
        content = read(source, trusted)
        if isinstance(content, Recording):
            if is_log(target):
                raise MenteeError("it holds observations, and no seeds from which an action log could play them again")
            if content.has_initial_states:
                raise MenteeError("it has initial states, from which it is played again; give --env")
            if wanted and content.declaration and not content.env:
                check_declaration(content.declaration, wanted.settings, wanted.spaces)
        # Without an environment that fits, use the one that the file names.
        if not wanted or (isinstance(content, ActionLog) and misfit(content, wanted.settings)):
            needs_spaces = isinstance(content, ActionLog) or target.suffix.lower() != ".npz"
            wanted = describe_recorded_env(content.env, trusted) if content.env and needs_spaces else None
        write(content, target, wanted)
