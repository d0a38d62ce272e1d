"""TIFF files, through tifffile. The file's axes determine its frames and channels."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from .._utils.errors import DecoderError
from .._utils.memory import require_memory
from .._utils.types import DEFAULT_FRAME_RATE, Array
from .._utils.warnings import emit_warning
from .frame_source import FrameSource, NamedFrame, check_channel, orient_frame, select_channel

# In these kinds of file, the series are consecutive pages and not separate recordings.
SEQUENTIAL_KINDS = ("generic", "shaped", "uniform")
# By the value of the Orientation tag, the arguments of `orient_frame`.
ORIENTATIONS = {
    2: (False, False, True),
    3: (False, True, True),
    4: (False, True, False),
    5: (True, False, False),
    6: (True, False, True),
    7: (True, True, True),
    8: (True, True, False),
}
SECONDS_PER_UNIT = {
    "microsecond": 1e-6,
    "millisecond": 1e-3,
    "second": 1,
    "minute": 60,
    "hour": 3600,
}
# Rows: the contributions of Cb and Cr to R, G and B, as in JPEG.
YCBCR_TO_RGB = np.array([[0, -0.344136, 1.772], [1.402, -0.714136, 0]])


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    """On a damaged file tifffile and its codecs raise arbitrary types."""
    try:
        yield
    except MemoryError, PermissionError:
        raise
    except Exception as error:
        message = f"{path} is damaged, truncated or not a supported TIFF file: {error}"
        raise DecoderError(message) from None


def open_tiff(
    path: Path, channel: int | None, is_sole_file: bool, linked_paths: set[Path]
) -> FrameSource:
    """Add to ``linked_paths`` the other files whose frames this one includes, as OME-TIFF may."""
    with _translate_errors(path), tifffile.TiffFile(path) as file:
        stacks = _find_stacks(file, is_sole_file and channel is None)
        _check_complete(file)
        rate = _get_frame_rate(file)
        linked_paths.update(*(stack.linked_paths for stack in stacks))
        is_sequential = file.series[0].kind in SEQUENTIAL_KINDS
        frames = [(index, frame) for index, stack in enumerate(stacks) for frame in stack.frames]
        if is_sequential and len(stacks) > 1:
            # tifffile groups pages by their format, which may change from page to page.
            frames.sort(key=lambda pair: stacks[pair[0]].get_page_number(pair[1]))
    if len(stacks) > 1 and not is_sequential and len(frames) > len(stacks):
        hint = "pass one of them, as in tifffile.imread(path, series=0)"
        raise ValueError(f"{path} holds {len(stacks)} separate series; {hint}")
    for stack in stacks:
        stack.check_axes(path, channel)

    def read_selection(indices: range) -> Iterator[NamedFrame]:
        with _translate_errors(path):
            file = tifffile.TiffFile(path)
        with file:
            with _translate_errors(path):
                stacks = _find_stacks(file, is_sole_file and channel is None)
            for index in indices:
                stack = stacks[frames[index][0]]
                with _translate_errors(path):
                    planes = stack.read_frame(frames[index][1])
                name = path.name if len(frames) == 1 else f"frame {index} of {path.name}"
                yield name, _merge_channels(planes, channel, warns=index == indices[0])

    return FrameSource(read_selection, len(frames), rate)


def _find_stacks(file: Any, channels_may_be_frames: bool) -> list[_Stack]:
    """Thumbnails are left out."""
    series = [item for item in file.series if not item.keyframe.is_reduced] or file.series
    return [_Stack(item, channels_may_be_frames and len(series) == 1) for item in series]


def _check_complete(file: Any) -> None:
    """tifffile logs a broken chain of pages or missing data, and reads on."""
    page_count, handle = len(file.pages), file.filehandle
    handle.seek(file.pages.next_page_offset or 0)
    plane_count = sum(series.size // series.keyframe.size for series in file.series)
    declared_count = (file.imagej_metadata or {}).get("images", 0)
    has_end_marker = handle.read(file.tiff.offsetsize) == bytes(file.tiff.offsetsize)
    if not has_end_marker or (page_count == plane_count == 1 and declared_count > 1):
        raise ValueError(f"it ends after {page_count} pages")


def _get_frame_rate(file: Any) -> Fraction:
    series, imagej = file.series[0], file.imagej_metadata or {}
    unit = SECONDS_PER_UNIT.get(series.coord_units.get("T", "second"), 0)
    interval = series.coord_scales.get("T", 0) * unit
    rate = imagej.get("fps") or (interval and 1 / interval)
    is_valid = isinstance(rate, int | float) and 1e-6 < rate < 1e6
    return Fraction(rate).limit_denominator(10**6) if is_valid else DEFAULT_FRAME_RATE


class _Stack:
    """A series of pages as frames. Its axes are renamed so that T indexes the frames."""

    def __init__(self, series: Any, channels_may_be_frames: bool) -> None:
        self._series, self._page = series, series.keyframe
        axes, shape = series.axes, series.shape
        # An array of shape (T, H, W, 3) that was saved without its axes or as grey pages.
        if axes == "QQYX" and shape[3] in (1, 3, 4):
            axes = "TYXS"
        kept = [
            (axis, size) for axis, size in zip(axes, shape, strict=True) if size > 1 or axis in "YX"
        ]
        self._axes, self._shape = "".join(axis for axis, _ in kept), [size for _, size in kept]
        self.frame_axes = [axis for axis in self._axes if axis not in "YXSC"]
        # Programs that are not told the axes of a stack may label its pages as channels.
        if not self.frame_axes and "C" in self._axes and channels_may_be_frames:
            self.frame_axes = ["C"]
        if len(self.frame_axes) == 1:
            self._axes = self._axes.replace(self.frame_axes[0], "T")
        # The indices of the pages, along the axes that do not lie within a page.
        depth = next(
            depth
            for depth in range(len(kept) + 1)
            if math.prod(self._shape[depth:]) == self._page.size
        )
        self._page_indices = np.arange(series.size // self._page.size).reshape(self._shape[:depth])
        self._last_pages: tuple[list[int], Array] = [], np.empty(0)
        self.frames: Sequence[int] = range(self._get_size("T"))
        self.linked_paths = set[Path]()
        if series.kind not in SEQUENTIAL_KINDS and not series.is_truncated:
            self._exclude_absent_pages()

    def _exclude_absent_pages(self) -> None:
        """The metadata lists the frames that were planned, also if the recording stopped early."""
        pages = [*self._series]
        handles = {page.parent.filehandle for page in pages if page is not None}
        self.linked_paths = {Path(handle.path).resolve() for handle in handles}
        is_present = np.array([page is not None for page in pages])
        if not is_present.all():
            self.frames = [t for t in self.frames if is_present[self._select_pages(t)].all()]

    def _get_size(self, axis: str) -> int:
        return int(self._shape[self._axes.index(axis)]) if axis in self._axes else 1

    def _select_pages(self, frame: int) -> Array:
        axes = self._axes[: self._page_indices.ndim]
        indices = self._page_indices
        return np.asarray(indices.take([frame], axes.index("T")) if "T" in axes else indices)

    def get_page_number(self, frame: int) -> int:
        first = 0 if self._series.is_truncated else int(self._select_pages(frame).flat[0])
        return int(self._series[first].index)

    def check_axes(self, path: Path, channel: int | None) -> None:
        if len(self.frame_axes) > 1:
            names = " and ".join(tifffile.TIFF.AXES_NAMES.get(a, a) for a in self.frame_axes)
            raise ValueError(
                f"{path} has the axes {names}, in shape {tuple(self._shape)}, but a video has one "
                "axis of frames; pass a slice or a projection of tifffile.imread(path)"
            )

    def _read_page(self, index: int) -> Array:
        page, handle = self._page, self._series.parent.filehandle
        if self._series.is_truncated:
            # ImageJ describes only the first page of a large file, and the others follow it.
            handle.seek(page.dataoffsets[0] + index * page.nbytes)
            dtype = page.parent.byteorder + page.dtype.char
            return np.asarray(handle.read_array(dtype, page.size))
        page = self._series[index]
        handle, segments = (
            page.parent.filehandle,
            zip(page.dataoffsets, page.databytecounts, strict=True),
        )
        if max(map(sum, segments)) > handle.size:
            raise ValueError(f"page {index} is incomplete")
        if not handle.closed:
            return np.asarray(page.asarray())
        # The page is in a linked file.
        handle.open()
        with handle:
            return np.asarray(page.asarray())

    def read_frame(self, frame: int) -> Array:
        """Return the frame's channels, in shape (C, H, W) or, in colour, (C, H, W, 3)."""
        indices = self._select_pages(frame)
        # A volume holds all frames in one page.
        if (key := indices.ravel().tolist()) != self._last_pages[0]:
            require_memory(2 * len(key) * self._page.nbytes, "a frame")
            self._last_pages = key, np.stack([self._read_page(index) for index in key])
        block = self._last_pages[1].reshape(*indices.shape, *self._shape[indices.ndim :])
        axes = self._axes + "".join(axis for axis in "TCS" if axis not in self._axes)
        block = block.reshape(block.shape + (1,) * (5 - block.ndim))
        block = block.transpose([axes.index(axis) for axis in "TYXCS"])
        pixels = block[frame if len(block) > 1 else 0]
        if orientation := ORIENTATIONS.get(self._page.tags.valueof("Orientation")):
            pixels = orient_frame(pixels, *orientation)
        return _convert_samples(np.moveaxis(pixels, 2, 0), self._page)


def _convert_samples(samples: Array, page: Any) -> Array:
    """Turn the last axis into RGB or into channels, without alpha."""
    kind, max_value = page.photometric, 2**page.bitspersample - 1
    if kind == PHOTOMETRIC.PALETTE:
        # The standard has 16 bits per entry, but some programs store 8.
        palette = (page.colormap >> 8 * (page.colormap.max() > 255)).astype(np.uint8).T
        colours: Array = palette[samples[..., 0].astype(int)]
        return colours[..., 0] if (palette == palette[:, :1]).all() else colours
    if samples.dtype == bool:
        samples, max_value = samples * np.uint8(255), 255
    if kind == PHOTOMETRIC.SEPARATED:
        inverse = max_value - samples[..., :4].astype(float)
        return np.asarray(np.rint(inverse[..., :3] * inverse[..., 3:] / max_value), samples.dtype)
    if kind == PHOTOMETRIC.YCBCR and "JPEG" not in page.compression.name:
        rgb = samples[..., :1] + (samples[..., 1:3] - (max_value + 1) / 2) @ YCBCR_TO_RGB
        return np.asarray(np.rint(rgb).clip(0, max_value), samples.dtype)
    if kind in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR) or samples.shape[3] > page.samplesperpixel:
        return samples[..., :3]
    if "LAB" in PHOTOMETRIC(kind).name:
        raise ValueError("its colours are L*a*b*; save it as RGB")
    if kind == PHOTOMETRIC.MINISWHITE and samples.dtype.kind == "u":
        samples = max_value - samples
    is_data = [True, *(extra == EXTRASAMPLE.UNSPECIFIED for extra in page.extrasamples)]
    if not all(is_data):
        samples = samples[..., is_data]
    return np.moveaxis(samples, 3, 1).reshape(-1, *samples.shape[1:3])


def _merge_channels(planes: Array, channel: int | None, warns: bool) -> Array:
    """Return ``channel``. By default three grey channels are colour, and of others the first."""
    if len(planes) == 1:
        return select_channel(planes[0], channel)
    if channel is None and planes.ndim == 3 and len(planes) == 3:
        return np.moveaxis(planes, 0, -1)
    if channel is None and warns:
        message = (
            f"the TIFF has {len(planes)} channels, and channel 0 is used; set channel to choose"
        )
        emit_warning(message, UserWarning)
    check_channel(channel or 0, len(planes))
    return np.asarray(planes[channel or 0])
