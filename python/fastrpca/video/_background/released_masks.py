"""The masks of a Separation that release 0.1.0 pickled, which keep their values."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..._utils.types import Array, Mask

# The majority filter's radius is the number of these that both frame dimensions reach.
MAJORITY_FILTER_MIN_DIMENSIONS = 16, 64


def compute_released_mask(residuals: Array, thresholds: Array) -> Mask:
    """Both arrays have shape (height, width, channels)."""
    radius = sum(min(residuals.shape[:2]) >= minimum for minimum in MAJORITY_FILTER_MIN_DIMENSIONS)
    counts: Array = np.pad((np.abs(residuals) > thresholds).any(axis=2), radius, "edge")
    for axis in range(2):
        counts = sliding_window_view(counts, 2 * radius + 1, axis).sum(axis=2)
    return np.asarray(counts > (2 * radius + 1) ** 2 // 2)
