"""The interface of every source of frames, and the operations that the sources share."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import accumulate
from typing import NamedTuple

from .._utils.types import DEFAULT_FRAME_RATE, Array

# A name for error messages, and the pixels.
type NamedFrame = tuple[str, Array]


@dataclass
class VideoProperties:
    """What a video file says about its frames. It is filled in as they are read."""

    # In seconds from the start of the file, or None for a frame without one.
    timestamps: list[Fraction | None] = field(default_factory=list)
    # The width of a pixel over its height, as displayed.
    sample_aspect_ratio: Fraction | None = None
    # The colour attributes of a PyAV frame, by name.
    color_tags: dict[str, int] = field(default_factory=dict)


class FrameSource(NamedTuple):
    """``read`` yields the frames with the given indices. ``length`` is an upper bound."""

    read: Callable[[range], Iterable[NamedFrame]]
    length: int
    rate: Fraction = DEFAULT_FRAME_RATE
    properties: VideoProperties | None = None


def concatenate_sources(sources: Sequence[FrameSource]) -> FrameSource:
    offsets = [*accumulate((source.length for source in sources), initial=0)]

    def read_selection(indices: range) -> Iterator[NamedFrame]:
        for source, offset in zip(sources, offsets, strict=False):
            first = indices.start - offset
            first = first if first >= 0 else first % indices.step
            if local := range(first, min(source.length, indices.stop - offset), indices.step):
                yield from source.read(local)

    properties = sources[0].properties if len(sources) == 1 else None
    return FrameSource(read_selection, offsets[-1], sources[0].rate, properties)


def check_channel(channel: int, channel_count: int) -> None:
    if channel >= channel_count:
        raise ValueError(f"channel must be below {channel_count}, the channel count, got {channel}")


def select_channel(frame: Array, channel: int | None) -> Array:
    if channel is None:
        return frame
    check_channel(channel, frame.shape[2] if frame.ndim == 3 else 1)
    return frame[..., channel] if frame.ndim == 3 else frame


def orient_frame(frame: Array, transposes: bool, flips_rows: bool, flips_columns: bool) -> Array:
    """The flips apply after the transposition."""
    frame = frame.swapaxes(0, 1) if transposes else frame
    return frame[:: -1 if flips_rows else 1, :: -1 if flips_columns else 1]
