"""A first look at M: fill values, duplicate rows, and each column's centre, scale and ties."""

import numpy as np

from ..._utils.types import Array, Mask
from .model import Model, create_model
from .numerics import Values, select_median
from .params import PARAMS

MAD_TO_DEVIATION = 1.4826
ZERO_TOLERANCE_DEVIATIONS = 30.0
FILL_VALUE_RATIO = 32.0


def compute_min_variances(centers: Array, tolerance: float, epsilon: float) -> Values:
    """Return the variances of an exact fit. ``centers`` is in units of the columns' scales."""
    rounding_errors = (np.abs(centers) + 4) * 2 * epsilon
    return np.maximum(rounding_errors, tolerance / ZERO_TOLERANCE_DEVIATIONS) ** 2


def find_fill_rows(M: Array) -> Mask:
    """Return the rows that hold a value such as -9999 throughout. They are no component."""
    rows = [row[~np.isnan(row)] for row in M]
    is_constant = np.array([len(row) > 1 and (row == row[0]).all() for row in rows])
    medians = np.array([select_median(np.abs(row)) for row in rows])
    largest = medians[~is_constant].max(initial=0)
    return np.asarray(is_constant & (medians / FILL_VALUE_RATIO > largest) & (largest > 0))


def weigh_duplicate_rows(M: Array) -> Values:
    """Copies of a row share their noise. Together they get the square root of their number."""
    bits = np.ascontiguousarray(M).view(np.uint64)
    _, groups, counts = np.unique(bits, axis=0, return_inverse=True, return_counts=True)
    return counts[groups] ** -0.5


def measure_column(column: Array, row_weights: Array) -> tuple[float, float, float, bool]:
    """Return the median, the robust deviation, the untied fraction and whether it varies."""
    column, row_weights = column[~np.isnan(column)], row_weights[~np.isnan(column)]
    center = select_median(column)
    is_untied = column != center
    count, untied_count = len(column), int(is_untied.sum())
    # The median always equals one entry, which is not a tie.
    fraction = 1 if untied_count + 1 >= count else np.average(is_untied, weights=row_weights)
    is_varying = untied_count > 0 and (
        2 * untied_count >= count or untied_count > 1 + PARAMS.min_support_fraction * count / 2
    )
    scale = MAD_TO_DEVIATION * select_median(np.abs(column[is_untied] - center)) * fraction**0.5
    return center, scale, fraction if is_varying else 1.0, is_varying


def estimate_standardization(
    M: Array, row_weights: Array, tolerance: float, epsilon: float
) -> Model:
    """Return the model without components, in the standardised units of M."""
    columns = [measure_column(column, row_weights) for column in M.T]
    centers, scales, fractions, is_varying = map(np.array, zip(*columns, strict=True))
    typical_scale = select_median(scales[is_varying])
    for column in np.flatnonzero(~is_varying):
        scales[column] = abs(centers[column]) or typical_scale or scales[column] or 1
    model = create_model(scales, compute_min_variances(centers / scales, tolerance, epsilon))
    model.centers, model.is_varying, model.missing_fraction = (
        centers,
        is_varying,
        np.isnan(M).mean(),
    )
    model.sample_untied_fractions = model.untied_fractions = fractions.astype(float)
    model.variances = np.where(is_varying, 1, model.min_variances)
    return model


@np.errstate(over="ignore")
def standardize_values(M: Array, model: Model) -> Values:
    """An entry beyond the limit is an outlier whatever its value."""
    limit = np.finfo(float).max ** 0.24
    return np.clip((M - model.centers) / model.scales, -limit, limit)
