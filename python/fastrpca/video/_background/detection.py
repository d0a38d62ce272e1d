"""The user's options for the masks, and the detector that follows from them and from the data."""

from typing import Any, NamedTuple

import numpy as np

from ..._core.video import Detector
from ..._utils.arrays import normalize_booleans, to_numeric_array
from ..._utils.types import Array, Mask
from ..._utils.validation import validate_integer, validate_optional, validate_positive
from .noise import ResidualStatistics

# Half the contrast of the faintest object that the masks should hold, in noise deviations.
NOISE_LIMIT_DEVIATIONS = 2.0
# The evidence that a region needs in independent noise: one pixel at 8 deviations has this much.
MIN_EVIDENCE = 9.0
# Correlation over a larger area is an error of the lighting, and should not hide small objects.
MAX_CORRELATION_AREA = 25.0
# A frame that seems noisier than this, relative to the median frame, is mostly foreground.
MAX_NOISE_FACTOR = 2.0
# Correlated noise has heavy tails, and comes with shadows and reflections. The contrast that sets
# the threshold is multiplied by this power of the correlation area.
CORRELATION_EXPONENT = 1 / 3
# The threshold of a typical pixel is at most this fraction of the contrast.
MAX_CONTRAST_FRACTION = 2 / 3
# A gap is closed if the mean square of its residuals is this multiple of the noise variance.
MIN_GAP_VARIANCE_RATIO = 2.0
TINY = float(np.finfo(np.float32).tiny)


class MaskOptions(NamedTuple):
    threshold: float | None
    min_area: int
    roi: Mask | None


def validate_mask_options(threshold: Any, min_area: Any) -> MaskOptions:
    """Return the options without their ``roi``, which needs the frames' shape."""
    threshold = validate_optional(validate_positive, threshold, "threshold")
    return MaskOptions(
        threshold, validate_optional(validate_integer, min_area, "min_area") or 1, None
    )


def build_roi_mask(roi: Any, height: int, width: int) -> Mask | None:
    """Convert a box (x, y, width, height) or an image, which is nonzero inside, to a mask."""
    if roi is None:
        return None
    values = to_numeric_array(roi, "roi")
    if values.shape == (4,):
        if values.dtype.kind not in "iu":
            raise TypeError(f"a box in roi must hold 4 integers, got {roi!r}")
        x, y, box_width, box_height = box = values.tolist()
        if not (0 <= x < x + box_width <= width and 0 <= y < y + box_height <= height):
            raise ValueError(
                f"roi (x, y, width, height) = {tuple(box)} must be a nonempty box inside "
                f"the frames, which have width {width} and height {height}"
            )
        mask = np.zeros((height, width), bool)
        mask[y : y + box_height, x : x + box_width] = True
        return mask
    if values.shape != (height, width):
        raise ValueError(
            f"roi must be (x, y, width, height) or a mask of the frames' shape {(height, width)}, "
            f"got shape {values.shape}"
        )
    if not values.any():
        raise ValueError("roi selects no pixel")
    # A copy, since the masks are built later and the caller may change roi.
    return normalize_booleans(np.array(values, bool, order="C"))


def build_detector(
    statistics: ResidualStatistics, noise_factors: Array, options: MaskOptions
) -> Detector:
    """``noise_factors`` has each frame's noise over the median frame's."""
    area = min(statistics.correlation_area, MAX_CORRELATION_AREA)
    floors = np.maximum(statistics.floors, TINY, dtype=np.float64)
    limits = NOISE_LIMIT_DEVIATIONS * floors
    max_factors = MAX_CONTRAST_FRACTION**2 * statistics.contrasts / limits
    contrasts = statistics.contrasts * np.minimum(area**CORRELATION_EXPONENT, max_factors)
    noise_scores = (statistics.floors / limits) * (floors / np.maximum(limits, contrasts))
    detector = Detector(
        noise=statistics.noise,
        noise_floors=tuple(floors),
        limit_factors=NOISE_LIMIT_DEVIATIONS * np.clip(noise_factors, 1, MAX_NOISE_FACTOR),
        contrasts=tuple(contrasts),
        significance_factor=1.0,
        min_evidence=MIN_EVIDENCE * area,
        min_gap_score=MIN_GAP_VARIANCE_RATIO * float(noise_scores.sum()),
        min_area=options.min_area,
        roi=options.roi,
    )
    if options.threshold is None:
        return detector
    # With one deviation for both components, a pixel's score is its mean square z-score.
    deviations = combine_deviations(statistics.noise)[:, None]
    threshold = min(options.threshold, float(np.finfo(np.float32).max))
    return detector._replace(
        noise=deviations.repeat(2, axis=1),
        noise_floors=(float(np.hypot(*floors)),) * 2,
        limit_factors=np.full(len(noise_factors), threshold, np.float32),
        contrasts=(0.0, 0.0),
        min_gap_score=MIN_GAP_VARIANCE_RATIO / threshold / threshold,
        significance_factor=max(1.0, threshold / NOISE_LIMIT_DEVIATIONS),
    )


def combine_deviations(noise: Array) -> Array:
    """Return the deviation of a channel by pixel, from those of the luma and of the chroma."""
    return np.asarray(np.hypot(noise[:, 0], noise[:, 1]))
