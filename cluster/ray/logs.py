"""Each actor's own log, which the Ray dashboard shows."""

import logging
import sys

from mentee.cluster.ray._compat import hide_from_driver

_LINE_START = r"^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d mentee: "


def start_logging(role: object) -> None:
    """Print what the roles in `cluster/` log. Call it in an actor's process."""
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(logging.Formatter(f"%(asctime)s mentee: {role!r}: %(message)s", "%Y-%m-%d %H:%M:%S"))
    logger = logging.getLogger("mentee.cluster")
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    logger.info("Started.")


def keep_logs_off_the_terminal() -> None:
    """Keep the actors' log lines off the driver's terminal. Ray still shows there what the environment prints."""
    hide_from_driver(_LINE_START)
