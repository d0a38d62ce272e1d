"""Detects a moving camera, also without OpenCV, which an array does not require."""

from importlib.util import find_spec

import numpy as np

from ..._core.video import FrameMatrix, compute_cell_means
from ..._utils.types import Array
from .._sampling import sample_evenly

COMPARED_PAIRS = 8
# The view has changed if consecutive frames correlate above this, and distant frames below.
MIN_CORRELATION = 0.3


def has_opencv() -> bool:
    return find_spec("cv2") is not None


def is_camera_moving(frames: FrameMatrix) -> bool:
    """Without OpenCV, only a pan that replaces most of the view is detected."""
    if has_opencv():
        from .tracking import Tracker

        return Tracker(frames.rows.reshape(-1, *frames.image_shape)).is_camera_moving()
    lag = len(frames.rows) // 2
    indices = sample_evenly(len(frames.rows) - lag, COMPARED_PAIRS)
    first, following, distant = (
        _compute_unit_means(frames, indices + offset) for offset in (0, 1, lag)
    )
    near, far = (np.median((first * other).sum(axis=1)) for other in (following, distant))
    return bool(far < MIN_CORRELATION < near)


def _compute_unit_means(frames: FrameMatrix, indices: Array) -> Array:
    """Return each frame's cell means with zero mean and unit norm."""
    means = compute_cell_means(frames, indices).astype(np.float64)
    means -= means.mean(axis=1, keepdims=True)
    return np.asarray(means / np.maximum(np.linalg.norm(means, axis=1, keepdims=True), 1e-300))
