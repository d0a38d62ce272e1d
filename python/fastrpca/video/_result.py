"""The result of `separate`."""

from collections.abc import Iterator
from fractions import Fraction
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from .._core.video import FrameMatrix, find_regions
from .._utils.lazy_array import LazyArray
from .._utils.migrations import State
from .._utils.optional import require_extra
from .._utils.pickling import VersionedState, set_module
from .._utils.types import Array, Mask, Selection
from ._background.detection import MaskOptions
from ._background.released_masks import compute_released_mask
from ._background.scene import Scene
from ._background.shot import Shot, convert_image

OBJECT_FIELDS = "frame", "x", "y", "width", "height", "area"
# Backgrounds are built in float32, about this many entries at a time.
BATCH_ENTRIES = 1 << 22


@set_module("fastrpca.video")
class Separation(VersionedState):
    """A video split into its background and its foreground.

    ``backgrounds``, ``masks`` and ``z_scores`` are built when they are indexed, and read the frames
    then. So an array that was passed to `separate` must not change while they are in use. They are
    in each frame's own coordinates, also if the camera moves.

    Attributes
    ----------
    rate : fractions.Fraction
        Frames per second: the file's, or 25, divided by ``stride``.
    """

    _STATE_KIND = "Separation"

    def __init__(
        self, frames: FrameMatrix, shots: list[Shot], options: MaskOptions, rate: Fraction
    ) -> None:
        self.rate = rate
        self._frames = frames
        self._shots = shots
        self._options = options
        # Set only in a pickle of release 0.1.0.
        self._released_thresholds: Array | None = None

    def __repr__(self) -> str:
        shape = " x ".join(map(str, self._frames.image_shape))
        return (
            f"<Separation of {len(self.frames)} frames of {shape} {self.frames.dtype}: "
            f"rank {self.rank}, noise {np.median(self.noise):.3g}>"
        )

    def _export_state(self) -> State:
        return {
            "rate": self.rate,
            "_frames": self._frames._asdict(),
            "_shots": [shot.to_fields() for shot in self._shots],
            "_options": self._options._asdict(),
            "_released_thresholds": self._released_thresholds,
        }

    def _import_state(self, state: State) -> None:
        frames, shots = FrameMatrix(**state["_frames"]), state["_shots"]
        starts = accumulate((fields["length"] for fields in shots), initial=0)
        shots = [
            _load_shot(frames, start, fields) for start, fields in zip(starts, shots, strict=False)
        ]
        vars(self).update(
            state, _frames=frames, _shots=shots, _options=MaskOptions(**state["_options"])
        )

    @property
    def frames(self) -> Array:
        """The frames that were used: uint8, uint16 or float32."""
        return self._frames.rows.reshape(-1, *self._frames.image_shape)

    @property
    def rank(self) -> int:
        """The number of basis images in each frame's background: 1 in constant lighting."""
        return max(len(shot.scene.background.basis_images) for shot in self._shots)

    @property
    def is_stabilized(self) -> bool:
        """Whether the frames were aligned to compensate for the camera's motion."""
        return any(type(shot) is not Shot for shot in self._shots)

    @property
    def noise(self) -> Array:
        """The standard deviation of the noise at each pixel of ``background``, in its units."""
        shot = self._get_middle_shot()
        return shot.build_noise(len(shot.frames.rows) // 2).copy()

    @cached_property
    def background(self) -> Array:
        """The background under the median lighting, in the frames' dtype.

        If the camera moves, it is the background of a frame near the middle of the video.
        """
        return self._get_middle_shot().build_median_background().reshape(self._frames.image_shape)

    @property
    def backgrounds(self) -> LazyArray:
        """The background under each frame's lighting, with the shape and dtype of ``frames``."""
        return LazyArray(
            self.frames.shape, self.frames.dtype, self._build_backgrounds, 1, (self, "backgrounds")
        )

    @property
    def masks(self) -> LazyArray:
        """True on the foreground, by frame, row and column."""
        return LazyArray(self.frames.shape[:3], bool, self._build_masks, 1, (self, "masks"))

    @property
    def z_scores(self) -> LazyArray:
        """Each frame minus its background, in deviations of the pixel's noise, as float32."""
        return LazyArray(self.frames.shape, np.float32, self._build_z_scores, 1, (self, "z_scores"))

    def find_objects(self) -> Array:
        """Return the bounding box of each connected region of each mask.

        Returns
        -------
        numpy.ndarray
            A structured array, which ``pandas.DataFrame`` and ``polars.DataFrame`` accept. It has a
            row per region, ordered by frame, with the integer fields ``frame`` (an index into
            ``frames``), ``x`` and ``y`` (the top left pixel), ``width``, ``height`` and ``area``.
        """
        return np.concatenate([find_mask_objects(*pair) for pair in enumerate(self.masks)])

    def _get_middle_shot(self) -> Shot:
        return self._shots[len(self._shots) // 2]

    def _split_selection(self, selection: Selection) -> Iterator[tuple[Shot, Array]]:
        """Yield each shot with its part of ``selection``, which is ascending."""
        indices = np.arange(len(self.frames))[selection]
        for shot in self._shots:
            count = np.searchsorted(indices, length := len(shot.frames.rows))
            yield shot, indices[:count]
            indices = indices[count:] - length

    def _generate_fits(self, selection: Selection) -> Iterator[tuple[Shot, int, Array]]:
        """Yield each selected frame's shot, its index there and its float32 background."""
        step = max(1, BATCH_ENTRIES // self._frames.rows.shape[1])
        for shot, indices in self._split_selection(selection):
            for start in range(0, len(indices), step):
                batch = indices[start : start + step]
                for index, image in zip(batch, shot.build_backgrounds(batch), strict=True):
                    yield shot, index, image

    def _allocate_frames(self, selection: Selection, dtype: Any) -> Array:
        count = len(np.arange(len(self.frames))[selection])
        return np.empty((count, *self._frames.image_shape), dtype)

    def _build_backgrounds(self, selection: Selection) -> Array:
        backgrounds = self._allocate_frames(selection, self.frames.dtype)
        for background, (*_, image) in zip(
            backgrounds, self._generate_fits(selection), strict=True
        ):
            background[:] = convert_image(image, backgrounds.dtype).reshape(background.shape)
        return backgrounds

    def _build_z_scores(self, selection: Selection) -> Array:
        z_scores = self._allocate_frames(selection, np.float32)
        for output, (shot, index, image) in zip(
            z_scores, self._generate_fits(selection), strict=True
        ):
            output[:] = (shot.frames.rows[index] - image).reshape(output.shape)
            np.atleast_3d(output)[:] /= shot.build_noise(index)[..., None]
        return z_scores

    def _build_masks(self, selection: Selection) -> Mask:
        if (thresholds := self._released_thresholds) is not None:
            masks = np.empty(self._allocate_frames(selection, bool).shape[:3], bool)
            for mask, (shot, index, image) in zip(
                masks, self._generate_fits(selection), strict=True
            ):
                residuals = (shot.frames.rows[index] - image).reshape(thresholds.shape)
                mask[:] = compute_released_mask(residuals, thresholds)
            return masks
        parts = [
            shot.build_masks(indices, self._options)
            for shot, indices in self._split_selection(selection)
        ]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)


def find_mask_objects(frame: int, mask: Mask) -> Array:
    """Return the rows of `Separation.find_objects` for one mask."""
    rows = np.insert(find_regions(mask), 0, frame, axis=1).astype(np.int64, order="C")
    return rows.view([(name, np.int64) for name in OBJECT_FIELDS]).ravel()


def _load_shot(frames: FrameMatrix, start: int, fields: State) -> Shot:
    frames = frames._replace(rows=frames.rows[start : start + fields["length"]])
    scene = Scene.from_fields(fields["scene"])
    if fields["alignment"] is None:
        return Shot(frames, scene)
    with require_extra("video"):
        from ._background.aligned_shot import AlignedShot
        from ._background.alignment import Alignment

    return AlignedShot(frames, scene, Alignment(**fields["alignment"]))
