"""An expert for ViZDoom's MyWayHome, which reads the map and the player's position. Agents see only pixels."""

import heapq
import math
from typing import Any

import numpy as np
from vizdoom import Button, GameVariable

from mentee.actors.envs.base import Emulator
from mentee.actors.envs.vizdoom import DoomEmulator
from mentee.core.errors import MenteeError
from mentee.core.spaces import Arrays

Cell = tuple[int, int]

_CELL = 8  # map units
_PLAYER_RADIUS = 16
_PREFERRED_CLEARANCE = 56
_LOOKAHEAD_CELLS = 6
_AIM_DEGREES = 14
_MOVES = (Button.TURN_LEFT, Button.TURN_RIGHT, Button.MOVE_FORWARD)


class MazePlanner:
    """An expert that steers along the cheapest route through the maze. Call it for each action."""

    def __init__(self, emulator: Emulator) -> None:
        assert isinstance(emulator, DoomEmulator)
        self._game = game = emulator.game
        moves = [emulator.action_for(button) for button in _MOVES]
        if None in moves:
            raise MenteeError(f"The planner needs {', '.join(button.name for button in _MOVES)} in env.buttons.")
        self._left, self._right, self._forward = moves
        game.set_sectors_info_enabled(True)
        game.set_objects_info_enabled(True)
        emulator.reset(seed=0)
        state = game.get_state()
        lines = [line for sector in state.sectors for line in sector.lines if line.is_blocking]
        goal = next(thing for thing in state.objects if "Armor" in thing.name)
        walls = np.array([[(line.x1, line.y1), (line.x2, line.y2)] for line in lines])
        self._next_cell = _routes(_clearances(walls), _cell(goal.position_x, goal.position_y))

    def __call__(self, observation: Arrays) -> Any:
        variables = (GameVariable.POSITION_X, GameVariable.POSITION_Y, GameVariable.ANGLE)
        x, y, heading = map(self._game.get_game_variable, variables)
        target = _cell(x, y)
        if target not in self._next_cell:
            raise MenteeError(f"The planner knows no way to the goal from ({x:.0f}, {y:.0f}). Move env.start.")
        for _ in range(_LOOKAHEAD_CELLS):
            target = self._next_cell[target]
        bearing = math.degrees(math.atan2(target[1] * _CELL - y, target[0] * _CELL - x))
        error = (bearing - heading + 180) % 360 - 180
        if abs(error) <= _AIM_DEGREES:
            return self._forward
        return self._left if error > 0 else self._right


def _cell(x: float, y: float) -> Cell:
    return round(x / _CELL), round(y / _CELL)


def _clearances(walls: np.ndarray) -> dict[Cell, float]:
    """Return the distance from each cell to its nearest wall. `walls` is [wall, end, coordinate]."""
    left, bottom = _cell(*walls.min(axis=(0, 1)))
    right, top = _cell(*walls.max(axis=(0, 1)))
    cells = [(x, y) for x in range(left, right + 1) for y in range(bottom, top + 1)]
    offsets = np.array(cells)[:, None] * _CELL - walls[:, 0]
    spans = walls[:, 1] - walls[:, 0]
    along = ((offsets * spans).sum(-1) / (spans * spans).sum(-1)).clip(0, 1)
    distances = np.linalg.norm(offsets - along[..., None] * spans, axis=-1).min(axis=1)
    return dict(zip(cells, distances.tolist(), strict=True))


def _routes(clearances: dict[Cell, float], goal: Cell) -> dict[Cell, Cell]:
    """Return each cell's successor on the cheapest route to the goal, by Dijkstra. Cells near walls cost more."""
    next_cell: dict[Cell, Cell] = {}
    frontier = [(0.0, goal, goal)]
    while frontier:
        cost, cell, successor = heapq.heappop(frontier)
        if cell in next_cell:
            continue
        next_cell[cell] = successor
        for dx in (-1, 0, 1):
            for dy in (-1, 0, 1):
                neighbour = (cell[0] + dx, cell[1] + dy)
                clearance = clearances.get(neighbour, 0)
                if neighbour not in next_cell and clearance > _PLAYER_RADIUS / 2:
                    step_cost = 1 + 8 * max(0, 1 - clearance / _PREFERRED_CLEARANCE) ** 2
                    heapq.heappush(frontier, (cost + step_cost * math.hypot(dx, dy), neighbour, cell))
    return next_cell
