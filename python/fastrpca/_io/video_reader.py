"""Reads video files, through PyAV."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition

from .._utils.types import DEFAULT_FRAME_RATE, Array
from .frame_source import FrameSource, NamedFrame, VideoProperties, orient_frame, select_channel

# A file may be shorter than its declared duration by this much, plus two frames.
DURATION_TOLERANCE_SECONDS = 0.1
# FFmpeg's demuxers that render text as a video of a terminal.
TEXT_FORMATS = ("adf", "bin", "idf", "tty", "xbin")
STILL_IMAGE = Disposition.attached_pic | Disposition.timed_thumbnails
# Matrix coefficients, as ITU-T H.273 numbers them. libswscale converts neither YCgCo nor the
# nonlinear ones, from BT.2020 with constant luminance to ICtCp.
UNSPECIFIED_MATRIX, YCGCO, BT2020, NONLINEAR_MATRICES = 2, 8, 9, range(10, 15)
COLOR_TAGS = "colorspace", "color_range", "color_primaries", "color_trc"
# Rows: the contributions of Y, Cg and Co to R, G and B.
YCGCO_TO_RGB = np.array([[1, 1, 1], [-1, 1, -1], [1, 0, -1]], np.float32)


@contextmanager
def _open_container(path: Path) -> Iterator[InputContainer]:
    try:
        # A relative name with a colon would be parsed as a protocol, and a playlist may name URLs.
        options = {"protocol_whitelist": "file"}
        with av.open(str(path.absolute()), options=options) as file:
            if file.format.name in TEXT_FORMATS:
                raise ValueError(f"{path} is text, not a video")
            yield file
    except av.FFmpegError as error:
        if isinstance(error, PermissionError):
            raise
        raise ValueError(f"{path} is damaged, truncated or not a video: {error.strerror}") from None


def open_video(path: Path, stop: int | None, channel: int | None) -> FrameSource:
    """Choose the largest stream that is not a still image, and count its frames up to ``stop``."""
    with _open_container(path) as file:
        # `streams.best` prefers a default stream, which the first one is even if it is a preview.
        streams = sorted(
            (stream for stream in file.streams.video if stream.codec_context is not None),
            key=lambda stream: (
                bool(stream.disposition & STILL_IMAGE),
                -stream.codec_context.width * stream.codec_context.height,
                not stream.disposition & Disposition.default,
            ),
        )
        stream_indices = [stream.index for stream in streams]
    if not stream_indices:
        raise ValueError(f"{path} holds no video that FFmpeg can decode")
    moving = (index for index in stream_indices[:-1] if _count_frames(path, index, 2)[0] > 1)
    stream_index = next(moving, stream_indices[-1])
    properties = VideoProperties()

    def read_selection(indices: range) -> Iterator[NamedFrame]:
        for index, pixels in _read_frames(path, stream_index, indices, properties):
            yield f"frame {index} of {path.name}", select_channel(pixels, channel)

    return FrameSource(read_selection, *_count_frames(path, stream_index, stop), properties)


def _get_stream(file: InputContainer, index: int) -> av.VideoStream:
    return next(stream for stream in file.streams.video if stream.index == index)


def _count_frames(path: Path, stream_index: int, stop: int | None) -> tuple[int, Fraction]:
    """Return the number of packets up to ``stop`` and the frame rate, without decoding."""
    with _open_container(path) as file:
        video = _get_stream(file, stream_index)
        stored_rate = video.average_rate or video.guessed_rate or DEFAULT_FRAME_RATE
        rate = _to_fraction(stored_rate)
        count, end, is_last_corrupt = 0, 0.0, False
        for packet in file.demux():
            if packet.size == 0 or packet.stream is None or packet.stream.type == "attachment":
                continue
            if (timestamp := packet.dts if packet.pts is None else packet.pts) is not None:
                end = max(end, float((timestamp + (packet.duration or 0)) * packet.time_base))
            if packet.stream.index == stream_index:
                is_last_corrupt = packet.is_corrupt
                count += not packet.is_discard
                if count == stop and not is_last_corrupt:
                    return count, rate
        duration = (file.duration or 0) / av.time_base
        if file.format.name == "avi":
            duration = float(video.frames * (video.time_base or 0))
        # Frames that were dropped at the end also leave a file short of its duration.
        is_short = end + DURATION_TOLERANCE_SECONDS + 2 / rate < duration
        if is_last_corrupt or (is_short and _get_declared_size(path, file) > path.stat().st_size):
            count -= is_last_corrupt
            raise ValueError(
                f"{path} is truncated: it ends after {count} frames, "
                f"at {end:.1f} of {duration:.1f} s; to use those, set stop to {count}"
            )
        return count, rate


def _get_declared_size(path: Path, container: InputContainer) -> int:
    """Return the file size that the container states, or 0. FFmpeg does not report it."""
    name = container.format.name
    if name.startswith("mov"):
        entries = (entry for stream in container.streams for entry in stream.index_entries)
        return max((entry.pos + entry.size for entry in entries), default=0)
    with path.open("rb") as file:
        if name == "avi":
            # Above 1 GB, more RIFF chunks follow the first.
            while len(header := file.read(8)) == 8 and header.startswith(b"RIFF"):
                size = file.seek(int.from_bytes(header[4:], "little"), os.SEEK_CUR)
                if size >= path.stat().st_size:
                    return size
        elif name.startswith("matroska"):
            _skip_ebml_element(file)
            return _skip_ebml_element(file)
    return 0


def _skip_ebml_element(file: BinaryIO) -> int:
    """Skip a top-level element: a 4-byte identifier, a size with a unary length prefix, data."""
    first_byte = int.from_bytes(file.read(5)[4:])
    length = 9 - first_byte.bit_length()
    size = int.from_bytes(bytes([first_byte & (0xFF >> length)]) + file.read(length - 1))
    return file.tell() + size if size > os.fstat(file.fileno()).st_size else file.seek(size, 1)


def _decode_frames(file: InputContainer, video: av.VideoStream) -> Iterator[av.VideoFrame]:
    has_keyframe = False
    for packet in file.demux(video):
        has_keyframe |= packet.is_keyframe
        try:
            yield from packet.decode()
        except av.InvalidDataError:
            # A recording of a live stream may start between keyframes.
            if has_keyframe:
                raise


def _read_frames(
    path: Path, stream_index: int, indices: range, properties: VideoProperties
) -> Iterator[tuple[int, Array]]:
    with _open_container(path) as file:
        video = _get_stream(file, stream_index)
        video.codec_context.thread_type = "AUTO"
        orientation = None
        start_time = Fraction(file.start_time or 0, av.time_base)
        properties.timestamps.clear()
        for index, frame in enumerate(islice(_decode_frames(file, video), indices[-1] + 1)):
            # Some codecs attach the display matrix to keyframes alone.
            orientation = orientation or _get_orientation(frame)
            if index in indices:
                if frame.is_corrupt:
                    raise ValueError(f"{path} is damaged at frame {index}")
                timestamp = (
                    None
                    if frame.pts is None or not video.time_base
                    else frame.pts * _to_fraction(video.time_base) - start_time
                )
                properties.timestamps.append(timestamp)
                if index == indices[0]:
                    properties.color_tags = {name: int(getattr(frame, name)) for name in COLOR_TAGS}
                    if ratio := video.sample_aspect_ratio:
                        properties.sample_aspect_ratio = _to_fraction(ratio) ** (
                            -1 if orientation[0] else 1
                        )
                yield index, orient_frame(_convert_frame(frame), *orientation)


def _to_fraction(value: Any) -> Fraction:
    return Fraction(value.numerator, value.denominator)


def _get_orientation(frame: av.VideoFrame) -> tuple[bool, bool, bool]:
    """Return the arguments of `orient_frame` that are closest to the display matrix."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return False, False, False
    # A pixel at (x, y) is displayed at (a x + c y, b x + d y).
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    if abs(b) + abs(c) > abs(a) + abs(d):
        return True, b < 0, c < 0
    return False, d < 0, a < 0


def _convert_frame(frame: av.VideoFrame) -> Array:
    """Return grey or RGB pixels of 8 or 16 bits."""
    layout, matrix = frame.format, frame.colorspace
    is_grey = len(layout.components) <= 2 and not (layout.has_palette or layout.is_rgb)
    is_deep = layout.components[0].bits > 8
    if matrix == YCGCO or matrix in NONLINEAR_MATRICES:
        frame.colorspace = UNSPECIFIED_MATRIX if matrix == YCGCO else BT2020
    if matrix == YCGCO and not (is_grey or layout.is_rgb):
        planes = frame.to_ndarray(True, format="yuv444p16le", dst_color_range="JPEG")
        rgb = ((planes - np.float32([0, 1 << 15, 1 << 15])) @ YCGCO_TO_RGB).clip(0, 65535)
        return np.asarray(np.rint(rgb if is_deep else rgb / 257), "u2" if is_deep else "u1")
    names = ("gray", "gray16le") if is_grey else ("rgb24", "rgb48le")
    return np.asarray(frame.to_ndarray(format=names[is_deep]))
