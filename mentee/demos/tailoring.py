"""Chooses the settings that depend on the demonstrations themselves."""

from collections.abc import Iterator
from itertools import accumulate, takewhile
from typing import Any, NamedTuple

import numpy as np

from mentee.config import Resolved, with_choices
from mentee.core.features import grid_columns
from mentee.core.rollout import Rollout
from mentee.core.spaces import VECTOR, Spaces
from mentee.demos.loading import Demonstrations
from mentee.replay.chunks import unpack

# What is read of a large set, and the widest vector whose pairs are searched.
_MOST_STEPS, _WIDEST = 50_000, 512
_PHASES, _MOST_DIFFERENCES = 21, 32
# Two numbers meet if their difference varies between episodes by less than this share of what it did at the start.
_MEETING = 0.25
_FEWEST_EPISODES = 4
_MOST_CODES = 16


class Choice(NamedTuple):
    setting: str
    value: Any
    reason: str  # for the user


def tailor(resolved: Resolved, demonstrations: Demonstrations) -> tuple[Resolved, list[str]]:
    """The run's settings with the choices made, and a sentence for each. No setting that was given is changed."""
    config, chunks = resolved.config, demonstrations.chunks
    if not chunks or not config.expert.release:
        return resolved, []
    starts = accumulate((chunk.steps for chunk in chunks), initial=0)
    count = len(list(takewhile(lambda steps: steps < _MOST_STEPS, starts)))
    games = [unpack(chunk) for chunk in chunks[:count]] if config.network.fitted else []
    given = {f"network.{name}" for name in config.network.model_fields_set}
    choices = [choice for choice in _features(games, resolved.blueprint.spaces) if choice.setting not in given]
    values = {choice.setting: choice.value for choice in choices}
    return with_choices(resolved, values), [f"Chose {choice.setting}: {choice.reason}." for choice in choices]


def _features(games: list[Rollout], spaces: Spaces) -> Iterator[Choice]:
    if not games or not spaces.vector_parts:
        return
    episodes = [game.observations[VECTOR][game.stack - 1 :, 0] for game in games]
    if codes := grid_codes(np.concatenate(episodes), grid_columns(spaces)):
        yield Choice("network.codes", codes, f"the grid holds {sum(map(len, codes))} codes, which become one-hots")
    elif pairs := meeting_pairs(episodes):
        reason = f"{len(pairs)} pairs of numbers meet in every demonstration, so the policy sees their differences"
        yield Choice("network.differences", pairs, reason)


def grid_codes(vectors: np.ndarray, columns: np.ndarray) -> list[list[int]]:
    """Each channel's values, if all are a few small whole numbers, as in a grid world."""
    channels = [np.unique(vectors[:, cells]) for cells in columns.T]
    if all(np.isin(values, np.arange(_MOST_CODES)).all() for values in channels):
        return [values.astype(int).tolist() for values in channels]
    return []


def meeting_pairs(episodes: list[np.ndarray]) -> list[tuple[int, int]]:
    """Pairs of columns that start independently and later agree, up to an offset that all episodes share.

    So do a hand's and an object's coordinates, or an object's and its goal's. Episodes are compared at equal shares of
    their lengths.
    """
    if len(episodes) < _FEWEST_EPISODES or episodes[0].shape[1] > _WIDEST:
        return []
    aligned = [episode[np.linspace(0, len(episode) - 1, _PHASES).round().astype(int)] for episode in episodes]
    phases = np.stack(aligned, axis=1).astype(np.float64)
    phases -= phases.mean(axis=1, keepdims=True)
    covariances = phases.swapaxes(1, 2) @ phases
    variances = np.einsum("tii->ti", covariances)
    apart = variances[:, :, None] + variances[:, None]
    together = apart - 2 * covariances
    # Against `apart` too, or any two numbers that each end at a fixed value would meet.
    ratios = np.sqrt((together.clip(min=0) + 1e-9) / (np.minimum(apart, together[0]).clip(min=0) + 1e-9)).min(axis=0)
    pairs = [(first, second) for first, second in np.argwhere(ratios < _MEETING).tolist() if first < second]
    return sorted(sorted(pairs, key=lambda pair: ratios[pair])[:_MOST_DIFFERENCES])
