"""``BackgroundSubtractor``: the foreground of a live video, a frame at a time."""

from typing import Any

import numpy as np

from .._io.frames import get_storage_dtype
from .._utils.arrays import to_numeric_array
from .._utils.migrations import State
from .._utils.pickling import VersionedState, set_module
from .._utils.types import Array
from .._utils.validation import validate_integer, validate_optional
from ._background.detection import MaskOptions, build_roi_mask, validate_mask_options
from ._background.online import OnlineScene

FOREGROUND = 255


@set_module("fastrpca.video")
class BackgroundSubtractor(VersionedState):
    """Finds the foreground of a fixed camera's frames as they arrive, in constant memory.

    It has the foreground test of `separate`, and updates the background and the noise recursively.

    Parameters
    ----------
    history : int
        An object that stops stays foreground for as many frames as the background behind it has
        been seen, and at most for this many.
    threshold, min_area, roi
        As for `separate`.
    threads : int, optional
        The maximum number of threads. It does not change the result.

    Examples
    --------
    >>> from fastrpca.datasets import make_clip
    >>> subtractor = BackgroundSubtractor()
    >>> masks = [subtractor.apply(frame) for frame in make_clip(30, 90, 120).frames]
    >>> masks[-1].shape, masks[-1].dtype.name, int(masks[-1].max())
    ((90, 120), 'uint8', 255)
    """

    _STATE_KIND = "BackgroundSubtractor"

    def __init__(
        self,
        *,
        history: int = 500,
        threshold: float | None = None,
        min_area: int | None = None,
        roi: Any = None,
        threads: int | None = None,
    ) -> None:
        self._history = validate_integer(history, "history")
        self._options = validate_mask_options(threshold, min_area)
        self._roi = roi
        self._threads = validate_optional(validate_integer, threads, "threads")
        self._scene: OnlineScene | None = None

    def _export_state(self) -> State:
        scene = self._scene and vars(self._scene)
        return vars(self) | {"_options": self._options._asdict(), "_scene": scene}

    def _import_state(self, state: State) -> None:
        vars(self).update(state, _options=MaskOptions(**state["_options"]))
        if state["_scene"] is not None:
            self._scene = object.__new__(OnlineScene)
            vars(self._scene).update(state["_scene"])

    @property
    def background(self) -> Array:
        """The background under the last frame's lighting: uint8, uint16 or float32."""
        if self._scene is None:
            raise AttributeError("background is undefined before the first call of apply")
        return self._scene.build_background()

    def apply(self, frame: Any) -> Array:
        """Return the mask of the next frame, and learn from it.

        Parameters
        ----------
        frame : array_like
            Of shape (H, W) or (H, W, 3), in RGB or BGR. A fourth channel is ignored. Every frame
            must have the shape and the dtype of the first.

        Returns
        -------
        numpy.ndarray
            A uint8 array of shape (H, W): 255 on the foreground, else 0. The first is all 0.
        """
        pixels = _convert_frame(frame)
        if self._scene is None:
            self._options = self._options._replace(roi=build_roi_mask(self._roi, *pixels.shape[:2]))
            self._scene = OnlineScene(pixels, self._history, self._threads)
            return np.zeros(pixels.shape[:2], np.uint8)
        if (pixels.shape, pixels.dtype) != (self._scene.shape, self._scene.dtype):
            raise ValueError(
                f"frame has shape {pixels.shape} and dtype {pixels.dtype}, but the first frame had "
                f"{self._scene.shape} and {self._scene.dtype}; use a new BackgroundSubtractor"
            )
        mask = self._scene.process_frame(pixels, self._options)
        return mask.view(np.uint8) * np.uint8(FOREGROUND)


def _convert_frame(frame: Any) -> Array:
    """Return contiguous pixels with 1 or 3 channels, in a dtype that the core reads."""
    if frame is None:
        raise TypeError("frame must be an array, got None; the source may have no more frames")
    if np.ma.is_masked(frame):
        raise ValueError("frame has masked entries; use roi to exclude pixels")
    pixels = to_numeric_array(frame, "frame")
    if (
        pixels.ndim not in (2, 3)
        or pixels.shape[2:] not in ((), (1,), (3,), (4,))
        or not pixels.size
    ):
        raise ValueError(f"frame must have shape (H, W) or (H, W, 3), got {pixels.shape}")
    if pixels.ndim == 3:
        pixels = pixels[..., 0] if pixels.shape[2] == 1 else pixels[..., :3]
    with np.errstate(over="ignore"):
        pixels = np.ascontiguousarray(pixels, get_storage_dtype(pixels.dtype))
    if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
        raise ValueError("frame holds NaN, infinity or values too large for float32")
    return pixels
