"""Preview images: a video's foreground, and a contact sheet."""

import numpy as np

from .._utils.types import Array
from ._intensity import IntensityRange
from ._result import Separation
from ._sampling import sample_evenly

SHEET_COLUMNS = 6
# Larger frames are shrunk to about this width, and smaller ones enlarged to about half of it.
TILE_WIDTH = 320
MARGIN = 4
# Mid grey shows both dark and light foreground.
BACKGROUND_GREY = 128


class PreviewRenderer:
    """Renders 8-bit images. Other dtypes are normalised to the range of their intensities.

    With ``keeps_range``, uint16 is normalised to its full range, so that colour tags still hold.
    """

    def __init__(self, separation: Separation, *, keeps_range: bool = False) -> None:
        self.separation = separation
        sample = separation.frames[sample_evenly(len(separation.frames), SHEET_COLUMNS)]
        self._intensity_range: IntensityRange | None = None
        if keeps_range and sample.dtype == np.uint16:
            self._intensity_range = IntensityRange(0, np.iinfo(np.uint16).max)
        elif sample.dtype != np.uint8:
            self._intensity_range = IntensityRange.from_sample(sample)

    def convert_to_uint8(self, pixels: Array) -> Array:
        if self._intensity_range is None:
            return pixels
        return np.asarray(np.rint(self._intensity_range.normalise_pixels(pixels) * 255), np.uint8)

    def render_foreground(self, frame: Array, mask: Array) -> Array:
        image = np.full(frame.shape, BACKGROUND_GREY, np.uint8)
        image[mask] = self.convert_to_uint8(frame[mask])
        return image

    def render_contact_sheet(self) -> Array:
        """Render evenly spaced frames above their backgrounds, masks and foregrounds."""
        columns = []
        for index in sample_evenly(len(self.separation.frames), SHEET_COLUMNS):
            frame, mask = self.separation.frames[index], self.separation.masks[index]
            background = self.convert_to_uint8(self.separation.backgrounds[index])
            tiles = (
                self.convert_to_uint8(frame),
                background,
                mask * np.uint8(255),
                self.render_foreground(frame, mask),
            )
            columns.append(np.vstack([_render_tile(image) for image in tiles]))
        return np.hstack(columns)


def _render_tile(image: Array) -> Array:
    image = np.broadcast_to(np.atleast_3d(image), (*image.shape[:2], 3))
    step, zoom = (
        max(1, round(image.shape[1] / TILE_WIDTH)),
        TILE_WIDTH // 2 // max(image.shape[:2]),
    )
    image = image[::step, ::step].repeat(max(1, zoom), axis=0).repeat(max(1, zoom), axis=1)
    return np.pad(image, [(MARGIN // 2,) * 2] * 2 + [(0, 0)], constant_values=255)
