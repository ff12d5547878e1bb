"""Errors and warnings for problems that the user can fix."""

import difflib
import importlib
import logging
from collections.abc import Iterable
from typing import Any


class MenteeError(Exception):
    """An error whose message names a cause and its remedy. The command line shows it without a traceback."""


def notify(text: str) -> None:
    """Warn the user of something that does not stop the work. It reaches standard error even in a quiet run."""
    logging.getLogger("mentee").warning(text)


def nearest(name: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """Return " Did you mean X?" for the closest of the `known` names, or an empty string if none is close."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    matches = difflib.get_close_matches(name.lower(), by_lower_case, n=1, cutoff=cutoff)
    return f" Did you mean {by_lower_case[matches[0]]}?" if matches else ""


def import_extra(module: str, extra: str) -> Any:
    """Import an optional dependency, or raise an error that says which of Mentee's extras to install."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise MenteeError(
            f"Mentee's extra `{extra}` is needed for this: pip install '.[{extra}]' in its folder"
        ) from None
