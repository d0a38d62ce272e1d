"""The two passes over a video: one fits the regions, and one labels the frames."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import count, islice

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from ..._io.frames import FrameStream
from ..._utils.progress import track_progress
from ..._utils.types import Array
from .._intensity import IntensityRange
from .._sampling import sample_evenly
from .boundaries import refine_boundaries
from .regions import RegionModel
from .supervoxels import Supervoxels

# The frames per window. Consecutive windows share a frame. Few objects move further than a
# supervoxel's width in this time.
WINDOW_FRAMES = 6
# The first pass keeps this many evenly spaced windows, whatever the video's length.
SAMPLED_WINDOWS = 12
# Larger frames are analysed at this many pixels, which is plenty for a window's supervoxels.
MAX_PIXELS = 320 * 240


class Segmenter:
    """``open_stream`` reopens the video, and ``to_source_index`` maps indices for errors."""

    def __init__(
        self,
        open_stream: Callable[[], FrameStream],
        to_source_index: Callable[[int], int],
        max_regions: int,
        prior: bool,
        threads: int | None,
        progress: bool | None,
    ) -> None:
        self._open_stream, self._threads, self._progress = open_stream, threads, progress
        stream = open_stream()
        self.length, self.rate = stream.length, stream.rate
        frames = track_progress(stream.frames, stream.length, "sampling", progress)
        with _limit_threads(threads):
            valid_frames = map(_validate_frame, frames, map(to_source_index, count()), strict=False)
            sample = _sample_windows(valid_frames, stream.length)
            self.intensity_range = IntensityRange.from_sample(
                np.stack([window[len(window) // 2] for window in sample.values()])
            )
            self._sampled_supervoxels = {
                index: self._build_supervoxels(window) for index, window in sample.items()
            }
            self._regions = RegionModel(
                list(self._sampled_supervoxels.values()), max_regions, prior, threads
            )

    def iterate_windows(self) -> Iterator[tuple[list[Array], Supervoxels]]:
        for index, frames in enumerate(_split_into_windows(self._open_stream().frames)):
            with _limit_threads(self._threads):
                supervoxels = self._sampled_supervoxels.get(index) or self._build_supervoxels(
                    _downscale_frames(frames)
                )
            yield frames, supervoxels

    def iterate_labels(self) -> Iterator[tuple[Array, Array]]:
        """Yield each frame with its labels."""
        return track_progress(self._generate_labels(), self.length, "segmenting", self._progress)

    def _generate_labels(self) -> Iterator[tuple[Array, Array]]:
        previous_labels = None
        for frames, window in self.iterate_windows():
            with _limit_threads(self._threads):
                regions = self._regions.assign_regions(window, previous_labels)
                labels = list(refine_boundaries(window.lab, regions, frames[0].shape[:2]))
            yield from islice(zip(frames, labels, strict=True), previous_labels is not None, None)
            previous_labels = regions[-1]

    def _build_supervoxels(self, images: Array) -> Supervoxels:
        return Supervoxels.from_images(self.intensity_range.normalise_pixels(images))


@contextmanager
def _limit_threads(threads: int | None) -> Iterator[None]:
    """BLAS gets one thread: its matrices are small, and its idle threads spin on the core's."""
    before = cv2.getNumThreads()
    cv2.setNumThreads(min(before, threads or before))
    try:
        with threadpool_limits(1):
            yield
    finally:
        cv2.setNumThreads(before)


def _validate_frame(frame: Array, source_index: int) -> Array:
    if frame.dtype.kind == "f" and not np.abs(frame).max() <= np.finfo(np.float32).max:
        raise ValueError(
            f"frame {source_index} holds NaN, infinity or values too large for float32"
        )
    return frame


def _split_into_windows(frames: Iterable[Array]) -> Iterator[list[Array]]:
    frames = iter(frames)
    window = list(islice(frames, WINDOW_FRAMES))
    if not window:
        raise ValueError("source has no frames that can be decoded")
    yield window
    while new := list(islice(frames, WINDOW_FRAMES - 1)):
        window = [window[-1], *new]
        yield window


def _sample_windows(frames: Iterable[Array], length: int) -> dict[int, Array]:
    # The first is always there, even if fewer frames can be decoded than the file lists.
    selected_indices = {
        0,
        *sample_evenly(max(1, -(-(length - 1) // (WINDOW_FRAMES - 1))), SAMPLED_WINDOWS)[1:],
    }
    return {
        index: _downscale_frames(window)
        for index, window in enumerate(_split_into_windows(frames))
        if index in selected_indices
    }


def _downscale_frames(frames: list[Array]) -> Array:
    height, width = frames[0].shape[:2]
    scale = min(1, np.sqrt(MAX_PIXELS / (height * width)))
    size = [max(1, round(scale * length)) for length in (width, height)]
    floats = (frame.astype(np.float32) for frame in frames)
    return np.stack([cv2.resize(frame, size, interpolation=cv2.INTER_AREA) for frame in floats])
