"""The noise of the background and the contrast of the foreground, both from the data alone."""

from typing import NamedTuple

import numpy as np

from ..._core.video import Background, FrameMatrix, measure_cell_residuals, measure_pixel_noise
from ..._utils.types import Array, Mask
from .._sampling import sample_evenly
from .cells import compute_quantiles

RESOLUTION_SAMPLE_ENTRIES = 2048
# This quantile of the nonzero changes is one quantisation step, or a small part of the noise.
RESOLUTION_QUANTILE = 0.02
# A larger step, relative to the range of the values, is an object in a video without noise. That
# video has the resolution of 8 bits.
MAX_RESOLUTION_FRACTION = 1 / 32
DEFAULT_RESOLUTION_FRACTION = 1 / 255
# The error of sums in float32, relative to the largest value.
FLOAT32_RELATIVE_ERROR = 1e-5
# A cell's scale starts at one of its smallest distances, since foreground may cover it the rest of
# the time: that of this rank or of this quantile, whichever is lower. It then grows to the mean of
# the distances that are within the ratio below.
INITIAL_RANK = 3
MAX_INITIAL_QUANTILE = 0.2
INLIER_RATIO = 2.5
GROWTH_STEPS = 5
# A larger residual, relative to the cell's scale, is an object too small to affect the cell.
MAX_PIXEL_RATIO = 5.0
# A cell counts towards the contrast if its mean residual exceeds this many pixel deviations.
MIN_CONTRAST_DEVIATIONS = 3.0
# A frame with more such cells is a flash or a title card.
MAX_FOREGROUND_FRACTION = 0.95


class ResidualStatistics(NamedTuple):
    """Pairs hold a value for luma and one for chroma."""

    # Deviations, with shape (height, 2, width).
    noise: Array
    # The deviations of a typical pixel, which bound the others from below.
    floors: Array
    # The typical residual of the foreground, or 0 without foreground.
    contrasts: Array
    # The number of pixels per independent noise value.
    correlation_area: float


def estimate_resolution(frames: FrameMatrix, indices: Array) -> float:
    """Return the smallest change that the video resolves, which bounds its noise from below.

    Compression repeats static blocks exactly, but leaves errors of this size when it updates them.
    """
    entries = sample_evenly(frames.rows.shape[1], RESOLUTION_SAMPLE_ENTRIES)
    sample = frames.rows[np.ix_(indices, entries)].astype(np.float64)
    changes, min_change = np.abs(np.diff(sample, axis=0)), FLOAT32_RELATIVE_ERROR * frames.magnitude
    step = float(
        compute_quantiles(changes.ravel(), changes.ravel() > min_change, RESOLUTION_QUANTILE)
    )
    value_range = float(np.ptp(sample))
    if not 0 < step <= MAX_RESOLUTION_FRACTION * value_range:
        step = DEFAULT_RESOLUTION_FRACTION * value_range
    return max(step, min_change, float(np.finfo(np.float32).tiny))


def estimate_inlier_scales(distances: Array, is_valid: Mask, resolution: float) -> Array:
    """Return the background's typical distance in each cell. Both arrays are by frame and cell."""
    quantile = min((INITIAL_RANK + 0.5) / len(distances), MAX_INITIAL_QUANTILE)
    scales = compute_quantiles(distances.T, is_valid.T, quantile)
    # Black borders and saturated regions would lower the median.
    is_varying = (is_valid & (distances > resolution / 2)).any(axis=0)
    scales = np.maximum(scales, max(float(compute_quantiles(scales, is_varying, 0.5)), resolution))
    for _ in range(GROWTH_STEPS):
        is_inlier = is_valid & (distances <= INLIER_RATIO * scales)
        counts = np.maximum(is_inlier.sum(axis=0, dtype=np.float32), 1)
        scales = np.maximum(scales, (distances * is_inlier).sum(axis=0) / counts)
    return scales


def summarize_cells(
    residuals: Array, is_inlier: Mask, cell: int, resolution: float
) -> tuple[Array, float]:
    """Return the typical luma and chroma deviations, and the noise's correlation area.

    ``residuals`` is the result of `measure_cell_residuals`.
    """
    squares = np.square(residuals / resolution, dtype=np.float64) * is_inlier
    cell_rms = np.sqrt(squares.sum(axis=1) / np.maximum(is_inlier.sum(axis=0), 1))
    is_varying = is_inlier.any(axis=0) & (residuals[1] > resolution / 2).any(axis=0)
    typical = compute_quantiles(cell_rms, np.broadcast_to(is_varying, cell_rms.shape), 0.5)
    # The mean of n independent values has 1 / n of their variance.
    area = (cell * typical[0] / typical[1]) ** 2 if typical[1] else 1.0
    return (resolution * np.maximum(typical[1:], 1)).astype(np.float32), max(1.0, float(area))


def estimate_contrasts(residuals: Array, is_candidate: Mask, deviation: float) -> Array:
    """Return the RMS luma and chroma of each frame's foreground cells, a row per frame with any."""
    is_foreground = is_candidate & (np.abs(residuals[0]) > MIN_CONTRAST_DEVIATIONS * deviation)
    counts = is_foreground.sum(axis=1)
    has_foreground = (counts > 0) & (counts <= MAX_FOREGROUND_FRACTION * residuals.shape[2])
    sums = (np.square(residuals[::2], dtype=np.float64) * is_foreground).sum(axis=2)
    return np.asarray(np.sqrt(sums[:, has_foreground] / counts[has_foreground]).T)


def measure_residuals(
    frames: FrameMatrix, indices: Array, background: Background, is_valid: Mask, resolution: float
) -> ResidualStatistics:
    """Measure the frames in ``indices``. ``is_valid`` is by those frames and by cell."""
    residuals = measure_cell_residuals(frames, indices, background)
    distances = np.hypot(residuals[1], residuals[2])
    scales = estimate_inlier_scales(distances, is_valid, resolution)
    is_inlier = is_valid & (distances <= INLIER_RATIO * scales)
    weights = is_inlier / np.maximum(is_inlier.sum(axis=0, dtype=np.float32), 1)
    noise = measure_pixel_noise(frames, indices, background, weights, MAX_PIXEL_RATIO * scales)
    floors, correlation_area = summarize_cells(residuals, is_inlier, frames.cell, resolution)
    # A pixel's own estimate is too uncertain to be trusted below the typical one.
    floors[1] *= frames.channels > 1
    np.maximum(noise, floors[:, None], out=noise)
    contrasts = estimate_contrasts(residuals, is_valid & ~is_inlier, floors[0])
    contrasts = np.median(contrasts, axis=0) if len(contrasts) > 1 else np.zeros(2)
    return ResidualStatistics(noise, floors, contrasts, correlation_area)
