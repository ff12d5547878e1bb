"""How `status`, `scale` and `stop` reach a live run: a named actor, and two files. It imports little, to start fast."""

import asyncio
from pathlib import Path
from typing import Any, NamedTuple

NAME = "control"
# In the folder of a run that started its own Ray: the address and the token.
ACCESS_FILE = "ray.json"
# It reaches every run that trains into the folder: one without Ray too, and one that is still starting.
STOP_FILE = "stop"


def take_stop_request(folder: Path) -> bool:
    try:
        (folder / STOP_FILE).unlink()
    except FileNotFoundError:
        return False
    return True


class Order(NamedTuple):
    number: int
    actors: int | None  # how many there should be; None to stop the run


class Control:
    """A letter box. The driver comes by between stretches of training, and is never kept waiting."""

    def __init__(self) -> None:
        self._status: dict[str, Any] = {"state": "starting"}
        self._orders: asyncio.Queue[Order] = asyncio.Queue()
        self._answers: list[asyncio.Future[str | None]] = []

    def __repr__(self) -> str:
        return NAME

    async def status(self) -> dict[str, Any]:
        return self._status

    async def order(self, actors: int | None) -> str | None:
        """Once the driver has seen the order: why it was refused, if it was."""
        self._orders.put_nowait(Order(len(self._answers), actors))
        self._answers.append(asyncio.get_running_loop().create_future())
        return await self._answers[-1]

    async def next_order(self) -> Order:
        return await self._orders.get()

    async def leave(self, status: dict[str, Any], refusals: dict[int, str | None]) -> None:
        self._status = status
        for number, refusal in refusals.items():
            # An actor that has been restarted does not know its forerunner's orders.
            if number < len(self._answers) and not self._answers[number].done():
                self._answers[number].set_result(refusal)
