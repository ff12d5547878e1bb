"""Locates the player from the emulator's memory, as the `map` settings describe. The policy never sees this.

A *place* is a row of numbers that says where the player is. A *cell* groups nearby places, as in Go-Explore.
"""

import math

import numpy as np

from mentee.actors.envs.base import Emulator
from mentee.core.errors import MenteeError
from mentee.core.settings import MapSettings, SearchSettings

# A place has these three columns, then the values at `map.exact`, and then the coordinates at `map.near`.
UNSAFE, DEAD, SCORE = range(3)


class CellMapper:
    """Reads places from an emulator, compares them, and groups them into cells."""

    def __init__(self, settings: MapSettings) -> None:
        self._settings = settings
        self._addresses = np.array(settings.exact + settings.near, np.intp)
        first_coordinate = 3 + len(settings.exact)
        self._exact = slice(3, first_coordinate)
        self._near = slice(first_coordinate, None)
        # By how much each column may differ at the same place. The unsafe flag does not count.
        slack = math.inf if settings.slack is None else settings.slack
        self._tolerances = np.array([1, 0, slack] + [0] * len(settings.exact) + [settings.within] * len(settings.near))

    def place(self, emulator: Emulator, score: float) -> np.ndarray:
        """Return the emulator's current place, given the episode's score so far."""
        memory = emulator.ram()
        try:
            unsafe = any(memory[address] for address in self._settings.unsafe)
            dead = any(memory[address] for address in self._settings.dead)
            return np.array([unsafe, dead, score, *memory[self._addresses].tolist()])
        except IndexError:
            raise _address_error("map", emulator) from None

    def matches(self, places: np.ndarray, place: np.ndarray) -> np.ndarray:
        """Return the indices of the `places` that count as the same as `place`."""
        return np.flatnonzero((np.abs(places - place) <= self._tolerances).all(axis=1))

    def distances(self, places: np.ndarray, place: np.ndarray) -> np.ndarray:
        """Return the Manhattan distance from each of `places` to `place`, over the coordinates."""
        return np.abs(places[:, self._near] - place[self._near]).sum(axis=1)

    def cell(self, place: np.ndarray, size: float) -> tuple[float, ...]:
        """Return a place's cell: its exact values, and its coordinates on a grid with this spacing."""
        return *place[self._exact].tolist(), *(place[self._near] // size).tolist()


def is_goal(search: SearchSettings, emulator: Emulator, score: float) -> bool:
    """Return whether the episode has reached `search.score` or `search.until`."""
    if search.score is not None and score >= search.score:
        return True
    if search.until is None:
        return False
    address, value = search.until
    try:
        return bool(emulator.ram()[address] == value)
    except IndexError:
        raise _address_error("search.until", emulator) from None


def _address_error(setting: str, emulator: Emulator) -> MenteeError:
    size = len(emulator.ram())
    return MenteeError(f"{setting} has an address that {emulator.settings.id} lacks: its memory holds {size} numbers.")
