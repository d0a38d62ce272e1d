"""Frames from video files, images, TIFF stacks, a store or an array."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from itertools import chain, groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._utils.arrays import is_out_of_core, to_numeric_array, unwrap_lazy_xarray
from .._utils.memory import fits_in_memory, get_memory_limit, spool_to_file
from .._utils.optional import require_extra
from .._utils.progress import track_progress
from .._utils.types import Array
from .._utils.validation import validate_integer, validate_real
from .frame_paths import expand_path
from .frame_source import (
    FrameSource,
    VideoProperties,
    check_channel,
    concatenate_sources,
    select_channel,
)
from .images import IMAGE_SUFFIXES, TIFF_SUFFIXES, read_image
from .packing import unpack_store
from .stores import (
    MAX_BLOCK_MEMORY_FRACTION,
    get_chunk_shape,
    get_store_shape,
    load_block,
    open_npy_memmap,
)

# Grey, RGB, and RGB with alpha.
CHANNEL_COUNTS = 1, 3, 4
# An allowance for libraries and codecs, which take twice this whatever the video's length.
FIXED_BYTES = 200 << 20


class FrameStream(NamedTuple):
    """An iterator of at most ``length`` frames of one shape and dtype."""

    frames: Iterator[Array]
    length: int
    rate: Fraction
    # The same frames, if the source is an array.
    array: Array | None = None
    # Set if the source is one video file.
    properties: VideoProperties | None = None


def open_frame_stream(
    source: Any, start: int, stop: int | None, stride: int, scale: float, channel: int | None = None
) -> FrameStream:
    stop = None if stop is None else validate_integer(stop, "stop")
    selection = slice(validate_integer(start, "start", 0), stop, validate_integer(stride, "stride"))
    if not 0 < validate_real(scale, "scale") <= 1:
        raise ValueError(f"scale must be above 0 and at most 1, got {scale}")
    channel = None if channel is None else validate_integer(channel, "channel", 0)
    is_path = isinstance(source, str | os.PathLike)
    if is_path and Path(source).suffix.lower() == ".npy" and Path(source).exists():
        source, is_path = open_npy_memmap(Path(source)), False
    source, array = unwrap_lazy_xarray(source), None
    if is_path or _is_path_list(source):
        frame_source = _open_files([source] if is_path else source, stop, channel)
    elif is_out_of_core(source) and not isinstance(source, np.ndarray):
        frame_source = _open_store(unpack_store(source), channel)
    else:
        frame_source = _open_array(array := _to_frame_array(source, channel))
    indices = range(frame_source.length)[selection]
    if not indices:
        message = f"start={start} and stop={stop} leave none of the {frame_source.length} frames"
        raise ValueError(message if frame_source.length else "source has no frames")
    frames = _check_uniform_frames(frame_source.read(indices))
    if scale < 1:
        frames, array = _resize_frames(frames, scale), None
    selected_array = None if array is None else array[selection]
    rate = frame_source.rate / stride
    return FrameStream(frames, len(indices), rate, selected_array, frame_source.properties)


def _to_frame_array(source: Any, channel: int | None) -> Array:
    if isinstance(source, list | tuple):
        source = list(
            _check_uniform_frames(
                (f"frame {index}", to_numeric_array(f, "source")) for index, f in enumerate(source)
            )
        )
    if np.ma.is_masked(source):
        raise ValueError("source has masked entries; a video must be complete")
    frames = to_numeric_array(source, "source")
    _check_shape(frames.shape, channel)
    if frames.ndim == 4 and channel is not None:
        return frames[..., channel]
    if frames.ndim == 4:
        return frames[..., 0] if frames.shape[3] == 1 else frames[..., :3]
    return frames


def _check_shape(shape: tuple[int, ...], channel: int | None) -> None:
    channel_count = math.prod(shape[3:])
    has_channels = channel is not None or channel_count in CHANNEL_COUNTS
    if len(shape) not in (3, 4) or not has_channels or 0 in shape:
        hint = "; set channel to use one index of the last axis" * (not has_channels)
        raise ValueError(f"source must have shape (T, H, W) or (T, H, W, 3), got {shape}{hint}")
    check_channel(channel or 0, channel_count)


def _open_store(store: Any, channel: int | None) -> FrameSource:
    """Zarr, HDF5 or Dask. Frames that share a chunk are read together, to decode it once."""
    shape = get_store_shape(store, "source")
    _check_shape(shape, channel)
    size = math.prod(shape[1:]) * store.dtype.itemsize
    step = max(
        1,
        min(get_chunk_shape(store)[0], int(MAX_BLOCK_MEMORY_FRACTION * get_memory_limit()) // size),
    )

    def read_selection(indices: range) -> Iterator[tuple[str, Array]]:
        for _, chunk_indices in groupby(indices, lambda index: index // step):
            group = list(chunk_indices)
            frames = _to_frame_array(
                load_block(store[group[0] : group[-1] + 1 : indices.step]), channel
            )
            yield from (
                (f"frame {index}", frame) for index, frame in zip(group, frames, strict=True)
            )

    return FrameSource(read_selection, shape[0])


def _open_array(frames: Array) -> FrameSource:
    return FrameSource(
        lambda indices: ((f"frame {index}", frames[index]) for index in indices), len(frames)
    )


def _is_path_list(source: Any) -> bool:
    is_sequence = isinstance(source, list | tuple) and len(source) > 0
    return is_sequence and all(isinstance(item, str | os.PathLike) for item in source)


def _open_files(
    names: Sequence[str | os.PathLike[str]], stop: int | None, channel: int | None
) -> FrameSource:
    """Concatenate the frames of the files, of which those after frame ``stop`` are not opened."""
    paths = [path for name in names for path in expand_path(Path(name))]
    is_sole_file = paths == [Path(names[0])]
    sources, length, linked_paths = [], 0, set[Path]()
    for path in paths:
        if stop is not None and length >= stop:
            break
        if linked_paths and path.resolve() in linked_paths:
            continue
        suffix = path.suffix.lower()
        if suffix == ".npy":
            source = _open_npy(path, channel)
        elif suffix in TIFF_SUFFIXES:
            with require_extra("video"):
                from .tiff import open_tiff
            source = open_tiff(path, channel, is_sole_file, linked_paths)
        # A sole PNG or WebP file may be animated.
        elif suffix in IMAGE_SUFFIXES and not is_sole_file:
            source = _open_image(path, channel)
        else:
            with require_extra("video"):
                from .video_reader import open_video
            source = open_video(path, stop and stop - length, channel)
        sources.append(source)
        length += source.length
    return concatenate_sources(sources)


def _open_image(path: Path, channel: int | None) -> FrameSource:
    return FrameSource(lambda _: [(path.name, select_channel(read_image(path), channel))], 1)


def _open_npy(path: Path, channel: int | None) -> FrameSource:
    """One of several files, which may hold a single frame. It is mapped only while it is read."""

    def open_array() -> FrameSource:
        array = open_npy_memmap(path)
        is_frame = array.ndim == 2 or (array.ndim == 3 and array.shape[2] in CHANNEL_COUNTS)
        return _open_array(_to_frame_array(array[None] if is_frame else array, channel))

    return FrameSource(lambda indices: open_array().read(indices), open_array().length)


def _check_uniform_frames(named: Iterable[tuple[str, Array]]) -> Iterator[Array]:
    first = None
    for name, frame in named:
        kind = f"{' x '.join(map(str, frame.shape))} {frame.dtype}"
        first = first or (name, kind)
        if kind != first[1]:
            raise ValueError(
                f"the frames differ in size or type: {first[0]} is {first[1]}, but {name} is {kind}"
            )
        yield frame


def _resize_frames(frames: Iterator[Array], scale: float) -> Iterator[Array]:
    with require_extra("video"):
        import cv2

    for frame in frames:
        size = [max(1, round(scale * length)) for length in frame.shape[1::-1]]
        # A value that overflows becomes infinite, and is rejected later.
        with np.errstate(over="ignore"):
            stored = frame.astype(get_storage_dtype(frame.dtype))
        yield cv2.resize(stored, size, interpolation=cv2.INTER_AREA)


def get_storage_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the dtype in which the core reads frames of ``dtype``."""
    return dtype if dtype in (np.uint8, np.uint16) else np.dtype(np.float32)


def load_frames(stream: FrameStream, progress: bool | None) -> Array:
    """Return all frames: in place if possible, else in memory, else in a temporary file."""
    array = stream.array
    if (
        array is not None
        and array.dtype == get_storage_dtype(array.dtype)
        and array[0].flags.c_contiguous
    ):
        return array
    frames = track_progress(stream.frames, stream.length, "reading", progress)
    first = next(frames, None)
    if first is None:
        raise ValueError("source has no frames that can be decoded")
    shape, dtype = (stream.length, *first.shape), get_storage_dtype(first.dtype)
    # A value that overflows becomes infinite, and is rejected later.
    with np.errstate(over="ignore"):
        if fits_in_memory(stream.length * first.size * dtype.itemsize + FIXED_BYTES):
            return _fill_array(np.empty(shape, dtype), chain([first], frames))
        hint = "use fewer or smaller frames with the options stride, stop or scale"
        return spool_to_file(chain([first], frames), shape, dtype, hint)


def _fill_array(pixels: Array, frames: Iterator[Array]) -> Array:
    count = 0
    for count, frame in enumerate(frames, 1):
        pixels[count - 1] = frame
    return pixels[:count]
