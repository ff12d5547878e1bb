"""Interquartile means over seeds, with bootstrap intervals (Agarwal et al.)."""

from typing import NamedTuple

import numpy as np

from mentee.reporting.groups import RunMetrics

_RESAMPLES = 1000
_POINTS = 200


class Estimate(NamedTuple):
    middle: np.ndarray
    low: np.ndarray
    high: np.ndarray


def interquartile_mean(values: np.ndarray) -> np.ndarray:
    """Over the last axis, without its lowest and highest quarter, rounded down."""
    cut = values.shape[-1] // 4
    return np.sort(values)[..., cut : values.shape[-1] - cut].mean(-1)


def estimate(values: np.ndarray) -> Estimate:
    """From [points, runs], with the 95% interval over resamplings of the runs."""
    draws = np.random.default_rng(0).integers(values.shape[1], size=(_RESAMPLES, values.shape[1]))
    resampled = np.array([interquartile_mean(point[draws]) for point in values])
    return Estimate(interquartile_mean(values), *np.percentile(resampled, [2.5, 97.5], axis=1))


def series(runs: list[RunMetrics], metric: str, axis: str) -> list[tuple[np.ndarray, np.ndarray]]:
    """The places and values of each run that has any."""
    known = [(run.columns, np.isfinite(run.columns[metric])) for run in runs if metric in run.columns]
    return [(columns[axis][rows], columns[metric][rows]) for columns, rows in known if rows.any()]


def curve(runs: list[RunMetrics], metric: str, axis: str) -> tuple[np.ndarray, Estimate] | None:
    """From where every run has a value. One that has ended keeps its last, or the quickest would drop out."""
    if not (lines := series(runs, metric, axis)):
        return None
    grid = np.linspace(max(x[0] for x, _ in lines), max(x[-1] for x, _ in lines), _POINTS)
    return grid, estimate(np.column_stack([np.interp(grid, x, y) for x, y in lines]))


def final(runs: list[RunMetrics], metric: str) -> Estimate | None:
    lasts = [values[-1] for _, values in series(runs, metric, "steps")]
    return Estimate(*np.ravel(estimate(np.array([lasts])))) if lasts else None
