"""Tests whether a first row of numbers differs from the rows below it, as column names do."""

import numpy as np

from ..._utils.types import Array, Mask

# This many numbers are seldom sorted by chance.
MIN_SORTED_NAMES = 8
# The patterns of the first row are compared with those of this many rows below it.
COMPARED_ROWS = 10
# Whole numbers in this range may be years.
FIRST_YEAR, LAST_YEAR = 1700, 2200
# A row is out of range if its distance from the column medians is this multiple of the 95th
# percentile of the other rows' distances. That is 6 standard deviations of Gaussian data.
MIN_DISTANCE_RATIO, DISTANCE_QUANTILE = 3, 0.95
# Fewer rows do not determine the range of the data.
MIN_ROWS_FOR_DISTANCE = 5


@np.errstate(all="ignore")
def resembles_header(values: Array, is_whole: Mask) -> bool:
    """``is_whole`` is true for each row of ``values`` that was written without a decimal mark."""
    names = values[0][np.isfinite(values[0])]
    if len(np.unique(names)) < len(names):
        return False
    rows = zip(values[: COMPARED_ROWS + 1], is_whole, strict=False)
    first, *others = (_find_patterns(row[np.isfinite(row)], whole) for row, whole in rows)
    return bool(first.difference(*others)) or _is_first_row_out_of_range(values)


def _find_patterns(values: Array, is_whole: bool) -> set[str]:
    if len(steps := np.diff(values)) == 0:
        return set()
    patterns = {
        "even": (len(steps) > 1 and np.allclose(steps, steps[0], atol=0)) or (steps == 1).all(),
        "sorted": len(values) >= MIN_SORTED_NAMES and abs(np.sign(steps).sum()) == len(steps),
        "whole": is_whole,
        "years": is_whole and values.min() >= FIRST_YEAR and values.max() <= LAST_YEAR,
    }
    return {name for name, holds in patterns.items() if holds}


def _is_first_row_out_of_range(values: Array) -> bool:
    """A row's distance is its median over the columns, which sparse outliers do not change."""
    is_valid = np.isfinite(values)
    is_used = is_valid[0] & (is_valid[1:].sum(axis=0) >= MIN_ROWS_FOR_DISTANCE)
    values = np.ma.masked_invalid(values[:, is_used])
    deviations = abs(values - np.ma.median(values[1:], axis=0))
    scales = deviations[1:].mean(axis=0)
    if np.count_nonzero(is_varying := np.ma.filled(scales > 0, False)) < 2:
        return False
    distances = np.ma.median(deviations[:, is_varying] / scales[is_varying], axis=1).compressed()
    if len(distances) <= MIN_ROWS_FOR_DISTANCE:
        return False
    return bool(distances[0] > MIN_DISTANCE_RATIO * np.quantile(distances[1:], DISTANCE_QUANTILE))
