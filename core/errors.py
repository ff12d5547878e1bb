"""Errors that are the user's to fix."""

import difflib
import importlib
import logging
from collections.abc import Iterable
from typing import Any


class MenteeError(Exception):
    """Names a cause and its remedy. The command line shows it without a traceback."""


def notify(text: str) -> None:
    """Something that the user should know, although the work goes on. It reaches standard error, even when quiet."""
    logging.getLogger("mentee").warning(text)


def nearest(name: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """A sentence that offers the closest of the `known` names, or nothing when none is close."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    matches = difflib.get_close_matches(name.lower(), by_lower_case, n=1, cutoff=cutoff)
    return f" Did you mean {by_lower_case[matches[0]]}?" if matches else ""


def import_extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise MenteeError(
            f"Mentee's extra `{extra}` is needed for this: pip install '.[{extra}]' in its folder"
        ) from None
