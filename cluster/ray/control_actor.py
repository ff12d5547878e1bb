"""How `status`, `scale` and `stop` reach a live run: a named actor, and two files. It imports little, to start fast."""

import asyncio
from time import monotonic
from typing import Any, NamedTuple

NAME = "control"
NOT_RESPONDING = "not responding"
_DRIVER_SECONDS = 6


class Order(NamedTuple):
    number: int
    actors: int | None  # how many there should be; None to stop the run


class Control:
    """A letter box. The driver comes by between stretches of training, and is never kept waiting."""

    def __init__(self) -> None:
        self._status: dict[str, Any] = {"state": "starting"}
        self._orders: asyncio.Queue[Order] = asyncio.Queue()
        self._answers: list[asyncio.Future[str | None]] = []
        self._heard: set[str] = set()
        self._silent: list[str] = []
        self._visited_at, self._stop_ordered = monotonic(), False

    def __repr__(self) -> str:
        return NAME

    async def status(self) -> dict[str, Any]:
        # While it recovers, the silent ones are those that it is replacing.
        members = [] if self._status["state"] == "recovering" else self._silent
        silent = ["driver"] if monotonic() - self._visited_at > _DRIVER_SECONDS else members
        return self._status | ({"state": NOT_RESPONDING, "silent": silent} if silent else {})

    async def beat(self, name: str) -> None:
        self._heard.add(name)

    async def take_beats(self, silent: list[str]) -> tuple[set[str], bool]:
        """The members that were heard since the last call, and whether the run is to stop."""
        heard, self._heard, self._silent, self._visited_at = self._heard, set(), silent, monotonic()
        return heard, self._stop_ordered

    async def order(self, actors: int | None) -> str | None:
        """Once the driver has seen the order: why it was refused, if it was."""
        self._stop_ordered |= actors is None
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
