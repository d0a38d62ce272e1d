"""The six scores of the Scene Background Initialization benchmark."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from ._utils.arrays import to_numeric_array
from ._utils.types import Array

__all__ = ["background_scores"]

# BT.601's weights of red, green and blue. In thousandths, so that halves round exactly.
LUMA = np.array([299, 587, 114])
# The scores are defined on 8-bit levels.
PEAK = 255
# A fit may overshoot its range. Values above this multiple of it are on another scale.
MAX_OVERSHOOT = 2
# A pixel is an error above this many grey levels, as the benchmark defines it.
ERROR_THRESHOLD = 20
# MS-SSIM as Wang, Simoncelli and Bovik (2003) define it, from the finest scale to the coarsest.
SCALE_WEIGHTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)
WINDOW, WINDOW_SIGMA = 11, 1.5
K_BRIGHTNESS, K_CONTRAST = 0.01, 0.03
# CQM's weights: the eye's proportions of rods and cones.
LUMA_WEIGHT, CHROMA_WEIGHT = 0.9449, 0.0551


def background_scores(truth: ArrayLike, estimate: ArrayLike) -> dict[str, float]:
    """Score an estimated background against the ground truth.

    Parameters
    ----------
    truth, estimate : array_like of shape (H, W) or (H, W, 3)
        Grey or RGB images. The maximum is 65,535 for uint16, and 255 for every other dtype.

    Returns
    -------
    dict
        ``age``: the mean absolute difference in grey levels. ``peps``: the percentage of pixels
        that differ by more than 20. ``pceps``: the percentage that do so together with four
        neighbours. ``psnr``, in dB, and ``msssim``, both on grey. ``cqm``: a PSNR in dB that
        weighs luma and chroma; for grey images it is ``psnr``. Equal images have infinite dB.

    Examples
    --------
    >>> scores = background_scores(np.full((32, 32), 100), np.full((32, 32), 103))
    >>> scores["age"], round(scores["psnr"], 2)
    (3.0, 38.59)
    """
    truth, estimate = _to_8_bit_levels(truth, "truth"), _to_8_bit_levels(estimate, "estimate")
    if truth.shape != estimate.shape:
        raise ValueError(
            f"truth is {_describe_image(truth)}, but estimate is {_describe_image(estimate)}"
        )
    is_colour = truth.ndim == 3
    a, b = (_convert_to_grey(truth), _convert_to_grey(estimate)) if is_colour else (truth, estimate)
    errors = np.abs(a - b) > ERROR_THRESHOLD
    padded = np.pad(errors, 1)
    clustered = errors & padded[:-2, 1:-1] & padded[2:, 1:-1] & padded[1:-1, :-2] & padded[1:-1, 2:]
    return {
        "age": float(np.abs(a - b).mean()),
        "peps": 100 * float(errors.mean()),
        "pceps": 100 * float(clustered.mean()),
        "psnr": _compute_psnr(a, b),
        "msssim": _compute_msssim(a, b),
        "cqm": _compute_cqm(truth, estimate) if is_colour else _compute_psnr(a, b),
    }


def _to_8_bit_levels(image: ArrayLike, name: str) -> Array:
    """Return integer levels from 0 to 255, as floats."""
    if np.ma.is_masked(image):
        raise ValueError(f"{name} has masked entries; an image must be complete")
    values = to_numeric_array(image, name)
    if values.ndim < 2 or values.shape[2:] not in ((), (3,)) or values.size == 0:
        raise ValueError(f"{name} must have shape (H, W) or (H, W, 3), got {values.shape}")
    if not np.isfinite(values).all():
        raise ValueError(f"{name} has values that are not finite")
    if values.dtype.kind == "f" and values.max() <= MAX_OVERSHOOT and (values % 1).any():
        raise ValueError(f"{name} appears to have the range 0 to 1; multiply it by 255")
    levels = values / (np.iinfo(np.uint16).max / PEAK if values.dtype == np.uint16 else 1)
    if np.abs(levels).max() > MAX_OVERSHOOT * PEAK:
        raise ValueError(f"{name} reaches {np.abs(levels).max():g}; scale it to the range 0 to 255")
    return np.asarray(np.rint(levels.clip(0, PEAK)), float)


def _describe_image(image: Array) -> str:
    height, width = image.shape[:2]
    return f"{'RGB' if image.ndim == 3 else 'grey'}, {width} wide and {height} high"


def _convert_to_grey(image: Array) -> Array:
    return np.asarray(np.floor(image @ LUMA / LUMA.sum() + 0.5))


def _compute_psnr(a: Array, b: Array) -> float:
    square = float(np.mean((a - b) ** 2))
    return float(10 * np.log10(PEAK**2 / square)) if square else np.inf


def _compute_cqm(truth: Array, estimate: Array) -> float:
    def convert_to_yuv(image: Array) -> tuple[Array, ...]:
        red, green, blue = np.moveaxis(image, 2, 0)
        return np.floor((red + 2 * green + blue) / 4), red - green, blue - green

    y, u, v = map(_compute_psnr, convert_to_yuv(truth), convert_to_yuv(estimate), strict=True)
    return LUMA_WEIGHT * y + CHROMA_WEIGHT * (u + v) / 2


def _compute_msssim(a: Array, b: Array) -> float:
    # The window must still fit after the last halving.
    size = min(WINDOW, max(1, min(a.shape) >> (len(SCALE_WEIGHTS) - 1)))
    window = np.exp(-((np.arange(size) - (size - 1) / 2) ** 2) / (2 * WINDOW_SIGMA**2))
    window /= window.sum()

    def blur_image(image: Array) -> Array:
        down = sliding_window_view(image, size, 0) @ window
        return np.asarray(sliding_window_view(down, size, 1) @ window)

    terms = []
    for scale in range(len(SCALE_WEIGHTS)):
        mean_a, mean_b = blur_image(a), blur_image(b)
        products, squares = mean_a * mean_b, mean_a**2 + mean_b**2
        similarity = _compute_similarity(
            blur_image(a * b) - products, blur_image(a**2 + b**2) - squares, K_CONTRAST
        )
        if scale == len(SCALE_WEIGHTS) - 1:
            similarity *= _compute_similarity(products, squares, K_BRIGHTNESS)
        # A negative term has no real power. It means that the images are uncorrelated.
        terms.append(max(similarity.mean(), 0))
        a, b = _downsample_image(a), _downsample_image(b)
    return float(np.prod(np.power(terms, SCALE_WEIGHTS)))


def _compute_similarity(products: Array, squares: Array, k: float) -> Array:
    constant = (k * PEAK) ** 2
    return np.asarray((2 * products + constant) / (squares + constant))


def _downsample_image(image: Array) -> Array:
    even = np.pad(image, [(0, side % 2) for side in image.shape], "edge")
    return np.asarray((even[::2, ::2] + even[1::2, ::2] + even[::2, 1::2] + even[1::2, 1::2]) / 4)
