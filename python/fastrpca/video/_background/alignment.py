"""Warps the frames of a moving camera onto a canvas, on which the scene is fixed."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from ..._io.frames import FrameStream, load_frames
from ..._utils.types import DEFAULT_FRAME_RATE, Array, Mask
from .._sampling import sample_evenly
from .cells import build_frame_matrix, expand_cells
from .scene import Scene, fit_scene, sample_frames
from .visibility import compute_matching_median

# A longer pan or zoom is split, so that the sampled frames cover each pixel several times.
MAX_CANVAS_RATIO = 2.5
MAX_ZOOM_AREA_RATIO = 2.0
MIN_SHOT_FRAMES = 6
# A median needs this many frames. A cell that is in fewer has no background and no foreground.
MIN_COVERING_FRAMES = 3
OVERLAY_SAMPLE_FRAMES = 9
# A pixel belongs to an overlay if it varies by at most this fraction of the median pixel.
MAX_OVERLAY_VARIATION = 0.2


class Alignment(NamedTuple):
    # By frame: the 2 x 3 affine matrix from its pixel coordinates to the canvas.
    transforms: Array
    # By pixel of the canvas.
    is_known: Mask
    # A frame, and each pixel's tolerance for equalling it. That is negative outside the overlay.
    overlay: Array
    overlay_tolerances: Array


def split_shots(
    transforms: Array, height: int, width: int, start: int = 0
) -> Iterator[tuple[range, Array | None]]:
    """Yield ranges of frames with their transforms to a canvas, or None if that is too large."""
    count = len(transforms)
    centered = (np.linalg.inv(transforms[count // 2]) @ transforms)[:, :2]
    corners = _transform_corners(centered, height, width)
    zoom = np.abs(np.log(np.abs(np.linalg.det(centered[..., :2])))).max()
    canvas_ratio = np.ptp(corners, axis=0).prod() / (height * width)
    if canvas_ratio <= MAX_CANVAS_RATIO and zoom <= np.log(MAX_ZOOM_AREA_RATIO):
        centered[..., 2] -= np.floor(corners.min(axis=0))
        yield range(start, start + count), centered
    elif count < 2 * MIN_SHOT_FRAMES:
        yield range(start, start + count), None
    else:
        yield from split_shots(transforms[: count // 2], height, width, start)
        yield from split_shots(transforms[count // 2 :], height, width, start + count // 2)


def fit_aligned_scene(
    pixels: Array, transforms: Array, threads: int | None
) -> tuple[Scene, Alignment]:
    height, width = pixels.shape[1:3]
    canvas_size = np.ceil(_transform_corners(transforms, height, width).max(axis=0)).astype(int) + 1
    canvas_shape = int(canvas_size[1]), int(canvas_size[0])
    indices = sample_frames(len(pixels))
    warped = [warp_to_canvas(pixels[index], transforms[index], canvas_shape) for index in indices]
    sample = build_frame_matrix(np.stack(warped), threads)
    is_valid = _find_covered_cells(transforms, (height, width), canvas_shape, sample.cell)
    # The median fills the cells that a frame does not cover, so that the kernels need no mask.
    default = sample.rows[0].astype(np.float32)
    mosaic = compute_matching_median(sample, np.arange(len(indices)), is_valid[indices], default)
    mosaic = mosaic.astype(pixels.dtype).reshape(sample.image_shape)
    is_known = is_valid[indices].sum(axis=0) >= MIN_COVERING_FRAMES
    is_known = expand_cells(sample._replace(channels=1), is_known).reshape(canvas_shape)

    def generate_canvases() -> Iterator[Array]:
        for frame, transform, is_covered in zip(pixels, transforms, is_valid, strict=True):
            is_covered = expand_cells(sample, is_covered).reshape(mosaic.shape)
            yield np.where(is_covered, warp_to_canvas(frame, transform, canvas_shape), mosaic)

    canvases = load_frames(FrameStream(generate_canvases(), len(pixels), DEFAULT_FRAME_RATE), False)
    scene = fit_scene(build_frame_matrix(canvases, threads), is_valid)
    return scene, Alignment(transforms, is_known, *_find_overlay(pixels))


def warp_to_canvas(frame: Array, transform: Array, shape: tuple[int, ...]) -> Array:
    """Beyond the frame, its edges are repeated."""
    return cv2.warpAffine(
        frame, transform, shape[1::-1], flags=cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
    )


def warp_to_frame(canvas: Array, transform: Array, shape: tuple[int, ...]) -> Array:
    """A mask takes the nearest pixel, and an image is interpolated."""
    if canvas.dtype == bool:
        flags = cv2.WARP_INVERSE_MAP | cv2.INTER_NEAREST
        warped = cv2.warpAffine(canvas.view(np.uint8), transform, shape[1::-1], flags=flags)
        return warped.view(bool)
    flags = cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR
    return cv2.warpAffine(
        canvas, transform, shape[1::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE
    )


def warp_mask_to_canvas(mask: Mask, transform: Array, shape: tuple[int, ...]) -> Mask:
    """Beyond the frame, the result is false."""
    warped = cv2.warpAffine(mask.view(np.uint8), transform, shape[1::-1], flags=cv2.INTER_NEAREST)
    return warped.view(bool)


def find_overlay_pixels(frame: Array, alignment: Alignment) -> Mask:
    """Return where ``frame`` shows a caption, a logo or a border, which move with the camera."""
    differences = _find_channel_maxima(cv2.absdiff(frame, alignment.overlay))
    is_overlay = (differences <= alignment.overlay_tolerances).view(np.uint8)
    # Interpolation spreads the overlay by a pixel. An opening first removes chance matches.
    eroded = cv2.erode(is_overlay, np.ones((2, 2), np.uint8))
    return cv2.dilate(eroded, np.ones((4, 4), np.uint8), anchor=(1, 1)).view(bool)


def _find_overlay(pixels: Array) -> tuple[Array, Array]:
    sample = np.stack(
        [pixels[index] for index in sample_evenly(len(pixels), OVERLAY_SAMPLE_FRAMES)], axis=-1
    )
    sample.sort(axis=-1)
    trimmed = sample[..., 1:-1] if sample.shape[-1] > 4 else sample
    variations = _find_channel_maxima(trimmed[..., -1].astype(np.float32) - trimmed[..., 0])
    tolerance = np.float32(MAX_OVERLAY_VARIATION * np.median(variations))
    tolerances = np.where(variations <= tolerance, tolerance, np.float32(-1))
    return sample[..., sample.shape[-1] // 2].copy(), tolerances


def _find_channel_maxima(image: Array) -> Array:
    if image.ndim == 2:
        return image
    maxima: Array = np.maximum(image[..., 0], image[..., 1])
    maxima = np.maximum(maxima, image[..., 2])
    return maxima


def _transform_corners(transforms: Array, height: int, width: int) -> Array:
    """Return a row (x, y) for each corner of each frame."""
    corners = np.array([[0, width - 1, 0, width - 1], [0, 0, height - 1, height - 1], [1, 1, 1, 1]])
    return np.asarray((transforms @ corners).swapaxes(1, 2).reshape(-1, 2))


def _find_covered_cells(
    transforms: Array, shape: tuple[int, int], canvas_shape: tuple[int, int], cell: int
) -> Mask:
    """Return, by frame and cell, whether the frame covers the cell to within a pixel."""
    y, x = (np.minimum(np.arange(0, length + cell, cell), length - 2) for length in canvas_shape)
    corners = np.stack([*np.meshgrid(x, y), np.ones((len(y), len(x)))], axis=2)
    is_covered = []
    for transform in transforms:
        points = corners @ cv2.invertAffineTransform(transform).T
        is_inside = ((points >= -1) & (points <= np.array(shape[::-1]))).all(axis=2)
        is_covered.append(
            is_inside[:-1, :-1] & is_inside[1:, :-1] & is_inside[:-1, 1:] & is_inside[1:, 1:]
        )
    return np.reshape(is_covered, (len(transforms), -1))
