"""Where a frame shows a background image, in the same light or in another."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._core.video import FrameMatrix, compare_with_image, compute_median_image
from ..._utils.types import Array, Mask
from .cells import PATCHES_PER_CELL_SIDE, compute_quantiles, expand_cells
from .noise import INLIER_RATIO

# A cell whose texture correlates this well shows the background, in whatever light.
MIN_TEXTURE_CORRELATION = 0.85
# With fewer such cells, a frame's gain is the median over all its cells.
MIN_CORRELATED_FRACTION = 0.02
# A cell may be in other light if its own gain leaves at most this fraction of its distance.
MAX_RELIT_RESIDUAL_RATIO = 0.4
# A frame with a lower gain is black, and dividing by it would only amplify noise.
MIN_GAIN = 0.1
# A median of this many frames has a fifth of the noise of one.
MAX_MEDIAN_FRAMES = 31
# A relative step of the gain is checked from this size, and is false if this fraction of the scene
# takes less than half of it.
MIN_CHECKED_STEP = 0.05
MIN_UNCHANGED_FRACTION = 0.75


class Visibility(NamedTuple):
    """By frame and cell."""

    # It equals the image times the frame's gain.
    is_matching: Mask
    # It does, or it has the image's texture.
    is_visible: Mask
    # It differs, but only in its gain. Without texture, it may also be a plain object.
    is_relit: Mask

    @property
    def is_unoccluded(self) -> Mask:
        return self.is_visible | self.is_relit


class FrameMatch(NamedTuple):
    # By frame and cell: the RMS difference after the frame's gain, and after the cell's own.
    distances: Array
    residuals: Array
    is_correlated: Mask
    is_valid: Mask
    # By frame.
    gains: Array

    def classify_cells(self, noise: Array) -> Visibility:
        is_matching = self.is_valid & (self.distances <= INLIER_RATIO * noise)
        is_relit = self.residuals <= MAX_RELIT_RESIDUAL_RATIO * self.distances
        is_relit &= self.is_valid & ~is_matching
        return Visibility(is_matching, is_matching | self.is_correlated, is_relit)


def match_frames(
    frames: FrameMatrix, indices: Array, image: Array, is_valid: Mask, *, is_sequence: bool = False
) -> FrameMatch:
    """Compare the frames in ``indices`` with ``image``. ``is_valid`` is by those frames and cell.

    With ``is_sequence``, the frames are evenly spread over the video.
    """
    comparison = compare_with_image(frames, indices, image, frames.cell // PATCHES_PER_CELL_SIDE)
    is_lit = is_valid & (comparison.brightness > 0)
    is_correlated = is_lit & (comparison.correlation > MIN_TEXTURE_CORRELATION)
    has_texture = is_correlated.mean(axis=1, keepdims=True) >= MIN_CORRELATED_FRACTION
    gains = compute_quantiles(comparison.gain, np.where(has_texture, is_correlated, is_lit), 0.5)
    if is_sequence:
        gains = remove_false_steps(
            gains, lambda rows: comparison.gain[np.ix_(rows, is_lit.any(axis=0))]
        )
    gain_errors = (comparison.gain - gains[:, None]) * comparison.brightness
    distances = np.hypot(comparison.residual, gain_errors)
    return FrameMatch(distances, comparison.residual, is_correlated, is_valid, gains)


def remove_false_steps(gains: Array, read_values: Callable[[Array], Array]) -> Array:
    """Return ``gains`` without the steps that the frames themselves do not take.

    A robust gain follows the majority, so it jumps when a shadow has covered half of the scene.
    ``read_values`` returns a row of sampled values for each of some indices into ``gains``.
    """
    factors, steps = np.ones_like(gains), np.abs(np.diff(gains))
    smaller_gains = np.minimum(gains[:-1], gains[1:])
    is_checked = (steps > MIN_CHECKED_STEP * smaller_gains) & (smaller_gains > MIN_GAIN)
    if not len(indices := np.flatnonzero(is_checked)):
        return gains
    before, after = (read_values(indices + offset).astype(np.float64) for offset in (0, 1))
    # This is symmetric in time. Removing a step but not its reverse would scale all later gains.
    max_changes = (steps[indices] / (smaller_gains + steps)[indices] / 2)[:, None]
    is_unchanged = np.abs(after - before) < max_changes * np.minimum(np.abs(before), np.abs(after))
    indices = indices[is_unchanged.mean(axis=1) > MIN_UNCHANGED_FRACTION]
    factors[indices + 1] = gains[indices] / gains[indices + 1]
    # Most frames keep their gain.
    factors = np.cumprod(factors)
    return np.asarray(gains * factors / np.sort(factors)[len(factors) // 2])


def compute_matching_median(
    frames: FrameMatrix,
    indices: Array,
    is_matching: Mask,
    default: Array,
    gains: Array | None = None,
    count_range: tuple[int, int] = (1, MAX_MEDIAN_FRAMES),
) -> Array:
    """Return each cell's median over the frames in ``indices`` in which it matches.

    A cell with fewer such frames than ``count_range`` allows takes the image ``default``.
    """
    min_count, max_count = count_range
    counts, size = is_matching.sum(axis=0), min(max_count, len(indices) | 1)
    order = np.argsort(~is_matching, axis=0, kind="stable")
    ranks = np.outer((np.arange(size) + 0.5) / size, counts).astype(int)
    median = compute_median_image(frames, indices[np.take_along_axis(order, ranks, axis=0)], gains)
    if (counts < min_count).any():
        np.copyto(median, default, where=expand_cells(frames, counts < min_count))
    return median
