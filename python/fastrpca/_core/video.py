"""The core's pixel kernels. An image is one flattened frame; a cell is a square of pixels.

The core reads the fields of these named tuples by name. Luma is the mean of a pixel's channels,
and chroma is a multiple of their range.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from .. import _native
from .._utils.types import Array, Mask


class FrameMatrix(NamedTuple):
    """A video with one frame per row of ``rows``. ``cell`` is the cell width in pixels."""

    rows: Array
    height: int
    width: int
    channels: int
    cell: int
    threads: int | None
    # About the largest absolute value. Kernels divide by it before they square values.
    magnitude: float = 1.0

    @property
    def image_shape(self) -> tuple[int, ...]:
        return (self.height, self.width, self.channels)[: 2 + (self.channels > 1)]

    @property
    def grid_shape(self) -> tuple[int, int]:
        """The number of cell rows and cell columns."""
        return -(-self.height // self.cell), -(-self.width // self.cell)


class Background(NamedTuple):
    """A frame's background is ``coefficients[frame] @ basis_images``, plus a correction.

    ``corrections`` has an image or None for each multiple of ``keyframe_spacing``. Between two of
    them, each pixel takes the convex combination that fits it best.
    """

    coefficients: Array
    basis_images: Array
    corrections: tuple[Array | None, ...] = ()
    keyframe_spacing: int = 1


class Detector(NamedTuple):
    """The parameters of the foreground test, which the core's ``Detector`` defines."""

    noise: Array
    noise_floors: tuple[float, float]
    limit_factors: Array
    contrasts: tuple[float, float]
    significance_factor: float
    min_evidence: float
    min_gap_score: float
    min_area: int
    roi: Mask | None


class OnlineState(NamedTuple):
    """The model of a live video, which the core's ``OnlineState`` defines."""

    image: Array
    noise: Array
    support: Array


class UpdateRates(NamedTuple):
    """The parameters of one update, which the core's ``UpdateRates`` defines."""

    gain: float
    min_image_rate: float
    noise_rates: tuple[float, float]
    min_noise: float
    max_support: float


class Comparison(NamedTuple):
    """How frames differ from an image, by frame and cell."""

    # The mean absolute difference.
    distance: Array
    correlation: Array
    # The least-squares gain on the image, and the RMS difference that remains.
    gain: Array
    residual: Array
    # The RMS of the image.
    brightness: Array


class TextureChanges(NamedTuple):
    """The fractions of each cell's pixels that changed, in all and by kind."""

    changed: Array
    # It kept its relative contrast with a neighbour.
    kept: Array
    # That contrast changed, or its hue did.
    altered: Array
    # It gained or lost an edge to an unchanged neighbour.
    gained_edges: Array
    lost_edges: Array


def compute_cell_means(frames: FrameMatrix, indices: Iterable[int]) -> Array:
    """Return a row for each frame in ``indices``, with the mean of each cell and channel."""
    return _native.compute_cell_means(frames, list(indices))


def compare_with_image(
    frames: FrameMatrix, indices: Iterable[int], image: Array, row_step: int = 1
) -> Comparison:
    """Compare every ``row_step``-th pixel row of the frames in ``indices`` with ``image``."""
    values = _native.compare_with_image(frames, list(indices), image, row_step)
    return Comparison(*np.moveaxis(values, 2, 0).copy())


def compare_textures(
    frames: FrameMatrix, image: Array, min_changes: Array, tolerances: Array
) -> TextureChanges:
    """Compare the first frame with ``image``.

    A change must exceed ``min_changes``, and one of texture or hue ``tolerances``, both by cell.
    """
    return TextureChanges(*_native.compare_textures(frames, image, min_changes, tolerances).T)


def compute_median_image(frames: FrameMatrix, indices: Array, gains: Array | None = None) -> Array:
    """Return each pixel's median over the frames in its cell's column of ``indices``.

    Each frame is first divided by its entry of ``gains``.
    """
    gains = np.ones(len(frames.rows), np.float32) if gains is None else gains
    return _native.compute_median_image(frames, indices.astype(np.uintp), gains)


def compute_median_residual(
    frames: FrameMatrix, indices: Iterable[int], background: Background
) -> Array:
    return _native.compute_median_residual(frames, list(indices), background)


def build_backgrounds(frames: FrameMatrix, indices: Iterable[int], background: Background) -> Array:
    """Return a float32 image for each frame in ``indices``."""
    images = _native.build_backgrounds(frames, list(indices), background)
    return images.reshape(-1, frames.rows.shape[1])


def measure_cell_residuals(
    frames: FrameMatrix, indices: Iterable[int], background: Background
) -> Array:
    """Return the mean luma, the RMS luma and the RMS chroma, each by frame and cell."""
    return np.moveaxis(_native.measure_cell_residuals(frames, list(indices), background), 2, 0)


def measure_pixel_noise(
    frames: FrameMatrix,
    indices: Iterable[int],
    background: Background,
    weights: Array,
    limits: Array,
) -> Array:
    """Return the RMS luma and chroma of the residuals, with shape (height, 2, width).

    ``weights`` are by frame and cell. Residuals are clipped to their cell's entry of ``limits``.
    """
    return _native.measure_pixel_noise(frames, list(indices), background, weights, limits)


def compute_masks(
    frames: FrameMatrix, indices: Iterable[int], background: Background, detector: Detector
) -> Mask:
    masks = _native.compute_masks(frames, list(indices), background, detector)
    return masks.reshape(-1, frames.height, frames.width)


def update_online_state(
    frames: FrameMatrix, state: OnlineState, mask: Mask, rates: UpdateRates
) -> None:
    """Update ``state`` in place with the first frame, whose foreground is ``mask``."""
    _native.update_online_state(frames, state, mask.ravel(), rates)


def label_regions(mask: Mask) -> Array:
    """Number the 8-connected regions from 1. The other pixels are 0."""
    return _native.label_regions(mask).view(np.intp)


def find_regions(mask: Mask) -> Array:
    """Return the x, y, width, height and area of each 8-connected region."""
    return _native.find_regions(mask).view(np.intp)
