"""Draws region labels over a frame."""

import colorsys

import numpy as np

from .._utils.types import Array
from ._intensity import IntensityRange
from ._segment import MAX_REGIONS

# Golden-angle steps separate any number of hues, and three tones separate the nearest ones.
HUE_STEP = (3 - 5**0.5) / 2
TONES = (1.0, 1.0), (0.45, 1.0), (1.0, 0.55)
# The alpha of the label colours.
OPACITY = 0.6
PALETTE = np.array(
    [
        colorsys.hsv_to_rgb(index * HUE_STEP % 1, *TONES[index % len(TONES)])
        for index in range(MAX_REGIONS)
    ],
    np.float32,
)


def draw_overlay(frame: Array, labels: Array, intensity_range: IntensityRange) -> Array:
    """Return uint8 RGB. The frame is converted to grey, so that each label has a constant hue."""
    grey = intensity_range.normalise_pixels(frame if frame.ndim == 2 else frame.mean(axis=2))
    blended = (255 * OPACITY * PALETTE)[labels] + 255 * (1 - OPACITY) * grey[..., None]
    return np.asarray(blended, np.uint8)
