"""Interquartile means over seeds, with bootstrap intervals (Agarwal et al.)."""

from typing import NamedTuple

import numpy as np

from mentee.reporting.groups import RunMetrics

_RESAMPLES = 1000
_POINTS = 200


class Estimate(NamedTuple):
    """An interquartile mean over runs, and the two ends of its 95% interval."""

    middle: np.ndarray
    low: np.ndarray
    high: np.ndarray


def interquartile_mean(values: np.ndarray) -> np.ndarray:
    """Average over the last axis, without its lowest and highest quarter, rounded down."""
    cut = values.shape[-1] // 4
    return np.sort(values)[..., cut : values.shape[-1] - cut].mean(-1)


def estimate(values: np.ndarray) -> Estimate:
    """Estimate each point of `values`, which is [points, runs]. The interval comes from resampling the runs."""
    draws = np.random.default_rng(0).integers(values.shape[1], size=(_RESAMPLES, values.shape[1]))
    resampled = np.array([interquartile_mean(point[draws]) for point in values])
    low, high = np.percentile(resampled, [2.5, 97.5], axis=1)
    return Estimate(interquartile_mean(values), low, high)


def series(runs: list[RunMetrics], metric: str, axis: str) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the x and y values of `metric` against `axis`, for each run that has any."""
    lines = []
    for run in runs:
        if metric in run.columns:
            is_known = np.isfinite(run.columns[metric])
            if is_known.any():
                lines.append((run.columns[axis][is_known], run.columns[metric][is_known]))
    return lines


def curve(runs: list[RunMetrics], metric: str, axis: str) -> tuple[np.ndarray, Estimate] | None:
    """Return a grid along `axis` and the estimate of `metric` on it, or None if no run has the metric.

    The grid begins where every run has a value. A run that has ended keeps its last, or the quickest would drop out.
    """
    lines = series(runs, metric, axis)
    if not lines:
        return None
    grid = np.linspace(max(x[0] for x, _ in lines), max(x[-1] for x, _ in lines), _POINTS)
    return grid, estimate(np.column_stack([np.interp(grid, x, y) for x, y in lines]))


def final(runs: list[RunMetrics], metric: str) -> Estimate | None:
    """Estimate the last value of `metric`, or return None if no run has it."""
    last_values = [values[-1] for _, values in series(runs, metric, "steps")]
    if not last_values:
        return None
    middle, low, high = estimate(np.array([last_values]))
    return Estimate(middle[0], low[0], high[0])
