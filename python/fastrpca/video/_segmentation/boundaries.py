"""Refines region boundaries from supervoxel to pixel resolution."""

from collections.abc import Iterator

import cv2
import numpy as np

from ..._utils.types import Array
from .supervoxels import compute_supervoxel_width, count_pairs, normalise_lab, quantise_values

# A region's colours are counted in this many steps along each axis of Lab. It is odd so that
# grey does not lie between two of them.
COLOUR_STEPS = 17
# The probability of a colour that does not occur in a region.
MIN_COLOUR_PROBABILITY = 1e-4
# A region's mask is blurred over this many supervoxel widths. More adds noise in plain areas.
BLUR_WIDTH = 1.0
# A bilateral filter's diameter, and its sigmas in Lab and in pixels. Without it, the boundary
# between similar colours is noisy.
BILATERAL_PARAMETERS = 3, 10.0, 1.0


def refine_boundaries(lab: Array, regions: Array, shape: tuple[int, ...]) -> Iterator[Array]:
    """Yield labels of ``shape``. A pixel joins the nearby region most likely to have its colour."""
    smooth = np.stack([cv2.bilateralFilter(frame, *BILATERAL_PARAMETERS) for frame in lab])
    colour_bins = np.ravel_multi_index(
        [quantise_values(channel, COLOUR_STEPS) for channel in normalise_lab(smooth)],
        [COLOUR_STEPS] * 3,
    )
    counts = count_pairs(regions, colour_bins, (int(regions.max()) + 1, COLOUR_STEPS**3))
    probabilities = (
        counts / np.maximum(counts.sum(axis=1, keepdims=True), 1) + MIN_COLOUR_PROBABILITY
    ).astype(np.float32)
    for coarse_labels, frame_bins in zip(regions, colour_bins, strict=True):
        best, labels = np.zeros(shape, np.float32), np.zeros(shape, np.uint8)
        for region in np.flatnonzero(np.bincount(coarse_labels.ravel())):
            inside = (coarse_labels == region).astype(np.float32)
            proximity = cv2.GaussianBlur(inside, (0, 0), BLUR_WIDTH * compute_supervoxel_width(lab))
            score = cv2.resize(proximity * probabilities[region][frame_bins], shape[::-1])
            labels[score > best] = region
            np.maximum(best, score, out=best)
        yield labels
