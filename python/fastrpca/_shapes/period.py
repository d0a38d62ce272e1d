"""Estimates the period of a series that may have a trend, outliers and missing values.

The series is folded by each plausible period, and an analysis of variance tells whether the phases
differ. A faint, smooth cycle of many samples shows only as a line of the periodogram.
"""

from typing import NoReturn

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .._utils.types import Array

# With fewer repetitions, a period cannot be told from a trend, nor an outlier from the pattern.
MIN_CYCLE_COUNT = 3
MIN_LENGTH = 12
# Each of the two tests finds a period in at most about this fraction of series that have none.
FALSE_PERIOD_RATE = 0.002
# A value is clipped at this many median steps from the median of its neighbourhood.
CLIP_STEPS, NEIGHBOURHOOD_LENGTH = 6.0, 5
# This many of the periods that the autocovariance suggests are tested exactly.
CANDIDATE_COUNT = 8
# The correlation of the noise is measured up to this lag.
MAX_NOISE_LAG = 16
# The level of the periodogram is the median of this many independent frequencies.
LEVEL_WINDOW = 48
# The periodogram has at least this many values per independent frequency.
OVERSAMPLING = 2
# A line of few cycles exceeds the periodogram at the first zero of its taper by this factor. The
# peaks of a trend do not.
TREND_CYCLE_COUNT, LEAKAGE_MARGIN = 10, 25.0
# The strongest line is at most this harmonic of the period.
MAX_HARMONIC = 32
# A later candidate wins only if the series changes this many times less from cycle to cycle,
# beyond the sampling error.
MAX_CHANGE_RATIO = 1.1
# Relative to the series, anything smaller is rounding error.
ROUNDING_ERROR = 1e-12


def estimate_period(series: Array) -> int:
    """Raise ValueError if ``series``, in which NaN is missing, has none."""
    observed = np.flatnonzero(~np.isnan(series))
    if len(observed) < MIN_LENGTH:
        _raise_no_period(f"it has {len(observed)} observed values, and needs {MIN_LENGTH}")
    series = series[observed[0] : observed[-1] + 1]
    values = _remove_line_and_outliers(series)
    if not values.any():
        _raise_no_period("it is a straight line")
    # The residuals of an AR(1) process are nearly white, for noise as for a random walk.
    correlation = float(np.clip(values[1:] @ values[:-1] / (values[:-1] @ values[:-1]), 0, 1))
    innovations = values[1:] - correlation * values[:-1]
    line_periods = _find_line_periods(values, correlation)
    periods = _find_folding_periods(innovations, ~np.isnan(series[1:]), line_periods)
    if not periods:
        _raise_no_period(f"no pattern repeats {MIN_CYCLE_COUNT} times or more above the noise")
    # Comparing each cycle with the next tolerates a phase that drifts or slips.
    changes = np.array(
        [np.square(innovations[lag:] - innovations[:-lag]).mean() for lag in periods]
    )
    max_ratio = MAX_CHANGE_RATIO + 6 / np.sqrt(len(values))
    is_close = changes <= max_ratio * changes.min() + ROUNDING_ERROR
    return periods[int(is_close.argmax())]


def _raise_no_period(reason: str) -> NoReturn:
    raise ValueError(
        f"the series has no period that can be estimated: {reason}. Pass period= if you know it, "
        "or put several related series in the columns of a matrix"
    )


def _remove_line_and_outliers(series: Array) -> Array:
    """Also interpolate the missing values, and scale the result to at most 1."""
    times = np.flatnonzero(~np.isnan(series))
    values, half = series[times], len(times) // 2
    rounding_error = ROUNDING_ERROR * np.median(np.abs(values))
    slopes = (values[-half:] - values[:half]) / (times[-half:] - times[:half])
    values = values - np.median(slopes) * times
    # A train of narrow pulses without noise has no typical step.
    if (reach := CLIP_STEPS * np.median(np.abs(np.diff(values)))) > rounding_error:
        middle = NEIGHBOURHOOD_LENGTH // 2
        windows = sliding_window_view(np.pad(values, middle, "reflect"), NEIGHBOURHOOD_LENGTH)
        medians = np.sort(windows)[:, middle]
        values = np.clip(values, medians - reach, medians + reach)
    values = np.interp(np.arange(len(series)), times, values - values.mean())
    magnitude = np.abs(values).max()
    return np.asarray(values / magnitude if magnitude > 1e3 * rounding_error else 0 * values)


def _measure_evidence(explained: Array, periods: Array, count: float) -> Array:
    """Bound minus the log probability that folding white noise explains this fraction of it."""
    expected = (periods - 1) / count
    explained = np.clip(explained, expected, 1 - ROUNDING_ERROR)
    divergence = expected * np.log(expected / explained)
    divergence += (1 - expected) * np.log((1 - expected) / (1 - explained))
    return np.asarray(count / 2 * divergence)


def _list_candidate_periods(values: Array, max_period: int) -> Array:
    """The variance that a period explains is the mean of the autocovariance at its multiples."""
    length = len(values)
    size = 1 << (2 * length - 1).bit_length()
    covariances = np.fft.irfft(np.abs(np.fft.rfft(values, size)) ** 2)[:length]
    periods, root = np.arange(2, max_period + 1), int(np.sqrt(length))
    sums = np.zeros(max_period + 1)
    for period in range(2, min(root, max_period) + 1):
        sums[period] = covariances[period::period].sum()
    for multiple in range(1, length // (root + 1) + 1):
        terms = covariances[multiple * (root + 1) :: multiple][: max(0, max_period - root)]
        sums[root + 1 : root + 1 + len(terms)] += terms
    explained = (periods * (1 + 2 * sums[2:] / covariances[0]) - 1) / length
    # The approximation is too coarse to rank periods that explain nearly everything.
    evidence = _measure_evidence(np.minimum(explained, 0.95), periods, length)
    best = np.argpartition(-evidence, min(CANDIDATE_COUNT, len(periods) - 1))[:CANDIDATE_COUNT]
    return np.union1d(periods[best], periods[covariances[periods].argmax()])


def _find_folding_periods(
    innovations: Array, is_observed: Array, line_periods: list[int]
) -> list[int]:
    """Return ``line_periods``, then shorter candidates before longer ones if any is significant."""
    times = np.flatnonzero(is_observed)
    values = np.where(is_observed, innovations - innovations[times].mean(), 0)
    max_period = min((len(values) + 1) // MIN_CYCLE_COUNT, len(times) // 2)
    if not values.any():
        return line_periods
    periods, observed = _list_candidate_periods(values, max_period), values[times]
    periods = np.array(line_periods + periods.tolist())

    def fold_residuals(period: int) -> Array:
        phases = times % period
        means = np.bincount(phases, observed) / np.maximum(np.bincount(phases), 1)
        return np.asarray(observed - means[phases])

    unexplained = np.array([np.square(fold_residuals(period)).sum() for period in periods])
    evidence = _measure_evidence(1 - unexplained / (observed @ observed), periods, len(times))
    best = evidence.argmax()
    # Noise that is correlated, or that consists of a few spikes, has fewer independent values.
    dependence = 1.0
    if (total := unexplained[best]) > ROUNDING_ERROR * (observed @ observed):
        residuals = fold_residuals(periods[best])
        lags = range(1, min(MAX_NOISE_LAG, periods[best] // 2) + 1)
        correlations = np.array([residuals[lag:] @ residuals[:-lag] for lag in lags]) / total
        kurtosis = len(times) * np.square(np.square(residuals)).sum() / total**2
        dependence = (1 + 2 * correlations @ correlations) * max(1, kurtosis / 6)
    if evidence[best] / dependence < np.log(max_period / FALSE_PERIOD_RATE) - 2:
        return line_periods
    # The lines of narrow pulses may be only some harmonics, and those of a few cycles inexact.
    is_related = (periods[best] % periods == 0) | (np.abs(periods - periods[best]) <= 2)
    return [int(period) for period in periods[~is_related | (evidence >= evidence[best] / 2)]]


def _find_line_periods(values: Array, correlation: float) -> list[int]:
    """Return the period, if any, of the peaks that stand clear of the periodogram's local level."""
    length = len(values)
    size = 1 << max(14, (OVERSAMPLING * length - 1).bit_length())
    taper = np.sin(np.pi * (np.arange(length) + 0.5) / length) ** 2
    powers = np.abs(np.fft.rfft(values * taper, size)) ** 2
    frequencies, bin_length = np.fft.rfftfreq(size), size / length
    flattened = powers * (1 + correlation**2 - 2 * correlation * np.cos(2 * np.pi * frequencies))
    padded = np.pad(powers, 1, "reflect")
    is_peak = (powers > padded[:-2]) & (powers >= padded[2:])
    peaks = np.flatnonzero(is_peak & (frequencies * length >= MIN_CYCLE_COUNT - 0.1))

    bins = flattened[np.rint(np.arange(1, length // 2) * bin_length).astype(int)]
    window = min(LEVEL_WINDOW, len(bins))
    starts = np.r_[np.arange(0, len(bins) - window, window // 4), len(bins) - window]
    medians = np.median(sliding_window_view(bins, window)[starts], 1)
    levels = np.interp(peaks / bin_length, starts + window / 2, medians) / np.log(2)
    # The ratio to an estimated level has an F distribution, in which a median of tapered values
    # counts as the mean of a third as many.
    threshold = window / 3 * np.expm1(np.log(length / FALSE_PERIOD_RATE) / (window / 3))
    is_line = flattened[peaks] > threshold * levels
    margins = np.where(peaks < TREND_CYCLE_COUNT * bin_length, LEAKAGE_MARGIN, 1)
    is_line &= powers[peaks] > margins * powers[peaks - round(2 * bin_length)]
    lines = peaks[is_line][np.argsort(-powers[peaks[is_line]])[:MAX_HARMONIC]]
    if len(lines) == 0:
        return []
    # A parabola through the logarithms locates a peak between two frequencies.
    before, at, after = (np.log(padded[lines + shift] + 1e-300) for shift in range(3))
    frequencies = (lines + (before - after) / (2 * (before - 2 * at + after))) / size
    # The period is the first multiple of the strongest line's at which all are nearly in phase.
    lags = np.rint(np.arange(1, MAX_HARMONIC + 1) / frequencies[0])
    lags = lags[: max(1, np.count_nonzero(lags * (MIN_CYCLE_COUNT - 0.1) <= length))]
    agreements = np.cos(2 * np.pi * np.outer(lags, frequencies)) @ powers[lines]
    return [int(lags[np.argmax(agreements >= agreements.max() - 0.1 * powers[lines].sum())])]
