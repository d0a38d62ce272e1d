"""Writes video files, through PyAV."""

import math
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from itertools import chain, count, pairwise
from pathlib import Path

import av
import numpy as np

from .._utils.types import Array
from .frame_source import VideoProperties

# Matrix coefficients as ITU-T H.273 numbers them: those that libswscale converts, with 2 for
# unspecified. Any other is replaced by BT.601.
CONVERTED_MATRICES = 1, 2, 4, 5, 6, 7, 9
BT601 = 6
LIMITED_RANGE, FULL_RANGE = 1, 2
# MPEG's clock, to which timestamps that need a finer one are rounded.
MAX_TICKS_PER_SECOND = 90_000


def write_video(
    path: Path, frames: Iterable[Array], rate: Fraction, properties: VideoProperties | None = None
) -> None:
    """Encode grey or RGB uint8 frames as H.264. Odd dimensions are padded, as players require.

    The file keeps the frame intervals, the colour tags and the aspect ratio of ``properties``.
    """
    frames, properties = iter(frames), properties or VideoProperties()
    first = next(frames)
    padding = [(0, length % 2) for length in first.shape[:2]] + [(0, 0)] * (first.ndim - 2)
    # At its own rate, a time lapse without timestamps would show each frame for minutes.
    rate = max(rate.limit_denominator(1001), Fraction(1))
    time_base, timestamps = _convert_timestamps(properties.timestamps, rate)
    tags = _select_color_tags(properties.color_tags)
    with av.open(str(path.absolute()), "w") as file:
        # Without B-frames, the last frame's duration does not depend on the reordering.
        options = {"crf": "20", "preset": "superfast", "bf": "0"}
        video = file.add_stream("libx264", rate, options, time_base=time_base)
        codec = video.codec_context
        codec.height, codec.width = (length + length % 2 for length in first.shape[:2])
        codec.pix_fmt, codec.time_base = "yuv420p", time_base
        if properties.sample_aspect_ratio:
            codec.sample_aspect_ratio = properties.sample_aspect_ratio
        for name, value in tags.items():
            setattr(codec, name, value)
        for pixels, timestamp in zip(chain([first], frames), timestamps, strict=False):
            frame = _convert_frame(np.pad(pixels, padding, "edge"), tags)
            frame.pts, frame.time_base = timestamp, time_base
            file.mux(video.encode(frame))
        file.mux(video.encode())


def _convert_timestamps(
    timestamps: Sequence[Fraction | None], rate: Fraction
) -> tuple[Fraction, Iterator[int]]:
    """Return a time base and each frame's ticks from 0: at ``rate``, if timestamps are unusable."""
    known = [timestamp for timestamp in timestamps if timestamp is not None]
    if len(known) == len(timestamps) > 1:
        times = [timestamp - known[0] for timestamp in known]
        ticks_per_second = min(
            math.lcm(rate.numerator, *{time.denominator for time in times}), MAX_TICKS_PER_SECOND
        )
        ticks = [round(time * ticks_per_second) for time in times]
        if all(before < after for before, after in pairwise(ticks)):
            return Fraction(1, ticks_per_second), iter(ticks)
    return 1 / rate, count()


def _select_color_tags(tags: dict[str, int]) -> dict[str, int]:
    if tags and tags["colorspace"] not in CONVERTED_MATRICES:
        return tags | {"colorspace": BT601, "color_range": LIMITED_RANGE}
    return tags


def _convert_frame(pixels: Array, tags: dict[str, int]) -> av.VideoFrame:
    """Convert to YUV with the matrix and the range that ``tags`` name."""
    frame = av.VideoFrame.from_ndarray(pixels, "rgb24" if pixels.ndim == 3 else "gray")
    is_full_range = tags.get("color_range") == FULL_RANGE
    return frame.reformat(
        format="yuv420p",
        dst_colorspace=tags.get("colorspace"),
        src_color_range=FULL_RANGE,
        dst_color_range=FULL_RANGE if is_full_range else LIMITED_RANGE,
    )
