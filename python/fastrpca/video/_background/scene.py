"""The model of a scene that a fixed camera sees, and the steps that fit it."""

from typing import Any, NamedTuple, Self

import numpy as np

from ..._core.video import Background, FrameMatrix
from ..._utils.types import Array, Mask
from .._sampling import sample_stratified
from .corrections import add_corrections
from .initial import estimate_initial_background
from .lighting import estimate_lighting
from .noise import ResidualStatistics, estimate_resolution, measure_residuals
from .static_frames import compute_views, count_repetitions, is_crowded

# The fit compares every pair of sampled frames. So it samples this multiple of the square root of
# their number, within the range below, and its cost is at most proportional to that number.
SAMPLES_PER_ROOT = 3
SAMPLE_COUNT_RANGE = 16, 64
# Few frames of a crowded scene show the background, so it gets more samples.
CROWDED_SAMPLE_FACTOR = 1.75


class Scene(NamedTuple):
    background: Background
    statistics: ResidualStatistics
    # By frame: its noise over the median frame's.
    noise_factors: Array
    # By cell: the RMS residual of the background.
    cell_noise: Array
    # The fraction of the median frame that shows the background.
    visible_fraction: float

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        """Invert `to_fields`."""
        fields = fields | {"background": Background(**fields["background"])}
        fields["statistics"] = ResidualStatistics(**fields["statistics"])
        return cls(**fields)

    def to_fields(self) -> dict[str, Any]:
        """Return the fields as built-in types and arrays."""
        return self._asdict() | {
            "background": self.background._asdict(),
            "statistics": self.statistics._asdict(),
        }


def sample_frames(frame_count: int, factor: float = 1) -> Array:
    count = int(factor * np.clip(SAMPLES_PER_ROOT * frame_count**0.5, *SAMPLE_COUNT_RANGE))
    return sample_stratified(frame_count, count)


def fit_scene(frames: FrameMatrix, is_valid: Mask | None = None) -> Scene:
    """``is_valid`` is by frame and cell, and false where an aligned frame has no pixels."""
    if is_valid is None:
        is_valid = np.broadcast_to(True, (len(frames.rows), np.prod(frames.grid_shape)))
    indices = sample_frames(len(frames.rows))
    if is_crowded(views := compute_views(frames, indices)):
        indices = sample_frames(len(frames.rows), CROWDED_SAMPLE_FACTOR)
        views = compute_views(frames, indices)
    # A slow camera's frames may each be stored many times. The copies would pass for a static
    # background without noise.
    if (stride := min(count_repetitions(views), len(indices) // SAMPLE_COUNT_RANGE[0])) > 1:
        indices, views = indices[::stride], views[:, ::stride]
    resolution = estimate_resolution(frames, indices)
    initial = estimate_initial_background(frames, indices, views, is_valid[indices], resolution)
    background, noise_factors = estimate_lighting(frames, indices, initial, is_valid)
    statistics = measure_residuals(frames, indices, background, is_valid[indices], resolution)
    background = add_corrections(frames, background, initial.noise, statistics.contrasts[0])
    if background.corrections:
        statistics = measure_residuals(frames, indices, background, is_valid[indices], resolution)
    return Scene(background, statistics, noise_factors, initial.noise, initial.visible_fraction)
