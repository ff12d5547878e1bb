"""Chooses the settings that depend on the demonstrations themselves."""

import json
from collections.abc import Iterator
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from mentee.config import Resolved, with_choices
from mentee.core.features import grid_columns
from mentee.core.settings import Config
from mentee.core.spaces import VECTOR, Spaces
from mentee.demos.loading import Demonstrations
from mentee.learner.algorithms import ALGORITHMS
from mentee.replay.chunks import Chunk, unpack

# What is read of a large set, and the widest vector whose pairs are searched.
_MOST_STEPS, _WIDEST = 50_000, 512
_PHASES, _MOST_DIFFERENCES = 21, 32
# Two numbers meet if their difference varies between episodes by less than this share of what it did at the start.
_MEETING = 0.25
_FEWEST_EPISODES = 4
_MOST_CODES = 16
# Most of a grid's many inputs have no bearing on the next action.
_GRID_SPARSITY = 0.01
# An episode's beginning is its first fifth. Rewards there are the same if most lie within this share of the way to the
# largest reward, which allows for a small cost of acting.
_BEGINNING, _SAME_REWARD, _MOSTLY = 5, 0.002, 0.8


class Choice(NamedTuple):
    finding: str  # about the demonstrations, for the user
    settings: dict[str, Any]  # what follows from it, by dotted name


def tailor(resolved: Resolved, demonstrations: Demonstrations) -> tuple[Resolved, list[str]]:
    """The run's settings with the choices made, and a sentence for each. No setting that was given is changed."""
    chunks, sentences = demonstrations.chunks, []
    if not chunks or not resolved.config.expert.release:
        return resolved, []
    starts = accumulate((chunk.steps for chunk in chunks), initial=0)
    sample = [chunk for chunk, start in zip(chunks, starts, strict=False) if start < _MOST_STEPS]
    for finding, settings in _choices(sample, resolved.config, resolved.blueprint.spaces):
        if chosen := {name: value for name, value in settings.items() if name not in resolved.given}:
            resolved = with_choices(resolved, chosen)
            named = (
                name if isinstance(value, list) else f"{name}={json.dumps(value)}" for name, value in chosen.items()
            )
            sentences.append(f"{finding}. Chose {', '.join(named)}.")
    return resolved, sentences


def _choices(chunks: list[Chunk], config: Config, spaces: Spaces) -> Iterator[Choice]:
    rewards, vectors = [], []
    for game in map(unpack, chunks):
        rewards.append(game.rewards[:, 0])
        if config.network.fitted and spaces.vector_parts:
            vectors.append(game.observations[VECTOR][game.stack - 1 :, 0])
    if are_sparse(rewards):
        yield Choice("The demonstrations' rewards are sparse", ALGORITHMS[config.algo.name].if_sparse)
    # Another run's policy reads its inputs as it always has.
    if not vectors or config.network.weights:
        return
    if codes := grid_codes(np.concatenate(vectors), grid_columns(spaces)):
        yield Choice("The observation is a grid of codes", {"network.codes": codes, "expert.sparsity": _GRID_SPARSITY})
    elif pairs := meeting_pairs(vectors):
        finding = f"{len(pairs)} pairs of the observation's numbers meet in every demonstration"
        yield Choice(finding, {"network.differences": pairs})


def are_sparse(episodes: list[np.ndarray]) -> bool:
    """Whether episodes begin with a stretch of one same reward, and some then earn more.

    A reward that never changes is dense, since each step that the episode lasts then counts.
    """
    rewards = np.concatenate(episodes)
    beginnings = np.concatenate([episode[: max(1, len(episode) // _BEGINNING)] for episode in episodes])
    usual = np.median(beginnings)
    lead = rewards.max() - usual
    return bool(lead > 0 and np.mean(np.abs(beginnings - usual) <= _SAME_REWARD * lead) >= _MOSTLY)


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
