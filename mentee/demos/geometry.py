"""Finds the numbers of an observation whose differences matter, such as a hand's and an object's coordinates."""

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from mentee.learner.imitation.corrections import free_distances

_WIDEST_OBSERVATION = 512
_MOST_PAIRS = 32
_MOST_POINTS = 10
# With fewer episodes, numbers would agree by chance.
FEWEST_TO_COMPARE = 4
# Episodes are compared at this many evenly spaced shares of their lengths.
_PHASES = 21
# Two numbers meet if their difference varies between episodes by less than this share of what it did at the start.
_MEETING = 0.25
# The least mean cosine between a point's steps and the actions that move it.
_STEERED = 0.5
# A point rests if its step is within this share of its mean step.
_RESTING = 0.02
# Some point must rest for this share of the time.
_TIME_AT_REST = 0.15
# A point is another's copy if it always stays within this share of the hand's reach.
_COPY = 0.15
# The least mean cosine between a hand's steps and the way to its target.
_STRAIGHT = 0.8


def meeting_pairs(episodes: list[np.ndarray]) -> list[tuple[int, int]]:
    """Find pairs of columns that start independently and later agree, up to an offset that all episodes share.

    Each episode is [steps + 1, width]. They are compared at equal shares of their lengths.
    """
    if episodes[0].shape[1] > _WIDEST_OBSERVATION:
        return []
    aligned = [episode[np.linspace(0, len(episode) - 1, _PHASES).round().astype(int)] for episode in episodes]
    phases = np.stack(aligned, axis=1).astype(np.float64)
    phases -= phases.mean(axis=1, keepdims=True)
    covariances = phases.swapaxes(1, 2) @ phases
    variances = np.einsum("tii->ti", covariances)
    # [phases, width, width]: the variance of two columns' difference if they were independent, and as it is.
    if_independent = variances[:, :, None] + variances[:, None]
    actual = if_independent - 2 * covariances
    # Not only against the start, or any two numbers that each end at a fixed value would meet.
    baseline = np.minimum(if_independent, actual[0])
    ratios = np.sqrt((actual.clip(min=0) + 1e-9) / (baseline.clip(min=0) + 1e-9)).min(axis=0)
    pairs = [(first, second) for first, second in np.argwhere(ratios < _MEETING).tolist() if first < second]
    closest = sorted(pairs, key=lambda pair: ratios[pair])[:_MOST_PAIRS]
    return sorted(closest)


def hand_and_points(episodes: list[np.ndarray], actions: list[np.ndarray]) -> list[list[int]]:
    """Find the columns of the hand, and then of each point that it comes near. Empty unless one of those rests.

    A point is two or three neighbouring columns. The hand is the one that moves as the first actions say.
    """
    moves = np.concatenate(actions)
    size = min(moves.shape[1], 3)
    if not 2 <= size <= episodes[0].shape[1]:
        return []
    points = sliding_window_view(np.concatenate(episodes), size, axis=1)
    steps = sliding_window_view(np.concatenate([np.diff(episode, axis=0) for episode in episodes]), size, axis=1)
    cosines = (_unit(steps) * _unit(moves[:, None, :size])).sum(axis=0).mean(axis=1)
    hand = int(cosines.argmax())
    if cosines[hand] < _STEERED:
        return []
    distances = np.linalg.norm(points - points[:, hand, None], axis=2).min(axis=0)
    distances[np.abs(points).max(axis=0).min(axis=1) == 0] = np.inf  # a column of zeros is padding
    reach = _reach(points[:, hand])
    near = [hand]
    for point in distances.argsort(kind="stable").tolist():
        if distances[point] < reach and all(abs(point - other) >= size for other in near):
            near.append(point)
    # Torques move velocities in the same way, but among those nothing waits to be reached.
    speeds = np.linalg.norm(steps[:, near[1:]], axis=2)
    waiting = (speeds <= _RESTING * speeds.mean(axis=0)).mean(axis=0) >= _TIME_AT_REST
    if not waiting.any():
        return []
    return [list(range(point, point + size)) for point in near[:_MOST_POINTS]]


def hand_pairs(episodes: list[np.ndarray], points: list[list[int]]) -> list[tuple[int, int]]:
    """Pair each of the hand's columns with the matching column of every other point.

    A point's copy from a step ago is left out. It shows the last action, which a clone would learn to repeat.
    """
    vectors = np.concatenate(episodes)
    hand, *others = points
    copy_radius = _COPY * _reach(vectors[:, hand])
    distinct = [hand]
    for point in sorted(others):
        separations = (np.linalg.norm(vectors[:, point] - vectors[:, other], axis=1).max() for other in distinct)
        if all(separation > copy_radius for separation in separations):
            distinct.append(point)
    return [pair for point in distinct[1:] for pair in zip(hand, point, strict=True)]


def heads_straight(episodes: list[np.ndarray], points: list[list[int]]) -> bool:
    """Whether the hand moves towards the nearest point that it does not carry, as corrections say that it should."""
    before = torch.tensor(np.concatenate([episode[:-1][:, points] for episode in episodes]))
    after = torch.tensor(np.concatenate([episode[1:][:, points] for episode in episodes]))
    targets = before.take_along_dim(free_distances(before, after).argmin(1, keepdim=True), dim=1)
    hands = before[:, 0]
    moves = (after - before)[:, 0]
    cosines = torch.cosine_similarity(targets[:, 0] - hands, moves)
    return bool(cosines.mean() >= _STRAIGHT)


def _reach(positions: np.ndarray) -> np.floating:
    """Return the diagonal of the box that holds all these positions."""
    return np.linalg.norm(np.ptp(positions, axis=0))


def _unit(series: np.ndarray) -> np.ndarray:
    """Scale each column to a norm of 1 over time."""
    return series / (np.linalg.norm(series, axis=0) + 1e-12)
