"""The initial background estimate, from the sampled frames that repeat."""

from typing import NamedTuple

import numpy as np

from ..._core.video import FrameMatrix, compute_median_image
from ..._utils.types import Array, Mask
from .noise import estimate_inlier_scales
from .static_frames import estimate_exposures, select_static_frames
from .visibility import Visibility, match_frames

# With a fixed camera, the median frame shows at least this fraction of the background.
MIN_VISIBLE_FRACTION = 0.05
# Each retry excludes a title card or a blank sequence.
MAX_ATTEMPTS = 3


class InitialBackground(NamedTuple):
    image: Array
    # By cell: the RMS difference between the image and a frame that shows it.
    noise: Array
    # Both by sampled frame.
    visibility: Visibility
    gains: Array

    @property
    def visible_fraction(self) -> float:
        """The fraction of the median frame that shows the background."""
        return float(np.median(self.visibility.is_visible.mean(axis=1)))


def estimate_initial_background(
    frames: FrameMatrix, indices: Array, views: Array, is_valid: Mask, resolution: float
) -> InitialBackground:
    """Estimate it from the frames in ``indices`` and their ``views``, which it overwrites.

    ``is_valid`` is by those frames and by cell.
    """
    gains, is_usable = np.ones(len(frames.rows), np.float32), np.ones(len(indices), bool)
    # A view that recurs at another exposure would not be recognised as static.
    gains[indices] = estimate_exposures(views)
    views /= gains[indices, None]
    attempts: list[InitialBackground] = []
    while is_usable.any() and len(attempts) < MAX_ATTEMPTS:
        selected = select_static_frames(frames, views if is_usable.all() else views[:, is_usable])
        image = compute_median_image(frames, indices[is_usable][selected], gains)
        match = match_frames(frames, indices, image, is_valid, is_sequence=True)
        distances = np.where(match.is_correlated, match.residuals, match.distances)
        noise = estimate_inlier_scales(distances, is_valid, resolution)
        attempts.append(InitialBackground(image, noise, match.classify_cells(noise), match.gains))
        is_card = attempts[-1].visibility.is_visible.mean(axis=1) >= 0.5
        if attempts[-1].visible_fraction >= MIN_VISIBLE_FRACTION or not is_card.any():
            break
        is_usable &= ~is_card
    return max(attempts, key=lambda initial: initial.visible_fraction)
