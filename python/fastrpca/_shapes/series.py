"""Folds a periodic series into a matrix with a row per period, after removing its trend."""

import numpy as np

from .._core.solution import Solution
from .._utils.errors import cast_finite, raise_on_overflow
from .._utils.types import Array
from .period import MIN_CYCLE_COUNT, estimate_period

# The trend has a knot per whole number of periods of at least this many samples. The median of
# fewer would follow the noise and the outliers.
MIN_KNOT_SAMPLES = 24
# A knot needs this fraction of the samples that a typical one has.
MIN_KNOT_COVERAGE = 0.4
# The trend and the seasonal pattern are estimated in turn, this many times.
TREND_ITERATIONS = 3
# Where each period has its own parameters, they need this many observed samples.
MIN_PERIOD_SAMPLES = 12


@raise_on_overflow()
def fold_series(series: Array, period: int | None) -> tuple[Array, Array]:
    """Return the matrix, whose last row is padded with NaN, and the trend. NaN is missing."""
    if np.isinf(series).any():
        index = np.isinf(series).argmax()
        raise ValueError(f"M[{index}] is infinite; set it to NaN to mark it as missing")
    if np.isnan(series).all():
        raise ValueError("M has no observed entry")
    values = series.astype(float, copy=False)
    if period is None:
        period = estimate_period(values)
    elif len(series) <= (MIN_CYCLE_COUNT - 1) * period:
        raise ValueError(
            f"period={period} needs a series of over {(MIN_CYCLE_COUNT - 1) * period} samples, "
            f"got {len(series)}"
        )
    trend = _estimate_trend(values, period)
    return _fold_rows((values - trend).astype(series.dtype), period), cast_finite(trend, float)


def fill_unobserved_slices(solution: Solution) -> Solution:
    """Give a folded series a fit in the periods and phases that were hardly or never observed.

    Such a period gets the typical pattern, and such a phase the line between its neighbours.
    """
    left, right, model = solution.left.copy(), solution.right.copy(), solution.model
    periods, phases, counts = solution.empty_rows, solution.empty_columns, solution.observed_counts
    if solution.is_transposed and counts is not None:
        periods = np.flatnonzero(
            counts < min(MIN_PERIOD_SAMPLES, np.median(counts) / 2 + 1)
        ).tolist()
    if not (periods or phases) or len(periods) == len(left):
        return solution
    left[periods] = np.delete(left, periods, 0).mean(0)
    known_phases = np.delete(np.arange(right.shape[1]), phases)
    for row in right:
        row[phases] = np.interp(phases, known_phases, row[known_phases], period=len(row))

    def replace_features(values: Array) -> Array:
        features, values = periods if solution.is_transposed else phases, values.copy()
        values[features] = np.median(np.delete(values, features))
        return values

    noise = list(solution.noise)
    feature_axis = 0 if solution.is_transposed else 1
    if model is not None:
        noise[feature_axis] = replace_features(noise[feature_axis])
        names = "scales", "variances", "deviations"
        scales, variances, deviations = (replace_features(getattr(model, name)) for name in names)
        model = model._replace(scales=scales, variances=variances, deviations=deviations)
    return solution._replace(
        left=left,
        right=right,
        noise=(noise[0], noise[1]),
        model=model,
        empty_rows=[],
        empty_columns=[],
    )


def _fold_rows(values: Array, length: int) -> Array:
    return np.pad(values, (0, -len(values) % length), constant_values=np.nan).reshape(-1, length)


def _compute_row_medians(rows: Array) -> Array:
    """Ignore NaN, which sorts last. ``np.nanmedian`` is many times slower on short rows."""
    ordered, counts = np.sort(rows, 1), rows.shape[1] - np.isnan(rows).sum(1)
    middle = np.column_stack([np.maximum(counts - 1, 0) // 2, counts // 2])
    return np.asarray((np.take_along_axis(ordered, middle, 1) / 2).sum(1))


def _estimate_trend(values: Array, period: int) -> Array:
    """Return a piecewise linear trend about zero, through medians of the deseasonalised series."""
    times, knot_length = (
        np.arange(len(values), dtype=float),
        period * -(-MIN_KNOT_SAMPLES // period),
    )
    observed_times = _fold_rows(np.where(np.isnan(values), np.nan, times), knot_length)
    counts = knot_length - np.isnan(observed_times).sum(1)
    is_knot = counts >= MIN_KNOT_COVERAGE * np.median(counts[counts > 0])
    trend, seasonal = np.zeros(len(values)), np.zeros(len(values))
    if is_knot.sum() < 2:
        return trend
    knots = _compute_row_medians(observed_times)[is_knot]
    for iteration in range(TREND_ITERATIONS):
        if iteration > 0:
            pattern = _compute_row_medians(_fold_rows(values - trend, period).T)
            seasonal = np.tile(pattern, -(-len(values) // period))[: len(values)]
        levels = _compute_row_medians(_fold_rows(values - seasonal, knot_length))[is_knot]
        trend = _interpolate_levels(times, knots, _replace_isolated_levels(levels))
    return np.asarray(trend - np.median(trend))


def _replace_isolated_levels(levels: Array) -> Array:
    """A run of outliers can take over one knot. A level shift or a smooth turn is kept."""
    if len(levels) < 5:
        return levels
    medians = np.median(np.lib.stride_tricks.sliding_window_view(levels, 3), 1)
    steps = np.abs(np.diff(levels))
    is_isolated = np.abs(levels[1:-1] - medians) > 6 * np.median(steps)
    return np.r_[levels[0], np.where(is_isolated, medians, levels[1:-1]), levels[-1]]


def _interpolate_levels(times: Array, knots: Array, levels: Array) -> Array:
    """Beyond the outer knots the trend keeps its slope for one interval, and is then constant."""
    knots, levels = (np.pad(array, 1, "reflect", reflect_type="odd") for array in (knots, levels))
    return np.asarray(np.interp(times, knots, levels))
