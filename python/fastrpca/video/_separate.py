"""``separate``: the background and foreground of a video."""

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

from .._core.video import FrameMatrix, compute_cell_means
from .._io.frames import FrameStream, load_frames, open_frame_stream
from .._utils.errors import raise_on_overflow
from .._utils.optional import require_extra
from .._utils.pickling import set_module
from .._utils.progress import track_progress
from .._utils.types import Array
from .._utils.validation import validate_integer, validate_optional
from .._utils.warnings import StructureWarning, emit_warning
from ._background.camera_motion import has_opencv, is_camera_moving
from ._background.cells import build_frame_matrix
from ._background.detection import build_roi_mask, validate_mask_options
from ._background.initial import MIN_VISIBLE_FRACTION
from ._background.scene import fit_scene
from ._background.shot import Shot
from ._result import Separation

# The alignment has failed if more of the frames could not be tracked or placed on a canvas.
MAX_UNALIGNED_FRACTION = 0.2
FRAMES_PER_FINITENESS_CHECK = 1024


@set_module("fastrpca.video")
def separate(
    source: Any,
    *,
    start: int = 0,
    stop: int | None = None,
    stride: int = 1,
    scale: float = 1.0,
    channel: int | None = None,
    threshold: float | None = None,
    min_area: int | None = None,
    roi: Any = None,
    stabilize: bool | Literal["auto"] = "auto",
    threads: int | None = None,
    progress: bool | None = None,
) -> Separation:
    """Split a video into its background and its foreground.

    Parameters
    ----------
    source : path, list of paths or array_like
        A video file, an image directory, a TIFF stack, a ``.npy`` file, a glob pattern or a list
        of these, or an array of shape (T, H, W) or (T, H, W, 3) in RGB. An array is read in place
        and never changed; one in Zarr, HDF5 or Dask is read a frame or a chunk at a time. Files
        other than ``.npy``, and ``scale``, need the ``video`` extra.
    start, stop, stride : int
        The frames to use, as in ``frames[start:stop:stride]``.
    scale : float
        Resizes the frames: 0.5 halves the width and the height.
    channel : int, optional
        Use only this channel, from 0: of a multichannel TIFF, of RGB, or of an array's last axis.
    threshold : float, optional
        A pixel is foreground above this RMS of its channels' ``z_scores``. By default the threshold
        follows from the noise and from the contrast of the video's foreground.
    min_area : int, optional
        Removes the regions of fewer pixels from the masks. By default a region may have any size
        if its contrast makes up for it.
    roi : tuple of int or array_like, optional
        The region of interest, outside which the masks are false: ``(x, y, width, height)``, or an
        image that is nonzero inside. It and ``min_area`` are in pixels after ``scale``.
    stabilize : bool or "auto"
        Whether to align the frames, which needs the ``video`` extra. "auto" does so if the camera
        shakes or pans.
    threads : int, optional
        The maximum number of threads. It does not change the result.
    progress : bool, optional
        Show progress bars. By default they appear on a terminal or in a notebook after two seconds.

    Returns
    -------
    Separation

    Warns
    -----
    StructureWarning
        If the camera moves and the frames are not aligned, or if they share no background.

    Examples
    --------
    >>> from fastrpca.datasets import make_clip
    >>> result = separate(make_clip(60, 90, 120, lighting=0.3).frames)
    >>> result.rank, result.background.shape, result.masks[10].shape
    (2, (90, 120, 3), (90, 120))
    """
    stream = open_frame_stream(source, start, stop, stride, scale, channel)
    return separate_stream(
        stream, start, stride, threshold, min_area, roi, stabilize, threads, progress
    )


@raise_on_overflow()
def separate_stream(
    stream: FrameStream,
    start: int,
    stride: int,
    threshold: float | None,
    min_area: int | None,
    roi: Any,
    stabilize: bool | Literal["auto"],
    threads: int | None,
    progress: bool | None,
) -> Separation:
    """`separate` on an open source. ``start`` and ``stride`` number the frames in messages."""
    threads = validate_optional(validate_integer, threads, "threads")
    options = validate_mask_options(threshold, min_area)
    if not (
        isinstance(stabilize, bool | np.bool_)
        or (isinstance(stabilize, str) and stabilize == "auto")
    ):
        raise ValueError(f"stabilize must be True, False or 'auto', got {stabilize!r}")
    pixels = load_frames(stream, progress)
    if len(pixels) < 2:
        raise ValueError("source has a single frame, but separate needs at least 2")
    options = options._replace(roi=build_roi_mask(roi, *pixels.shape[1:3]))
    frames = build_frame_matrix(pixels, threads)
    if (index := _find_nonfinite_frame(frames)) is not None:
        raise ValueError(
            f"frame {start + stride * index} holds NaN, infinity or values too large for float32"
        )

    is_forced = stabilize != "auto" and bool(stabilize)
    is_moving = is_forced or is_camera_moving(frames)
    is_aligning = is_forced or (is_moving and stabilize and has_opencv())
    if is_aligning:
        shots = list(_fit_aligned_shots(frames, pixels, progress))
    else:
        steps = track_progress([frames], 1, "fitting", progress)
        shots = [Shot(shot_frames, fit_scene(shot_frames)) for shot_frames in steps]
    if is_moving and not is_aligning:
        cause = "aligning the frames needs the 'video' extra" if stabilize else "stabilize is False"
        emit_warning(f"the camera appears to move, but {cause}", StructureWarning)
    elif any(shot.scene.visible_fraction < MIN_VISIBLE_FRACTION for shot in shots):
        emit_warning("the frames share no background", StructureWarning)
    return Separation(frames, shots, options, stream.rate)


def _find_nonfinite_frame(frames: FrameMatrix) -> int | None:
    if frames.rows.dtype.kind != "f":
        return None
    for start in range(0, len(frames.rows), FRAMES_PER_FINITENESS_CHECK):
        indices = range(len(frames.rows))[start : start + FRAMES_PER_FINITENESS_CHECK]
        if not (is_finite := np.isfinite(compute_cell_means(frames, indices)).all(axis=1)).all():
            return indices[is_finite.argmin()]
    return None


def _fit_aligned_shots(frames: FrameMatrix, pixels: Array, progress: bool | None) -> Iterator[Shot]:
    with require_extra("video"):
        from ._background.aligned_shot import AlignedShot
        from ._background.alignment import fit_aligned_scene, split_shots
        from ._background.tracking import Tracker

    transforms, is_aligned = Tracker(pixels).track_camera(progress)
    parts = list(split_shots(transforms, frames.height, frames.width))
    for indices, shot_transforms in track_progress(parts, len(parts), "fitting", progress):
        selection = slice(indices.start, indices.stop)
        shot_frames = frames._replace(rows=frames.rows[selection])
        if shot_transforms is None or (shot_transforms == shot_transforms[0]).all():
            is_aligned[selection] &= shot_transforms is not None
            yield Shot(shot_frames, fit_scene(shot_frames))
        else:
            scene, alignment = fit_aligned_scene(pixels[selection], shot_transforms, frames.threads)
            yield AlignedShot(shot_frames, scene, alignment)
    if (count := np.count_nonzero(~is_aligned)) > MAX_UNALIGNED_FRACTION * len(pixels):
        emit_warning(
            f"the camera's motion could not be compensated in {count} of {len(pixels)} frames",
            StructureWarning,
        )
