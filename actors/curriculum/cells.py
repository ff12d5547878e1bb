"""Where the player is, read from the game's memory by the recipe's `map`. No policy sees it."""

import math

import numpy as np

from mentee.actors.envs.base import Emulator
from mentee.core.errors import MenteeError
from mentee.core.settings import MapSettings, SearchSettings

# A place is one row: these three, the exact addresses, and the coordinates.
UNSAFE, DEAD, SCORE = range(3)


class CellMapper:
    def __init__(self, settings: MapSettings) -> None:
        self._settings, self._addresses = settings, np.array(settings.exact + settings.near, np.intp)
        self._exact, self._near = slice(3, 3 + len(settings.exact)), slice(3 + len(settings.exact), None)
        slack = math.inf if settings.slack is None else settings.slack
        self._tolerances = np.array([1, 0, slack, *[0] * len(settings.exact), *[settings.within] * len(settings.near)])

    def place(self, emulator: Emulator, score: float) -> np.ndarray:
        memory, settings = emulator.ram(), self._settings
        try:
            flags = any(memory[at] for at in settings.unsafe), any(memory[at] for at in settings.dead)
            return np.array([*flags, score, *memory[self._addresses].tolist()])
        except IndexError:
            raise _beyond("map", emulator) from None

    def matches(self, places: np.ndarray, place: np.ndarray) -> np.ndarray:
        """The indices of those that are the same place."""
        return np.flatnonzero((np.abs(places - place) <= self._tolerances).all(axis=1))

    def distances(self, places: np.ndarray, place: np.ndarray) -> np.ndarray:
        return np.abs(places[:, self._near] - place[self._near]).sum(axis=1)

    def cell(self, place: np.ndarray, size: float) -> tuple[float, ...]:
        return *place[self._exact].tolist(), *(place[self._near] // size).tolist()


def is_goal(search: SearchSettings, emulator: Emulator, score: float) -> bool:
    if search.score is not None and score >= search.score:
        return True
    try:
        return search.until is not None and bool(emulator.ram()[search.until[0]] == search.until[1])
    except IndexError:
        raise _beyond("search.until", emulator) from None


def _beyond(setting: str, emulator: Emulator) -> MenteeError:
    size = len(emulator.ram())
    return MenteeError(f"{setting} has an address that {emulator.settings.id} lacks: its memory holds {size} numbers.")
