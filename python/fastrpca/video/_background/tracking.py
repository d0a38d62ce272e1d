"""Measures the camera's motion by tracking a grid of points with OpenCV.

A transform is a 3 x 3 affine matrix on pixel coordinates (x, y, 1).
"""

from typing import NamedTuple

import cv2
import numpy as np

from ..._utils.progress import track_progress
from ..._utils.types import Array
from .._intensity import IntensityRange
from .._sampling import sample_evenly

# Larger frames are shrunk by an integer factor. Lengths below are in pixels of the result.
MAX_TRACKED_DIMENSION = 480
WINDOW_WIDTH = 15
PYRAMID_LEVELS = 4
# The rows and the columns of every second pixel of a window.
PATCH_OFFSETS = np.mgrid[-7:8:2, -7:8:2].reshape(2, -1).astype(np.float32)
# Points along the longer dimension: few to detect motion, and more to measure it.
DETECTION_GRID, ALIGNMENT_GRID = 9, 18
# A point is tracked if its two patches correlate this well.
MIN_CORRELATION = 0.8
# The per-pixel noise absorbs a smaller displacement.
MIN_DISPLACEMENT = 0.5
MAX_INLIER_ERROR = 1.0
# Three points determine an affine transform, and the others confirm it.
MIN_INLIERS = 8
# Points that move together over less of either dimension belong to an object.
MIN_EXTENT = 0.4
# Detection compares a pair of frames for this many frames, within the range below.
FRAMES_PER_PAIR = 32
PAIR_COUNT_RANGE = 2, 8
MIN_MOVING_PAIR_FRACTION = 0.2
# This fraction of all the points is the scene, and neither an overlay nor an object.
MIN_SCENE_FRACTION = 0.4
# Without such points, detection repeats on closer frames until their distance is this small.
LAG_RATIO = 12
MAX_FINAL_LAG = 4
# A match is weak with this fraction of the keyframe's highest inlier count. A frame becomes the
# keyframe after this many weak matches in a row, or after one at this shift, relative to its size.
MIN_INLIER_RATIO = 0.5
MAX_WEAK_FRAMES = 50
MAX_KEYFRAME_SHIFT = 0.15


class Match(NamedTuple):
    """``transform`` maps the first image to the second, and is the identity unless it moved."""

    transform: Array
    inlier_count: int
    has_moved: bool


class Tracker:
    def __init__(self, frames: Array) -> None:
        self.frames = frames
        self.step = -(-max(frames.shape[1:3]) // MAX_TRACKED_DIMENSION)
        self.height, self.width = (length // self.step for length in frames.shape[1:3])
        sample = frames[sample_evenly(len(frames), 4)[:, None], :: 4 * self.step][..., ::5]
        self.intensity_range = IntensityRange.from_sample(sample)

    def is_camera_moving(self) -> bool:
        """Compare distant frames, between which only the background stays rigid."""
        if min(self.height, self.width) < 2 * WINDOW_WIDTH:
            return False
        frame_count, points = len(self.frames), self._build_grid(DETECTION_GRID)
        pair_count = int(np.clip(frame_count // FRAMES_PER_PAIR, *PAIR_COUNT_RANGE))
        lag, min_count = max(1, frame_count // 3), 0.0
        while True:
            matches = [
                self._match_images(self._read_image(index), self._read_image(index + lag), points)
                for index in sample_evenly(frame_count - lag, pair_count)
            ]
            moved_count = sum(
                match.has_moved and match.inlier_count >= min_count for match in matches if match
            )
            if moved_count > MIN_MOVING_PAIR_FRACTION * len(matches):
                return True
            # In a fast pan, distant frames share nothing but an overlay.
            counts = [match.inlier_count for match in matches if match and not match.has_moved]
            if lag <= MAX_FINAL_LAG or max(counts, default=0) >= MIN_SCENE_FRACTION * len(points):
                return False
            # Between close frames, waves and objects are rigid too.
            lag, min_count = max(1, lag // LAG_RATIO), MIN_SCENE_FRACTION * len(points)

    def track_camera(self, progress: bool | None) -> tuple[Array, Array]:
        """Return each frame's transform to the first, and whether it could be measured.

        Frames are matched to a keyframe, so that errors accumulate only as the view changes.
        """
        transforms = np.tile(np.eye(3), (len(self.frames), 1, 1))
        is_tracked = np.ones(len(self.frames), bool)
        if min(self.height, self.width) < 2 * WINDOW_WIDTH:
            return transforms, is_tracked
        points = self._build_grid(ALIGNMENT_GRID)
        center = np.array([self.width / 2, self.height / 2, 1])
        keyframe = previous = self._read_image(0)
        keyframe_index, max_inlier_count, weak_count = 0, 0, 0
        indices = range(1, len(self.frames))
        for index in track_progress(indices, len(indices), "tracking", progress):
            image = self._read_image(index)
            guess = np.linalg.solve(transforms[index - 1], transforms[keyframe_index])
            match, base_index = self._match_images(keyframe, image, points, guess), keyframe_index
            inlier_count = match.inlier_count if match else 0
            max_inlier_count = max(max_inlier_count, inlier_count)
            weak_count = (
                weak_count + 1 if inlier_count <= MIN_INLIER_RATIO * max_inlier_count else 0
            )
            if not match and keyframe_index < index - 1:
                match, base_index = self._match_images(previous, image, points), index - 1
            transforms[index], is_tracked[index] = transforms[index - 1], match is not None
            if match:
                transforms[index] = transforms[base_index] @ np.linalg.inv(match.transform)
            # Blur and occlusion pass, so the keyframe outlasts them unless the view has moved on.
            shift = np.abs(guess @ center - center)[:2] / (self.width, self.height)
            if weak_count > (MAX_WEAK_FRAMES if shift.max() < MAX_KEYFRAME_SHIFT else 0):
                keyframe, keyframe_index, max_inlier_count, weak_count = image, index, 0, 0
            previous = image
        offset = (self.step - 1) / 2
        enlargement = np.array([[self.step, 0, offset], [0, self.step, offset], [0, 0, 1]])
        return enlargement @ transforms @ np.linalg.inv(enlargement), is_tracked

    def _read_image(self, index: int) -> Array:
        frame = self.frames[index, : self.height * self.step, : self.width * self.step]
        grey = cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) if frame.ndim == 3 else frame
        grey = cv2.resize(grey, (self.width, self.height), interpolation=cv2.INTER_AREA)
        black, white = self.intensity_range
        gain = 255 / (white - black or 1)
        return cv2.addWeighted(grey, gain, grey, 0, -gain * black, dtype=cv2.CV_8U)

    def _build_grid(self, max_count: int) -> Array:
        margin, longer = WINDOW_WIDTH // 2, max(self.height, self.width)
        axes = [
            np.linspace(margin, length - 1 - margin, max(4, round(max_count * length / longer)))
            for length in (self.width, self.height)
        ]
        return np.stack(np.meshgrid(*axes), axis=2).reshape(-1, 2).round().astype(np.float32)

    def _match_images(
        self, first: Array, second: Array, points: Array, guess: Array | None = None
    ) -> Match | None:
        """Return the motion that most points share, or None if it is not the whole scene's."""
        start = points if guess is None else points @ guess[:2, :2].T + guess[:2, 2]
        targets, status, _ = cv2.calcOpticalFlowPyrLK(
            first,
            second,
            points,
            start.astype(np.float32),
            winSize=(WINDOW_WIDTH, WINDOW_WIDTH),
            maxLevel=PYRAMID_LEVELS,
            criteria=(cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 0.03),
            flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
        )
        patches = _extract_patches(first, points)
        tracked, unmoved = (
            (patches * _extract_patches(second, centres)).sum(axis=1)
            for centres in (targets, points)
        )
        is_valid = status.ravel() > 0
        is_displaced = np.hypot(*(targets - points).T) > MIN_DISPLACEMENT
        # Tracking also drifts along edges and with the lighting, but then matches no better.
        is_moving = is_valid & is_displaced & (tracked > MIN_CORRELATION)
        is_moving &= 1 - tracked < (1 - unmoved) / 2
        is_static = is_valid & ~is_displaced & (unmoved > MIN_CORRELATION)
        if is_moving.sum() >= max(MIN_INLIERS, is_static.sum()):
            transform, is_inlier = cv2.estimateAffine2D(
                points[is_moving], targets[is_moving], ransacReprojThreshold=MAX_INLIER_ERROR
            )
            inliers = points[is_moving][is_inlier.ravel() > 0]
            if len(inliers) >= is_static.sum() and self._covers_scene(inliers):
                return Match(np.vstack([transform, [0, 0, 1]]), len(inliers), True)
        if self._covers_scene(points[is_static]):
            return Match(np.eye(3), int(is_static.sum()), False)
        return None

    def _covers_scene(self, points: Array) -> bool:
        if len(points) < MIN_INLIERS:
            return False
        return bool(
            (np.ptp(points, axis=0) > MIN_EXTENT * np.array([self.width, self.height])).all()
        )


def _extract_patches(image: Array, centres: Array) -> Array:
    """Return the window around each centre as a row with zero mean and unit norm."""
    y, x = PATCH_OFFSETS
    patches = cv2.remap(
        image,
        centres[:, :1] + x,
        centres[:, 1:] + y,
        cv2.INTER_LINEAR,
        borderMode=cv2.BORDER_REPLICATE,
    ).astype(np.float32)
    patches -= patches.mean(axis=1, keepdims=True)
    return patches / np.sqrt(np.einsum("ij,ij->i", patches, patches) + 1)[:, None]
