"""The intensity range of a video, which makes results independent of its dtype and scale."""

from typing import NamedTuple

import numpy as np

from .._utils.types import Array

# The fraction of values that is ignored at each end, as hot and dead pixels.
TAIL_FRACTION = 1e-4


class IntensityRange(NamedTuple):
    black: float
    white: float

    @classmethod
    def from_sample(cls, sample: Array) -> IntensityRange:
        black, white = np.quantile(sample, [TAIL_FRACTION, 1 - TAIL_FRACTION], method="nearest")
        if black == white:
            black, white = sample.min(), sample.max()
        return cls(float(black), float(white))

    def normalise_pixels(self, pixels: Array) -> Array:
        """Map the range to float32 values from 0 to 1."""
        shifted = np.subtract(pixels, self.black, dtype=float)
        return np.asarray(np.clip(shifted / (self.white - self.black or 1), 0, 1), np.float32)
