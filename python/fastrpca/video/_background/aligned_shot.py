"""A moving camera's shot: a scene on a canvas, with results in each frame's coordinates."""

from typing import Any, override

import numpy as np

from ..._core.video import FrameMatrix, build_backgrounds, compute_masks
from ..._utils.types import Array, Mask
from .alignment import (
    Alignment,
    find_overlay_pixels,
    warp_mask_to_canvas,
    warp_to_canvas,
    warp_to_frame,
)
from .cells import build_frame_matrix
from .detection import MaskOptions, build_detector
from .scene import Scene
from .shot import Shot, convert_image


class AlignedShot(Shot):
    def __init__(self, frames: FrameMatrix, scene: Scene, alignment: Alignment) -> None:
        super().__init__(frames, scene)
        self.alignment = alignment

    @override
    def to_fields(self) -> dict[str, Any]:
        return super().to_fields() | {"alignment": self.alignment._asdict()}

    @override
    def build_backgrounds(self, indices: Array) -> Array:
        images = np.empty((len(indices), *self.frames.image_shape), np.float32)
        for image, index in zip(images, indices, strict=True):
            frame, canvases = self._get_frame(index), self._warp_frame(index)
            canvas = build_backgrounds(canvases, [index], self.scene.background)
            image[:] = self._warp_back(canvas.reshape(canvases.image_shape), index)
            is_own = ~self._warp_back(self.alignment.is_known, index)
            is_own |= find_overlay_pixels(frame, self.alignment)
            image[is_own] = frame[is_own]
        return images.reshape(len(indices), self.frames.rows.shape[1])

    @override
    def build_noise(self, index: int) -> Array:
        return self._warp_back(super().build_noise(index), index)

    @override
    def build_masks(self, indices: Array, options: MaskOptions) -> Mask:
        scene, is_known = self.scene, self.alignment.is_known
        detector = build_detector(scene.statistics, scene.noise_factors, options)
        masks = np.empty((len(indices), self.frames.height, self.frames.width), bool)
        for mask, index in zip(masks, indices, strict=True):
            roi = ~find_overlay_pixels(self._get_frame(index), self.alignment)
            roi &= True if options.roi is None else options.roi
            canvas_roi = warp_mask_to_canvas(roi, self.alignment.transforms[index], is_known.shape)
            frame_detector = detector._replace(roi=canvas_roi & is_known)
            canvas = compute_masks(
                self._warp_frame(index), [index], scene.background, frame_detector
            )
            mask[:] = self._warp_back(canvas[0], index) & roi
        return masks

    @override
    def build_median_background(self) -> Array:
        """Return the background of the middle frame."""
        middle = np.array([len(self.frames.rows) // 2])
        return convert_image(self.build_backgrounds(middle)[0], self.frames.rows.dtype)

    def _get_frame(self, index: int) -> Array:
        return np.reshape(self.frames.rows[index], self.frames.image_shape)

    def _warp_frame(self, index: int) -> FrameMatrix:
        """Return the warped frame, repeated without a copy so that it keeps its index."""
        transforms, is_known = self.alignment[:2]
        canvas = warp_to_canvas(self._get_frame(index), transforms[index], is_known.shape)
        canvases = np.broadcast_to(canvas, (len(transforms), *canvas.shape))
        return build_frame_matrix(canvases, self.frames.threads, self.frames.magnitude)

    def _warp_back(self, canvas: Array, index: int) -> Array:
        return warp_to_frame(canvas, self.alignment.transforms[index], self.frames.image_shape)
