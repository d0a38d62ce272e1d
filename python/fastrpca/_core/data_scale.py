"""The check that M has the magnitude that ``method="xu2021"`` assumes."""

import numpy as np

from .._utils.inputs import InputMatrix
from .._utils.warnings import ScaleWarning, emit_warning

# The median magnitudes that count as grey levels: from a hundredth of 255 to ten times 255.
MIN_GREY_LEVEL, MAX_GREY_LEVEL = 2.55, 2550.0
# The median is taken over a grid with at least this many indices along each axis.
SAMPLES_PER_AXIS = 64


def emit_scale_warning(source: InputMatrix, method: str) -> None:
    """Warn if ``method`` depends on the units of M, and M is far from the range 0 to 255."""
    if method != "xu2021" or source.dtype.kind == "c":
        return
    grid = tuple(slice(None, None, size // SAMPLES_PER_AXIS or 1) for size in source.values.shape)
    sample = source.values[grid]
    if source.observed is not None:
        sample = sample[source.observed[grid]]
    magnitudes = np.abs(sample[np.isfinite(sample) & (sample != 0)], dtype=float)
    if not magnitudes.size:
        return
    median = np.quantile(magnitudes, 0.5, method="lower")
    if not MIN_GREY_LEVEL <= median <= MAX_GREY_LEVEL:
        emit_warning(
            f"method 'xu2021' assumes values from 0 to 255, but the median magnitude of M is "
            f"{median:.3g}; rescale M, or use the default method, 'adaptive', which accepts any "
            "units",
            ScaleWarning,
        )
