"""Corrections for lighting that is local in space and in time, such as a moving shadow edge.

At each keyframe, the median residual of the frames around it shows what has changed for long. The
change is lighting where it kept the scene's texture and hue. It is a ghost in the low-rank model
where its outline has vanished, and a standing object elsewhere.
"""

from typing import NamedTuple

import numpy as np

from ..._core.video import (
    Background,
    FrameMatrix,
    TextureChanges,
    build_backgrounds,
    compare_textures,
    compare_with_image,
    compute_median_residual,
    label_regions,
)
from ..._utils.types import Array, Mask
from .cells import blur_cells, expand_cells, interpolate_cells
from .visibility import match_frames

# A change must last about this many frames to enter the median.
MIN_KEYFRAME_SPACING = 32
MEDIAN_FRAMES = 9
# Keyframes are spaced further apart if their corrections could exceed this size.
MAX_CORRECTION_BYTES = 1 << 29
# A pixel has changed if it differs by this many deviations.
CHANGE_DEVIATIONS = 3.0
# A cell has changed if this fraction of its pixels have.
MIN_CHANGED_FRACTION = 0.05
# As in the default method, a change in under this fraction of the cells is an anomaly.
MIN_REGION_FRACTION = 0.02
# A shadow's edge alters the texture along a line, and an object alters more of the cell.
MAX_ALTERED_FRACTION = 0.7
# A relit region keeps this much texture for each pixel that its edges alter. An object keeps less,
# and only by chance.
MIN_KEPT_RATIO = 0.25
# An object's outline is in the frame and not in the image. A ghost's is the reverse, and a shadow
# edge that has moved loses one edge for the one it gains. These are minimum ratios of lost edges to
# gained ones, after a margin per cell of the region's width.
GHOST_EDGE_RATIO = 4.0
MOVED_EDGE_RATIO = 0.5
MIN_LOST_EDGES = 0.3
# A larger region has too little outline to judge.
MAX_OUTLINED_FRACTION = 0.2
# The median of foreground that keeps moving matches fewer of the frames that it was taken from.
MIN_MATCHING_FRACTION = 0.4


class CellChanges(NamedTuple):
    # The lighting changed, or the image holds something that has left.
    is_background: Mask
    is_object: Mask
    # Its region has lost an edge of the image, which foreground cannot cause.
    has_moved_edge: Mask


def classify_changes(
    frames: FrameMatrix, image: Array, noise: Array, contrast: float
) -> CellChanges:
    """Classify the cells in which the first frame differs from ``image``.

    ``noise`` is by cell. With ``contrast``, it gives the change that is too small to reach a mask.
    """
    tolerances = (CHANGE_DEVIATIONS * noise).astype(np.float32)
    min_changes = np.sqrt(tolerances) * np.sqrt(np.maximum(tolerances, float(contrast) / 2))
    changes = compare_textures(frames, image, min_changes, tolerances)
    is_changed = changes.changed > MIN_CHANGED_FRACTION
    # Cells without texture are ambiguous, so each connected region is decided as a whole.
    labels = label_regions(is_changed.reshape(frames.grid_shape)).ravel()
    totals = TextureChanges(*(np.bincount(labels, fractions)[labels] for fractions in changes))
    areas = np.bincount(labels)[labels]
    has_outline = areas <= MAX_OUTLINED_FRACTION * len(labels)
    lost_edges = totals.lost_edges - MIN_LOST_EDGES * np.sqrt(areas)
    is_ghost = has_outline & (lost_edges > GHOST_EDGE_RATIO * totals.gained_edges)
    has_moved_edge = has_outline & (lost_edges > MOVED_EDGE_RATIO * totals.gained_edges)
    is_lighting = has_moved_edge | (totals.kept >= MIN_KEPT_RATIO * totals.altered)
    is_lighting &= areas >= MIN_REGION_FRACTION * len(labels)
    # A cell at an object's outline is altered only in part.
    is_altered = (changes.altered > MAX_ALTERED_FRACTION).astype(np.float32)
    is_near_altered = blur_cells(frames, is_altered, lambda steps: steps <= 1) > 0
    is_lighting &= ~is_near_altered | (changes.altered <= MAX_ALTERED_FRACTION / 3)
    is_background = is_changed & (is_lighting | is_ghost)
    return CellChanges(is_background, is_changed & ~is_background, has_moved_edge)


def add_corrections(
    frames: FrameMatrix, background: Background, noise: Array, contrast: float
) -> Background:
    """Return ``background`` with its keyframe corrections. ``noise`` is by cell."""
    last_frame = len(frames.rows) - 1
    max_count = max(2, MAX_CORRECTION_BYTES // background.basis_images[0].nbytes)
    spacing = max(MIN_KEYFRAME_SPACING, -(-last_frame // max_count))
    if last_frame < 2 * spacing:
        return background
    corrections = []
    for keyframe in *range(0, last_frame, spacing), last_frame:
        # A median is exact at a step only if its window is symmetric.
        radius = max(min(keyframe, last_frame - keyframe, spacing), spacing // 4)
        window = max(0, keyframe - radius), min(last_frame, keyframe + radius)
        indices = np.linspace(*window, MEDIAN_FRAMES).round().astype(int)
        corrections.append(
            _compute_correction(frames, background, keyframe, indices, noise, contrast)
        )
    if all(correction is None for correction in corrections):
        return background
    return background._replace(corrections=tuple(corrections), keyframe_spacing=spacing)


def _compute_correction(
    frames: FrameMatrix,
    background: Background,
    keyframe: int,
    indices: Array,
    noise: Array,
    contrast: float,
) -> Array | None:
    """Return the part of the median residual of the frames in ``indices`` that is background."""
    residual = compute_median_residual(frames, indices, background)
    image = build_backgrounds(frames, [keyframe], background)[0]
    local = frames._replace(rows=(image + residual)[None])
    is_background, is_object, has_moved_edge = classify_changes(local, image, noise, contrast)
    if (is_background & ~has_moved_edge).any():
        is_valid = np.ones((len(indices), len(noise)), bool)
        distances = match_frames(frames, indices, local.rows[0], is_valid).distances
        fractions = (distances <= CHANGE_DEVIATIONS * noise).mean(axis=0)
        labels = label_regions(is_background.reshape(frames.grid_shape)).ravel()
        is_transient = (np.bincount(labels, fractions - MIN_MATCHING_FRACTION) < 0)[labels]
        is_object |= is_background & is_transient & ~has_moved_edge
    if not (is_background & ~is_object).any():
        return None
    gains = compare_with_image(local, [0], image, frames.cell // 3).gain[0]
    changes = interpolate_cells(frames, gains - 1, ~is_object)
    return np.where(
        expand_cells(frames, is_object), expand_cells(frames, changes) * image, residual
    )
