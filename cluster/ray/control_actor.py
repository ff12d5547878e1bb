"""The named actor through which `mentee status`, `scale` and `stop` reach a live run.

The module imports little, so that the actor starts fast.
"""

import asyncio
from time import monotonic
from typing import Any, NamedTuple

NAME = "control"
NOT_RESPONDING = "not responding"
_DRIVER_SILENT_SECONDS = 6


class Command(NamedTuple):
    """A user's request to scale or stop the run."""

    number: int
    actors: int | None  # how many there should be; None to stop the run


class ControlActor:
    """A mailbox for a run's status, its actors' heartbeats and its user's commands.

    The driver visits it between calls of the training loop, and is never kept waiting.
    """

    def __init__(self) -> None:
        self._status: dict[str, Any] = {"state": "starting"}
        self._commands: asyncio.Queue[Command] = asyncio.Queue()
        self._answers: list[asyncio.Future[str | None]] = []  # by the command's number
        self._heard: set[str] = set()
        self._silent: list[str] = []
        self._driver_seen_at = monotonic()
        self._stop_requested = False

    def __repr__(self) -> str:
        return NAME

    async def status(self) -> dict[str, Any]:
        """Return the status that the driver last published, with the names of any processes that have gone silent."""
        if monotonic() - self._driver_seen_at > _DRIVER_SILENT_SECONDS:
            return self._status | {"state": NOT_RESPONDING, "silent": ["driver"]}
        # While the run recovers, the silent actors are those that it is already replacing.
        if self._silent and self._status["state"] != "recovering":
            return self._status | {"state": NOT_RESPONDING, "silent": self._silent}
        return self._status

    async def heartbeat(self, name: str) -> None:
        self._heard.add(name)

    async def take_heartbeats(self, silent: list[str]) -> tuple[set[str], bool]:
        """Return the actors that were heard from since the last call, and whether the run has been asked to stop.

        `silent` names the actors that the driver suspects are frozen, for `status` to show.
        """
        heard = self._heard
        self._heard = set()
        self._silent = silent
        self._driver_seen_at = monotonic()
        return heard, self._stop_requested

    async def submit(self, actors: int | None) -> str | None:
        """Queue a command, and wait until the driver has seen it. Return why it was refused, if it was."""
        if actors is None:
            self._stop_requested = True
        self._commands.put_nowait(Command(len(self._answers), actors))
        self._answers.append(asyncio.get_running_loop().create_future())
        return await self._answers[-1]

    async def next_command(self) -> Command:
        return await self._commands.get()

    async def publish(self, status: dict[str, Any], refusals: dict[int, str | None]) -> None:
        """Store the run's status, and answer the commands with these numbers. None means that one was accepted."""
        self._status = status
        for number, refusal in refusals.items():
            # After a restart, this actor does not know the commands from before it.
            if number < len(self._answers) and not self._answers[number].done():
                self._answers[number].set_result(refusal)
