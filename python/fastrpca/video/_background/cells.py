"""The grid of square cells in which visibility and lighting are estimated."""

from collections.abc import Callable

import numpy as np

from ..._core.video import FrameMatrix
from ..._utils.types import Array
from .._sampling import sample_evenly

# The target number of cells along the longer dimension of a frame.
CELLS_PER_LONG_AXIS = 32
PATCHES_PER_CELL_SIDE = 3
# A patch averages the noise of at least 2 x 2 pixels.
MIN_PATCH_WIDTH = 2
# The magnitude needs to be right only within a few orders.
MAGNITUDE_SAMPLE_SHAPE = 16, 1024


def build_frame_matrix(
    pixels: Array, threads: int | None, magnitude: float | None = None
) -> FrameMatrix:
    """``magnitude`` is estimated from a sample unless it is given."""
    height, width, channels = (*pixels.shape[1:], 1)[:3]
    patch_width = round(max(height, width) / CELLS_PER_LONG_AXIS / PATCHES_PER_CELL_SIDE)
    cell = PATCHES_PER_CELL_SIDE * max(MIN_PATCH_WIDTH, patch_width)
    rows = pixels.reshape(len(pixels), -1)
    if magnitude is None:
        sample = rows[np.ix_(*map(sample_evenly, rows.shape, MAGNITUDE_SAMPLE_SHAPE, strict=True))]
        magnitude = float(np.abs(sample).max()) or 1.0
    return FrameMatrix(rows, height, width, channels, cell, threads, magnitude)


def expand_cells(frames: FrameMatrix, cell_values: Array) -> Array:
    """Return an image that repeats each cell's value over the cell's pixels and channels."""
    cell_rows = cell_values.reshape(frames.grid_shape).repeat(frames.cell * frames.channels, axis=1)
    cell_rows = cell_rows[:, : frames.width * frames.channels]
    return cell_rows.repeat(frames.cell, axis=0)[: frames.height].ravel()


def find_cells(frames: FrameMatrix, entries: Array) -> Array:
    """Return the cell of each of an image's ``entries``."""
    y, x = np.divmod(entries // frames.channels, frames.width)
    return np.asarray(y // frames.cell * frames.grid_shape[1] + x // frames.cell)


def blur_cells(frames: FrameMatrix, cell_values: Array, weight: Callable[[Array], Array]) -> Array:
    """Filter along the first axis, which is by cell. ``weight`` takes a distance along one axis."""
    grid, kernels = frames.grid_shape, []
    for length in grid:
        kernel = weight(np.abs(np.subtract.outer(np.arange(length), np.arange(length))))
        kernels.append((kernel / kernel.sum(axis=1, keepdims=True)).astype(cell_values.dtype))
    vertical = kernels[0] @ cell_values.reshape(grid[0], -1)
    blurred: Array = kernels[1] @ vertical.reshape(*grid, -1)
    return blurred.reshape(cell_values.shape)


def interpolate_cells(frames: FrameMatrix, cell_values: Array, is_known: Array) -> Array:
    """Return inverse-distance means of the known cells along the first axis, or 0 without any."""
    terms = np.stack([np.where(is_known, cell_values, 0), is_known], axis=-1, dtype=np.float32)
    sums = blur_cells(frames, terms, lambda steps: 1 / (1 + steps**4))
    return np.asarray(sums[..., 0] / np.maximum(sums[..., 1], np.finfo(np.float32).tiny))


def compute_quantiles(values: Array, is_included: Array, fraction: float) -> Array:
    """Return a quantile of the included entries of each row, or 0 for a row without any."""
    ordered = np.sort(np.where(is_included, values, np.inf), axis=-1)
    counts = np.count_nonzero(is_included, axis=-1, keepdims=True)
    quantiles = np.take_along_axis(ordered, (fraction * counts).astype(int), axis=-1)
    return np.where(counts > 0, quantiles, 0)[..., 0]
