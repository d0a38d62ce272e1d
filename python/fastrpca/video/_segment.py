"""``segment``: spatio-temporal regions of a video."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from .._io.frames import FrameStream, load_frames, open_frame_stream
from .._utils.optional import require_extra
from .._utils.pickling import set_module
from .._utils.types import Array
from .._utils.validation import validate_integer, validate_optional

if TYPE_CHECKING:
    from ._segmentation.segmenter import Segmenter

# A label takes one byte.
MAX_REGIONS = 256


@set_module("fastrpca.video")
def segment(
    source: Any,
    n_regions: int = 10,
    *,
    prior: bool = True,
    start: int = 0,
    stop: int | None = None,
    stride: int = 1,
    scale: float = 1.0,
    channel: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Array:
    """Segment a video into regions of similar colour, texture and motion, with stable labels.

    The camera may move. A region need not be connected. It needs the ``video`` extra.

    Parameters
    ----------
    source : path, list of paths or array_like
        As for `separate`. It is read twice, a few frames at a time.
    n_regions : int
        The maximum number of labels in the whole video, up to 256.
    prior : bool
        Use the replication prior, which groups areas where the same small patterns recur.
    start, stop, stride, channel, threads : int
        As for `separate`.
    scale : float
        As for `separate`.
    progress : bool, optional
        As for `separate`.

    Returns
    -------
    ndarray of uint8, of shape (T, H, W)
        Labels below ``n_regions``. If they do not fit in memory, they are in a temporary file.

    Examples
    --------
    >>> from fastrpca.datasets import make_clip
    >>> labels = segment(make_clip(10, 60, 80).frames, n_regions=6)
    >>> labels.shape, int(labels.max())
    ((10, 60, 80), 5)
    """
    segmenter = build_segmenter(
        source, n_regions, prior, start, stop, stride, scale, channel, threads, progress
    )
    labels = (labels for _, labels in segmenter.iterate_labels())
    return load_frames(FrameStream(labels, segmenter.length, segmenter.rate), progress=False)


def build_segmenter(
    source: Any,
    n_regions: int,
    prior: bool,
    start: int = 0,
    stop: int | None = None,
    stride: int = 1,
    scale: float = 1.0,
    channel: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Segmenter:
    """Validate the options of `segment` and fit the regions, without labelling the frames."""
    max_regions, threads = (
        validate_integer(n_regions, "n_regions"),
        validate_optional(validate_integer, threads, "threads"),
    )
    if max_regions > MAX_REGIONS:
        raise ValueError(f"n_regions must be at most {MAX_REGIONS}, got {max_regions}")
    if not isinstance(prior, bool | np.bool_):
        raise TypeError(f"prior must be True or False, got {type(prior).__name__}")
    with require_extra("video"):
        from ._segmentation.segmenter import Segmenter

    open_stream = partial(open_frame_stream, source, start, stop, stride, scale, channel)
    return Segmenter(
        open_stream, lambda index: start + stride * index, max_regions, prior, threads, progress
    )
