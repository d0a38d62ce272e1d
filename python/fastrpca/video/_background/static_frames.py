"""Selects, for each cell, frames that show the static background.

Foreground never repeats exactly: even a standing person sways, most visibly between distant frames.
The background repeats up to the noise.
"""

from functools import lru_cache

import numpy as np

from ..._core.video import FrameMatrix, compute_cell_means, label_regions
from ..._utils.types import Array
from .cells import PATCHES_PER_CELL_SIDE
from .visibility import MIN_GAIN

# Distances are averaged over a square of cells of this radius: a sixth of the frame.
BLUR_RADIUS = 2
# A view's recurrence distance is this quantile of its distances, which is above duplicates.
RECURRING_FRACTION = 0.04
# Among many views of a standing person, the nearest two can coincide by chance.
MIN_NEIGHBOR_RANK = 2
# The most common view is chosen if this quantile of its distances is within the ratio below of the
# most static view's. A parked car is as static as the road, and dark or saturated objects have less
# noise.
COMMON_FRACTION = 0.2
MAX_DISTANCE_RATIO = 1.8
# Two views differ where their distance exceeds this multiple of the recurrence distance.
MIN_DIFFERENCE_RATIO = 4.0
# The fraction of the compared frames that are selected, and the minimum for a median.
SELECTED_FRACTION = 0.1
MIN_SELECTED = 3
# A scene is crowded if this fraction of its views differ from the previous frame's. The noise is
# relative to the video's magnitude, and matters where a codec repeats blocks.
MIN_CROWDED_FRACTION = 1 / 3
MIN_VIEW_NOISE = 0.01
# A larger RMS change of the patches is foreground, also in a cell that never changes by less.
MAX_PATCH_NOISE = 0.1
# A frame's exposure comes from a few cells whose views correlate with one of the previous frames'.
MAX_EXPOSURE_CELLS = 256
MAX_RECURRENCE_CELLS = 64
EXPOSURE_LAGS = 3
MIN_VIEW_CORRELATION = 0.97
MIN_EXPOSURE_MATCHES = 5
# Relative to the video's magnitude. The ratio of darker cells is mostly noise.
MIN_BRIGHTNESS = 0.02
# The errors of the exposures accumulate, so a smaller range of them is ignored.
MIN_EXPOSURE_RANGE = 0.05


def compute_views(frames: FrameMatrix, indices: Array) -> Array:
    """Return the means of each cell's patches and channels, by cell and frame in ``indices``."""
    fine, count = frames._replace(cell=frames.cell // PATCHES_PER_CELL_SIDE), len(indices)
    patches = compute_cell_means(fine, indices.tolist()).reshape(count, *fine.grid_shape, -1)
    padding = [(0, -length % PATCHES_PER_CELL_SIDE) for length in fine.grid_shape]
    if np.any(padding):
        patches = np.pad(patches, [(0, 0), *padding, (0, 0)], "edge")
    patches /= frames.magnitude
    cell_rows, cell_columns = frames.grid_shape
    views = patches.reshape(count, cell_rows, PATCHES_PER_CELL_SIDE, cell_columns, -1)
    return views.transpose(1, 3, 0, 2, 4).reshape(cell_rows * cell_columns, count, -1)


def estimate_exposures(views: Array) -> Array:
    """Return each frame's exposure, from the cells that keep their view between frames."""
    views = views[:: -(-len(views) // MAX_EXPOSURE_CELLS)]
    means = views.mean(axis=2)
    centered = views - means[..., None]
    norms = _compute_norms(centered)
    # By frame, lag and cell: the ratio to the earlier frame's mean, or infinity for another view.
    ratios = np.full((views.shape[1], EXPOSURE_LAGS, len(views)), np.inf, np.float32)
    is_bright = means > MIN_BRIGHTNESS
    for lag in range(1, EXPOSURE_LAGS + 1):
        products = np.einsum("cfp,cfp->cf", centered[:, :-lag], centered[:, lag:])
        is_same = products > MIN_VIEW_CORRELATION * norms[:, :-lag] * norms[:, lag:]
        is_same &= is_bright[:, :-lag] & is_bright[:, lag:]
        np.divide(means[:, lag:], means[:, :-lag], ratios[lag:, -lag].T, where=is_same)
    # The exposures follow a 1 for each lag, so that the first frames need no special case.
    padded = np.ones((EXPOSURE_LAGS + len(ratios), 1), np.float32)
    for frame, match_count in enumerate(np.isfinite(ratios).sum(axis=(1, 2)).tolist()):
        earlier = padded[frame : frame + EXPOSURE_LAGS]
        median = np.sort(earlier * ratios[frame], axis=None)[match_count // 2]
        has_support = match_count >= MIN_EXPOSURE_MATCHES
        padded[frame + EXPOSURE_LAGS] = median if has_support else earlier[-1]
    exposures: Array = padded[EXPOSURE_LAGS:, 0]
    exposures = np.clip(exposures / np.median(exposures), MIN_GAIN, 1 / MIN_GAIN)
    # Heavy occlusion breaks the chain of ratios, and the views then recur better without it.
    is_valid = np.ptp(exposures) > MIN_EXPOSURE_RANGE and (
        _measure_recurrence(views / exposures[:, None]) < _measure_recurrence(views)
    )
    return np.asarray(exposures if is_valid else np.ones_like(exposures))


def _measure_recurrence(views: Array) -> float:
    """Return the typical cell's distance between its most common views, over their norm."""
    views = views[:: -(-len(views) // MAX_RECURRENCE_CELLS)]
    distances = np.sort(_compute_view_distances(views))[:, :, int(COMMON_FRACTION * views.shape[1])]
    relative_distances = distances / np.maximum(_compute_norms(views), MIN_BRIGHTNESS)
    return float(np.median(relative_distances.min(axis=1)))


def count_repetitions(views: Array) -> int:
    """Return the median length of the runs of identical frames."""
    has_changed = (views[:, 1:] != views[:, :-1]).any(axis=0).any(axis=1)
    starts = np.flatnonzero(np.r_[True, has_changed, True])
    return int(np.median(starts[1:] - starts[:-1]))


def is_crowded(views: Array) -> bool:
    """Whether many views differ from the previous frame's by far more than their noise."""
    changes = np.diff(views[:: -(-len(views) // MAX_EXPOSURE_CELLS)], axis=1)
    distances = _compute_norms(changes)
    noise = np.sort(distances, axis=1)[:, distances.shape[1] // 8]
    limits = MIN_DIFFERENCE_RATIO * np.maximum(noise, max(np.median(noise), MIN_VIEW_NOISE))
    limits = np.minimum(limits, MAX_PATCH_NOISE * np.sqrt(views.shape[2]))
    return bool((distances > limits[:, None]).mean() > MIN_CROWDED_FRACTION)


def select_static_frames(frames: FrameMatrix, views: Array) -> Array:
    """Return a column for each cell, with indices into the frames of ``views``."""
    count = views.shape[1]
    recurring, common = (
        min(max(MIN_NEIGHBOR_RANK, round(fraction * count)), count // 2)
        for fraction in (RECURRING_FRACTION, COMMON_FRACTION)
    )
    candidates, blurred = _find_candidate_views(frames, views, [recurring, count // 2])
    cells = np.arange(len(views))
    differences = (views - views[cells, candidate, None] for candidate in candidates.T)
    from_static, from_common = (_compute_norms(difference) for difference in differences)

    # Decide once per connected component of disagreement, since its border cells are ambiguous.
    min_distance = np.sort(from_static)[:, recurring]
    min_distance = np.maximum(min_distance, np.median(min_distance))
    is_different = from_static[cells, candidates[:, 1]] > MIN_DIFFERENCE_RATIO * min_distance
    labels = label_regions(is_different.reshape(frames.grid_shape)).ravel()
    components = np.where(is_different, labels, labels.max() + 1 + cells)
    is_common_static = (
        np.bincount(components, np.sort(from_common)[:, common])
        <= MAX_DISTANCE_RATIO * np.bincount(components, min_distance)
    )[components]

    nearest = np.argsort(blurred[cells, is_common_static.astype(np.intp)], kind="stable")
    return nearest[:, : max(MIN_SELECTED, round(SELECTED_FRACTION * count) | 1)].T


def _find_candidate_views(
    frames: FrameMatrix, views: Array, ranks: list[int]
) -> tuple[Array, Array]:
    """Return, by cell and rank, the view whose neighbour of that rank is nearest.

    The second result has that view's distances to all views, summed over the surrounding cells.
    """
    (row_count, column_count), count = frames.grid_shape, views.shape[1]
    columns = np.arange(column_count)
    kernel = (np.abs(columns[:, None] - columns) <= BLUR_RADIUS).astype(np.float32)

    # The distances of all the cells would take up to 50 MB, so only a few rows exist at a time.
    @lru_cache(2 * BLUR_RADIUS + 1)
    def blur_row(row: int) -> Array:
        distances = _compute_view_distances(views[row * column_count : (row + 1) * column_count])
        return np.reshape(kernel @ distances.reshape(column_count, -1), distances.shape)

    candidates = np.empty((row_count, column_count, len(ranks)), np.intp)
    candidate_distances = np.empty((*candidates.shape, count), np.float32)
    blurred = np.empty((column_count, count, count), np.float32)
    for row in range(row_count):
        blurred.fill(0)
        for neighbor in range(row_count)[max(0, row - BLUR_RADIUS) : row + BLUR_RADIUS + 1]:
            blurred += blur_row(neighbor)
        candidates[row] = np.sort(blurred)[:, :, ranks].argmin(axis=1)
        candidate_distances[row] = blurred[columns[:, None], candidates[row]]
    return candidates.reshape(len(views), -1), candidate_distances.reshape(len(views), -1, count)


def _compute_norms(views: Array) -> Array:
    return np.asarray(np.sqrt(np.einsum("cfp,cfp->cf", views, views)))


def _compute_view_distances(views: Array) -> Array:
    """Return, for each cell, the matrix of the distances between its views."""
    views = views - views[:, views.shape[1] // 2, None]
    squares = np.einsum("cfp,cfp->cf", views, views)[..., None]
    ones = np.ones_like(squares)
    # One product gives |a|² + |b|² - 2 a·b.
    left = np.concatenate([views, squares, ones], axis=2)
    distances = left @ np.concatenate([-2 * views, ones, squares], axis=2).swapaxes(1, 2)
    return np.asarray(np.sqrt(np.abs(distances, out=distances), out=distances))
