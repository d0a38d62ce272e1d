"""The parameters and iterates of the reference solvers, and robust scale estimates."""

import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._utils.types import Array

# The median magnitude of a standard normal variable.
GAUSSIAN_MEDIAN = 0.6745


class Params(NamedTuple):
    """A method's options with their defaults applied. ``epsilon`` is that of the result's dtype."""

    rank: int | None
    lam: float
    tol: float
    max_iter: int
    epsilon: float


class Iterate(NamedTuple):
    """L as ``left @ right``, and M - L - S."""

    left: Array
    right: Array
    residual: Array
    converged: bool | np.bool_
    gap: float | None = None


type Iterates = Iterator[Iterate]


def compute_nan_median(values: Array, axis: int | None = None) -> Array:
    """Return the median of the non-NaN values, or NaN if there are none."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        return np.asarray(np.nanmedian(values, axis, keepdims=axis is not None))


def compute_nonzero_magnitudes(M: Array) -> Array:
    """Return the magnitudes, with NaN for zeros, which carry no information on scale."""
    return np.where(M == 0, np.nan, np.abs(M))


def estimate_scale_factors(M: Array) -> tuple[Array, Array]:
    """Return the scale of each row and each column, relative to the median one."""
    magnitudes, factors = compute_nonzero_magnitudes(M), []
    for axis in 1, 0:
        is_sparse = (~np.isnan(magnitudes)).sum(axis, keepdims=True) <= 0.2 * (~np.isnan(M)).sum(
            axis, keepdims=True
        )
        medians = np.where(is_sparse, np.nan, compute_nan_median(magnitudes, axis))
        ratios = np.nan_to_num(medians / compute_nan_median(medians), nan=1)
        low, high = np.quantile(ratios, [0.1, 0.9])
        tolerance = 1.2 if high > 50 * low or ratios.size <= 8 else 4
        factors.append(ratios / np.clip(ratios, 1 / tolerance, tolerance))
        magnitudes = magnitudes / factors[-1]
    return factors[0], factors[1]


def estimate_global_scale(M: Array) -> float:
    """Return the median magnitude of the nonzero entries after equilibration."""
    rows, columns = estimate_scale_factors(M)
    return float(
        np.nan_to_num(compute_nan_median(compute_nonzero_magnitudes(M) / rows / columns), nan=1)
    )


def shrink_insignificant_ratios(ratios: Array, count: float) -> Array:
    """Shrink to 1 the ratios that are within the sampling error of a median of ``count``."""
    tolerance = np.exp(3.5 / np.sqrt(max(count, 1)))
    up = np.maximum(np.minimum((ratios / tolerance) ** 3, ratios), 1)
    return np.asarray(up * np.minimum(np.maximum((ratios * tolerance) ** 3, ratios), 1))


def estimate_noise_scales(residual: Array) -> tuple[Array, Array]:
    """Return the inliers' standard deviation, as a factor per row and per column."""
    magnitudes, (m, n) = np.abs(residual), residual.shape
    rows, columns = np.ones((m, 1)), np.ones((1, n))
    for _ in range(3):
        columns = compute_nan_median(magnitudes / rows, 0)
        median = float(np.nan_to_num(compute_nan_median(columns)))
        if median == 0:
            return np.ones(m), np.zeros(n)
        columns = median * shrink_insignificant_ratios(
            np.maximum(np.nan_to_num(columns / median, nan=1), 1e-3), m
        )
        rows = np.nan_to_num(compute_nan_median(magnitudes / columns, 1), nan=1)
        rows = shrink_insignificant_ratios(np.maximum(rows / np.median(rows), 1e-3), n)
    inliers = (magnitudes / rows / columns)[magnitudes < 6 * rows * columns]
    return rows.ravel(), columns.ravel() * np.median(inliers) / GAUSSIAN_MEDIAN
