"""Reads demonstrations in JSON: Mentee's own action logs, and Atari button recordings."""

import json
from pathlib import Path
from typing import Annotated

from pydantic import Field

from mentee.core.errors import MenteeError
from mentee.core.settings import Count, EnvSettings, Section
from mentee.demos.logs.action_log import FORMAT_VERSION, ActionLog, atari_log

_LONGEST_RECORDING_FRAMES = 10_000_000


def read_json(path: Path, env: EnvSettings | None) -> ActionLog:
    """Read an action log or a button recording. Both name their own environment, so `env` is not needed."""
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise MenteeError(f"it is damaged, or not JSON ({error})") from None
    if not isinstance(content, dict):
        raise MenteeError("it is not an action log, which is a JSON object with env and games")
    if "rom" in content:
        return _ButtonRecording.model_validate(content).as_action_log()
    version = content.get("version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise MenteeError(f"it has version {version}, from a newer Mentee")
    return ActionLog.model_validate(content)


class _ButtonRecording(Section):
    """One Atari episode from a reset, as pairs of [ALE action name, frames held]."""

    rom: str
    frames: Annotated[int, Field(le=_LONGEST_RECORDING_FRAMES)]
    score: float
    actions: list[tuple[str, Count]]

    def as_action_log(self) -> ActionLog:
        from ale_py import Action

        if unknown := {name for name, _ in self.actions} - Action.__members__.keys():
            raise MenteeError(f"ALE has no action {min(unknown)}")
        if sum(held for _, held in self.actions) != self.frames:
            raise MenteeError(f"its actions do not add up to {self.frames} frames")
        actions = [Action.__members__[name].value for name, held in self.actions for _ in range(held)]
        return atari_log(self.rom, actions, self.score)
