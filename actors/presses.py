"""Makes an action log of a recording from an older ALE, which counted a few more idle frames at the start."""

import re
from pathlib import Path

from mentee.actors.catalogue import describe, make_emulator
from mentee.actors.registry import find_spec
from mentee.core.action_log import ActionLog, Presses, atari_log
from mentee.core.errors import MenteeError

_IDLE_FRAMES_TO_DROP = (0, 4, 1, 2, 3, 5, 6, 7, 8)


def as_action_log(presses: Presses, file: Path, env_id: str | None) -> ActionLog:
    """The game is that of `env_id` or, without one, the one that the file is named after."""
    from ale_py import Action

    rom = _rom_of(env_id) if env_id else _rom_named(file.stem)
    settings = describe(atari_log(rom, [0], 0).env.model_copy(update={"kwargs": {}, "size": (1, 1)})).settings
    with make_emulator(settings) as emulator:
        names = [name.replace("+", "") or "NOOP" for name in emulator.action_names]
        if not all(0 <= action < len(names) for action in presses.actions):
            raise MenteeError(f"it has an action that {rom} lacks, so it may be of another game")
        for dropped in _IDLE_FRAMES_TO_DROP:
            actions, rewards = presses.actions[dropped:], presses.rewards[dropped:]
            if actions and not any(presses.actions[:dropped]):
                emulator.reset(0)
                if all(emulator.step(action).reward == reward for action, reward in zip(actions, rewards, strict=True)):
                    return atari_log(rom, [Action.__members__[names[action]].value for action in actions], sum(rewards))
    raise MenteeError(f"its presses do not earn its rewards in {rom}, so it may be of another game")


def _rom_of(env_id: str) -> str:
    if "game" not in (kwargs := find_spec(env_id).kwargs):
        raise MenteeError(f"it is of an Atari game, which {env_id} is not")
    return str(kwargs["game"])


def _rom_named(stem: str) -> str:
    from ale_py import roms

    letters = re.sub("[^a-z0-9]", "", stem.lower())
    if not (named := [rom for rom in roms.get_all_rom_ids() if letters.startswith(rom.replace("_", ""))]):
        raise MenteeError("it does not say which game it is of; name the file after the game, or give --env")
    return max(named, key=len)
