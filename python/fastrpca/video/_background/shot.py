"""A range of frames with one scene. It builds their backgrounds, noise and masks on demand."""

from functools import cached_property
from typing import Any

import numpy as np

from ..._core.video import FrameMatrix, build_backgrounds, compare_with_image, compute_masks
from ..._utils.types import Array, Mask
from .detection import MaskOptions, build_detector, combine_deviations
from .scene import Scene
from .visibility import compute_matching_median

# A cell enters the median image if its mean absolute difference is within this many deviations.
MATCH_DEVIATIONS = 2.0
# The median takes this many frames. With fewer, the fit has less noise.
MEDIAN_FRAME_RANGE = 9, 95
# They are chosen from at most this many, which bounds the memory.
MAX_COMPARED_FRAMES = 4096


class Shot:
    """The frames of a fixed camera. Indices count from the shot's first frame."""

    def __init__(self, frames: FrameMatrix, scene: Scene) -> None:
        self.frames, self.scene = frames, scene

    @cached_property
    def deviations(self) -> Array:
        """The noise of the scene, by pixel row and column."""
        return combine_deviations(self.scene.statistics.noise)

    def to_fields(self) -> dict[str, Any]:
        return {"length": len(self.frames.rows), "scene": self.scene.to_fields(), "alignment": None}

    def build_backgrounds(self, indices: Array) -> Array:
        """Return a float32 image for each index."""
        return build_backgrounds(self.frames, indices, self.scene.background)

    def build_noise(self, index: int) -> Array:
        """Return the deviations by pixel row and column."""
        return self.deviations

    def build_masks(self, indices: Array, options: MaskOptions) -> Mask:
        detector = build_detector(self.scene.statistics, self.scene.noise_factors, options)
        return compute_masks(self.frames, indices, self.scene.background, detector)

    def build_median_background(self) -> Array:
        """Return the background under the median lighting, in the frames' dtype."""
        frames, (coefficients, basis_images, *_) = self.frames, self.scene.background
        # Weight each component by the magnitude of its basis image.
        magnitudes = np.abs(basis_images).mean(axis=1, dtype=np.float64)
        distances = np.abs(coefficients - np.median(coefficients, axis=0)) @ magnitudes
        fit = convert_image(self.build_backgrounds(distances.argmin()[None])[0], frames.rows.dtype)
        # Faint shadows bias the fit, but not the median of the frames that match it.
        fit, indices = fit.astype(np.float32), np.arange(len(frames.rows))
        indices = indices[:: -(-len(indices) // MAX_COMPARED_FRAMES)]
        distances = compare_with_image(frames, indices, fit).distance
        is_matching = distances <= MATCH_DEVIATIONS * self.scene.cell_noise
        median = compute_matching_median(
            frames, indices, is_matching, fit, None, MEDIAN_FRAME_RANGE
        )
        return median.astype(frames.rows.dtype)


def convert_image(image: Array, dtype: np.dtype[Any]) -> Array:
    """Round and clip a float32 image to ``dtype``, overwriting it."""
    if dtype.kind == "u":
        np.clip(np.rint(image, out=image), 0, np.iinfo(dtype).max, out=image)
    return image.astype(dtype, copy=False)
