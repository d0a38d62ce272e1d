"""Partitions a window of frames into supervoxels, and computes their histogram features."""

from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np
from skimage.segmentation import slic

from ..._estimators.embedding import normalise_rows
from ..._utils.types import Array

# A window has this many supervoxels, unless they would be narrower than this many pixels.
SUPERVOXEL_COUNT, MIN_WIDTH = 600, 4
# SLIC's usual balance: a supervoxel's width counts as much as this difference in Lab.
COMPACTNESS = 10.0
# Later iterations hardly move a boundary.
SLIC_ITERATIONS = 4
# Values are counted in fine steps, then smoothed into a few bins so that close values overlap.
STEPS, BINS, BIN_SIGMA = 48, 10, 0.6
# Each scale is linear up to its first number and logarithmic up to its second: in Lab, in lightness
# per pixel, and in supervoxel widths per frame.
CHROMA_SCALE, GRADIENT_SCALE, SPEED_SCALE = (15.0, 80.0), (0.7, 12.0), (1 / 16, 1.0)
# The weights relative to a colour histogram. Flow and gradients blur across boundaries, and
# position only has to separate objects of similar appearance.
TEXTURE_WEIGHT, MOTION_WEIGHT, POSITION_WEIGHT = 0.7, 0.5, 0.35
# Farnebäck's flow as in OpenCV's own example, with half the window for frames of half the size.
FLOW_PARAMETERS = 0.5, 3, 7, 3, 5, 1.2, 0


class Supervoxels(NamedTuple):
    """``lab`` has the frames, ``ids`` each voxel's supervoxel, and ``features`` a row for each."""

    lab: Array
    ids: Array
    features: Array

    @classmethod
    def from_images(cls, images: Array) -> Supervoxels:
        """From grey or RGB frames of float32 between 0 and 1."""
        rgb = images if images.ndim == 4 else images[..., None].repeat(3, axis=3)
        lab = np.stack([cv2.cvtColor(frame, cv2.COLOR_RGB2Lab) for frame in rgb])
        ids = _run_slic(lab)
        weighted = [(1.0, channel) for channel in normalise_lab(lab)]
        weighted += [
            (TEXTURE_WEIGHT, _compute_gradients(lab[..., 0], *order)) for order in ((1, 0), (0, 1))
        ]
        weighted += [(MOTION_WEIGHT, _compute_speeds(lab[..., 0]))]
        weighted += [(POSITION_WEIGHT, axis) for axis in _compute_positions(*ids.shape[1:])]
        features = np.hstack(
            [weight * _compute_histograms(ids, values) for weight, values in weighted]
        )
        return cls(lab, ids, normalise_rows(features))


def compute_supervoxel_width(frames: Array) -> float:
    """The width of a supervoxel in pixels, which is the unit of every other length."""
    return float(max(MIN_WIDTH, np.sqrt(frames.shape[1] * frames.shape[2] / SUPERVOXEL_COUNT)))


def normalise_lab(lab: Array) -> list[Array]:
    """The three channels, each from 0 to 1."""
    return [
        lab[..., 0] / 100,
        *((1 + _compress_range(lab[..., index], *CHROMA_SCALE)) / 2 for index in (1, 2)),
    ]


def quantise_values(values: Array, steps: int) -> Array:
    return np.asarray(np.clip(values * steps, 0, steps - 1), np.intp)


def count_pairs(rows: Array, columns: Array, shape: tuple[int, int]) -> Array:
    """Return the contingency table of two integer arrays."""
    pairs = rows.astype(np.intp, copy=False) * shape[1] + columns
    return np.bincount(pairs.ravel(), minlength=shape[0] * shape[1]).reshape(shape)


def _run_slic(lab: Array) -> Array:
    ids = slic(
        lab,
        max(1, round(lab[0, ..., 0].size / compute_supervoxel_width(lab) ** 2)),
        # scikit-image first divides the values by their range.
        COMPACTNESS / (float(np.ptp(lab)) or 1),
        SLIC_ITERATIONS,
        convert2lab=False,
        # A limb that moves by more than its width is not connected from frame to frame.
        enforce_connectivity=False,
    )
    return np.asarray((np.cumsum(np.bincount(ids.ravel()) > 0) - 1)[ids])


def _compress_range(values: Array, knee: float, maximum: float) -> Array:
    return np.asarray(np.arcsinh(values / knee) / float(np.arcsinh(maximum / knee)))


def _compute_gradients(lightness: Array, dx: int, dy: int) -> Array:
    slopes = (np.abs(cv2.Sobel(frame, -1, dx, dy, scale=1 / 8)) for frame in lightness)
    blur = compute_supervoxel_width(lightness) / 4
    return _compress_range(
        np.stack([cv2.GaussianBlur(image, (0, 0), blur) for image in slopes]), *GRADIENT_SCALE
    )


def _compute_speeds(lightness: Array) -> Array:
    """Return speed relative to the median flow. Using direction would split articulated objects."""
    speeds = np.zeros_like(lightness)
    for index, (frame, following) in enumerate(
        pairwise(cv2.pyrDown(image * 2.55) for image in lightness)
    ):
        flow = np.zeros((*frame.shape, 2), np.float32)
        dx, dy = cv2.split(cv2.calcOpticalFlowFarneback(frame, following, flow, *FLOW_PARAMETERS))
        halved = np.hypot(dx - np.median(dx), dy - np.median(dy))
        speeds[index : index + 2] = cv2.resize(2 * halved, lightness.shape[:0:-1])
    return _compress_range(speeds / compute_supervoxel_width(lightness), *SPEED_SCALE)


def _compute_positions(height: int, width: int) -> list[Array]:
    axes = np.ogrid[:height, :width]
    return [0.5 + (axis + 0.5 - axis.size / 2) / max(height, width) for axis in axes]


def _compute_histograms(ids: Array, values: Array) -> Array:
    """Square roots, so that the product of two rows is their Bhattacharyya coefficient."""
    distances = np.subtract.outer((np.arange(STEPS) + 0.5) * BINS / STEPS, np.arange(BINS) + 0.5)
    kernel = np.exp(-0.5 * (distances / BIN_SIGMA) ** 2)
    counts = count_pairs(ids, quantise_values(values, STEPS), (ids.max() + 1, STEPS))
    return normalise_rows(np.sqrt(counts @ (kernel / kernel.sum(axis=1, keepdims=True))))
