"""What each Ray actor writes in its own log, for the Ray dashboard to show. Other processes write nothing."""

import re
import time

_PERIOD_SECONDS = 10
_LINE_START = r"^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d mentee: "

_role: object = None
_next_due = 0.0


def begin(role: object) -> None:
    """Called in the actor's process."""
    global _role
    _role = role
    note("Started.")


def note(text: str) -> None:
    if _role is not None:
        print(f"{time.strftime('%Y-%m-%d %H:%M:%S')} mentee: {_role!r}: {text}", flush=True)


def is_due() -> bool:
    """Whether it is time for a line of routine."""
    global _next_due
    if _role is None or time.monotonic() < _next_due:
        return False
    _next_due = time.monotonic() + _PERIOD_SECONDS
    return True


def keep_off_the_terminal() -> None:
    """Ray repeats all that actors print on the driver's terminal, which suits only what the environment prints."""
    from ray._private.ray_logging import stdout_deduplicator

    # RAY_DEDUP_LOGS_SKIP_REGEX does the same, but only if it is set before Ray is imported.
    users = stdout_deduplicator.skip_re
    if not users or _LINE_START not in users.pattern:
        stdout_deduplicator.skip_re = re.compile(f"{users.pattern}|{_LINE_START}" if users else _LINE_START)
