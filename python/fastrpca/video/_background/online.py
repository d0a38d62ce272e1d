"""The recursive form of a scene, for live video: one image, a gain per frame, and pixel noise."""

import numpy as np

from ..._core.video import (
    Background,
    FrameMatrix,
    OnlineState,
    UpdateRates,
    compute_masks,
    measure_cell_residuals,
    update_online_state,
)
from ..._utils.types import Array, Mask
from .._sampling import sample_evenly, sample_stratified
from .cells import build_frame_matrix, expand_cells
from .corrections import classify_changes
from .detection import MaskOptions, build_detector
from .lighting import MIN_VISIBLE_FRACTION_TO_FIT, fit_rows
from .noise import (
    RESOLUTION_SAMPLE_ENTRIES,
    ResidualStatistics,
    estimate_contrasts,
    estimate_resolution,
    summarize_cells,
)
from .shot import convert_image
from .visibility import MIN_GAIN

GAIN_SAMPLE_ENTRIES = 128
# The time constants of the image and of the noise, in frames.
IMAGE_FRAMES = 32
NOISE_FRAMES = 64
# The noise also learns from foreground at this fraction of the rate, which recovers moving leaves.
FOREGROUND_NOISE_RATIO = 0.1
# The local lighting is updated at this interval. So are the statistics of the whole frame, and also
# at each of the first frames.
STATISTICS_INTERVAL = 8
# Their time constant, in updates.
STATISTICS_UPDATES = 8
# Foreground raises a frame's estimate of the noise, which therefore counts up to this ratio.
MAX_RISE = 1.5
# The support of a relit pixel. If the change was an object after all, its ghost lasts this long.
RELIT_SUPPORT = 16


class OnlineScene:
    """Its attributes are arrays and built-in types, which are pickled as they are."""

    def __init__(self, pixels: Array, history: int, threads: int | None) -> None:
        self.shape, self.dtype = pixels.shape, pixels.dtype
        self.history, self.threads = history, threads
        height, width = pixels.shape[:2]
        self.image = pixels.astype(np.float32).ravel()
        self.noise = np.zeros((height, 2, width), np.float32)
        self.support = np.ones(height * width, np.float32)
        self.gain, self.frame_count, self.magnitude, self.resolution = 1.0, 1, 1.0, 0.0
        self.gain_entries = sample_stratified(pixels.size, GAIN_SAMPLE_ENTRIES)
        self.is_gain_entry_visible = np.ones(len(self.gain_entries), bool)
        self.checked_frame = pixels.flatten()
        self.floors, self.contrasts, self.correlation_area = np.zeros(2), np.zeros(2), 1.0

    def build_background(self) -> Array:
        return convert_image(self.image * np.float32(self.gain), self.dtype).reshape(self.shape)

    def process_frame(self, pixels: Array, options: MaskOptions) -> Mask:
        """Return the frame's mask, and update the scene."""
        self.frame_count += 1
        is_due = (
            self.frame_count <= STATISTICS_INTERVAL or self.frame_count % STATISTICS_INTERVAL == 0
        )
        frames = build_frame_matrix(pixels[None], self.threads, None if is_due else self.magnitude)
        self.magnitude = frames.magnitude
        if is_due:
            self._update_resolution(frames)
        self._update_gain(frames)
        if is_due:
            self._update_statistics(frames)
        if self.frame_count % STATISTICS_INTERVAL == 0:
            self._update_lighting(frames)
        statistics = ResidualStatistics(
            self.noise, self.floors, self.contrasts, self.correlation_area
        )
        detector = build_detector(statistics, np.ones(1, np.float32), options)
        mask: Mask = compute_masks(frames, [0], self._get_background(), detector)[0]
        self.is_gain_entry_visible = ~mask.ravel()[self.gain_entries // frames.channels]
        noise_rate = 1 / min(self.frame_count, NOISE_FRAMES)
        rates = UpdateRates(
            gain=self.gain,
            min_image_rate=1 / IMAGE_FRAMES,
            noise_rates=(noise_rate, FOREGROUND_NOISE_RATIO * noise_rate),
            min_noise=self.resolution,
            max_support=self.history,
        )
        update_online_state(frames, OnlineState(self.image, self.noise, self.support), mask, rates)
        return mask

    def _get_background(self) -> Background:
        return Background(np.full((1, 1), self.gain, np.float32), self.image[None])

    def _update_resolution(self, frames: FrameMatrix) -> None:
        entries = sample_evenly(self.image.size, RESOLUTION_SAMPLE_ENTRIES)
        pair = frames._replace(
            rows=np.stack([self.checked_frame[entries], frames.rows[0, entries]])
        )
        self.resolution = estimate_resolution(pair, np.arange(2))

    def _update_gain(self, frames: FrameMatrix) -> None:
        """Fit the gain on the pixels that were background in the previous frame."""
        observed, image = self.is_gain_entry_visible, self.image[None, self.gain_entries]
        if observed.mean() < MIN_VISIBLE_FRACTION_TO_FIT:
            observed = np.ones_like(observed)
        deviations = np.full(len(observed), max(np.hypot(*self.floors), self.resolution))
        fit = fit_rows(frames.rows[:, self.gain_entries], observed[None], image, deviations, 1)
        # A black frame is foreground, so that it does not replace the image at once.
        self.gain = gain if (gain := float(fit.scores[0, 0])) > MIN_GAIN else self.gain

    def _update_statistics(self, frames: FrameMatrix) -> None:
        residuals = measure_cell_residuals(frames, [0], self._get_background())
        is_first = not self.floors.any()
        is_valid = np.ones(residuals.shape[1:], bool)
        floors, area = summarize_cells(residuals, is_valid, frames.cell, self.resolution)
        rate = 1 / min(self.frame_count - 1, STATISTICS_UPDATES)
        if not is_first:
            floors = np.minimum(floors, MAX_RISE * self.floors)
        self.floors += rate * (floors - self.floors)
        self.correlation_area += rate * (area - self.correlation_area)
        if is_first:
            self.noise[:] = self.floors[:, None]
        for contrasts in estimate_contrasts(residuals, is_valid, self.floors[0]):
            self.contrasts += (rate if self.contrasts.any() else 1) * (contrasts - self.contrasts)

    def _update_lighting(self, frames: FrameMatrix) -> None:
        """Replace the cells that have had a ghost or new lighting since the last check."""
        previous, current = self.checked_frame, frames.rows[0]
        self.checked_frame, image = current.copy(), self.image * np.float32(self.gain)
        # The median of the three has no object that is in only one of the frames.
        lasting = np.maximum(image, np.minimum(previous, current))
        np.minimum(lasting, np.maximum(previous, current), out=lasting)
        noise = np.full(np.prod(frames.grid_shape), np.hypot(*self.floors))
        changes = classify_changes(
            frames._replace(rows=lasting[None]), image, noise, self.contrasts[0]
        )
        if changes.is_background.any():
            np.divide(
                lasting,
                np.float32(self.gain),
                self.image,
                where=expand_cells(frames, changes.is_background),
            )
            is_replaced = expand_cells(frames._replace(channels=1), changes.is_background)
            np.minimum(self.support, RELIT_SUPPORT, out=self.support, where=is_replaced)
