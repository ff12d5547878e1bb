"""Maps the keys that a person holds to an environment's actions."""

from collections.abc import Sequence

from mentee.core.errors import MenteeError

# The default key for each button.
_KEYS = {
    # Atari
    "UP": "up",
    "DOWN": "down",
    "LEFT": "left",
    "RIGHT": "right",
    "FIRE": "space",
    # ViZDoom
    "MOVE_FORWARD": "up",
    "MOVE_BACKWARD": "down",
    "TURN_LEFT": "left",
    "TURN_RIGHT": "right",
    "MOVE_LEFT": "a",
    "MOVE_RIGHT": "d",
    "ATTACK": "space",
    "USE": "e",
}


class Keyboard:
    """The key bindings for recording: one chord, a set of keys held together, for each discrete action.

    `keys` has one entry for each action, as in `none,left,right,up+space`. Without it, known buttons get their usual
    keys, and other actions are played with the digits.
    """

    def __init__(self, choices: range, action_names: Sequence[str], keys: str | None) -> None:
        buttons = [name.split("+") if name else [] for name in action_names]
        if keys is not None:
            chords = [set(entry.lower().replace(" ", "").split("+")) - {"none"} for entry in keys.split(",")]
        elif buttons and all(button in _KEYS for pressed in buttons for button in pressed):
            chords = [{_KEYS[button] for button in pressed} for pressed in buttons]
        else:
            chords = [{digit} for digit in "0123456789"[: len(choices)]]
        self.chords = dict(zip(map(frozenset, chords), choices, strict=False))
        if len(chords) != len(choices) or len(self.chords) != len(choices):
            raise MenteeError(
                f"Give --keys with {len(choices)} different entries, one for each action, as in left,right."
            )

    def action(self, held: set[str]) -> int | None:
        """Return the action whose chord uses the most of the held keys. None means that no chord fits, so wait."""
        fitting = [chord for chord in self.chords if chord <= held]
        return self.chords[max(fitting, key=len)] if fitting else None

    def __str__(self) -> str:
        return ", ".join(sorted(set().union(*self.chords)))
