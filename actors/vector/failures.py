"""`Failures`: decides whether an environment that has failed is rebuilt, or ends the run."""

import traceback

from mentee.actors.envs.gym.contract import BrokenContract
from mentee.actors.envs.watchdog import Watchdog
from mentee.core.errors import MenteeError

_ALLOWED_IN_A_ROW = 2


class Failures:
    """Counts one environment's failures since it last finished an episode."""

    def __init__(self, env_id: str, watchdog: Watchdog) -> None:
        self._env_id = env_id
        self._watchdog = watchdog
        self._in_a_row = 0
        self._faults: list[str] = []

    def note(self, error: Exception, what: str) -> None:
        """Note that `what` is to be rebuilt. Raise if that cannot help, or has failed too often."""
        if isinstance(error, BrokenContract):
            raise error
        # Hangs are counted over all slots, since each costs a whole timeout.
        self._in_a_row = max(self._in_a_row + 1, self._watchdog.hangs)
        if self._in_a_row > _ALLOWED_IN_A_ROW:
            raise MenteeError(
                f"{self._env_id} failed in {self._in_a_row} episodes in a row. Its last error:\n"
                + "".join(traceback.format_exception(error, chain=error.__cause__ is not None))
            ) from None
        self._faults.append(f"Rebuilt {what} after {type(error).__name__}: {error}")

    def forgive(self) -> None:
        """Start counting again, since an episode has been played to its end."""
        self._in_a_row = 0
        self._watchdog.hangs = 0

    def take_faults(self) -> list[str]:
        """Return one line for each rebuilding since the last call."""
        faults, self._faults = self._faults, []
        return faults
