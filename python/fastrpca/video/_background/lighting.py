"""The low-rank model of the lighting, by the default method and its row kernel.

The method finds the rank and the loadings on a sample of pixels and frames, with occluded cells as
missing entries. The row kernel extends them to all the frames, and then to all the pixels.
"""

from typing import NamedTuple

import numpy as np

from ..._core.factors import compute_factor_svd
from ..._core.model import build_model, solve_rows
from ..._core.options import build_solver_options
from ..._core.solver import solve_in_memory
from ..._core.video import Background, FrameMatrix
from ..._utils.inputs import InputMatrix
from ..._utils.types import Array, Mask
from .._sampling import sample_stratified
from .cells import compute_quantiles, find_cells
from .initial import InitialBackground
from .noise import INLIER_RATIO
from .visibility import MIN_GAIN, compute_matching_median, match_frames, remove_false_steps

# The size of the matrix that the default method solves.
SAMPLED_ENTRIES = 384
MAX_SOLVED_FRAMES = 32
# A frame that shows less of the background gets interpolated coefficients.
MIN_VISIBLE_FRACTION_TO_FIT = 0.03
# A residual above this many deviations is unexplained.
MAX_RESIDUAL_DEVIATIONS = 3.0
# A frame with more unexplained entries is fitted again, on the cells that show the background.
MAX_OCCLUDED_FRACTION = 0.3
# A gain per frame is the whole lighting if fewer of the visible cells are in other light.
MIN_RELIT_FRACTION = 0.02
# More components must reduce the unexplained entries to this fraction. Those of a moving shadow do
# not: they overshoot its edge, which the keyframe corrections follow instead.
MAX_UNEXPLAINED_RATIO = 0.1
# Lamps and daylight need fewer components, and each costs a pass over every frame.
MAX_RANK = 5
# Widens the prior of the first component, so that it does not darken the background.
BRIGHTNESS_PRIOR_FACTOR = 100.0
# These bound the size of temporary arrays.
FRAMES_PER_BLOCK = 1024
ENTRIES_PER_BLOCK = 1 << 23


class RowFit(NamedTuple):
    """The fit of each row is ``scores @ loadings``."""

    scores: Array
    noise_factors: Array


class EntrySample(NamedTuple):
    """Entries of an image, with their cells and noise deviations."""

    entries: Array
    cells: Array
    deviations: Array

    def find_unexplained(self, values: Array, fit: Array) -> Mask:
        return np.asarray(np.abs(values - fit) > MAX_RESIDUAL_DEVIATIONS * self.deviations)


def fit_rows(
    values: Array, observed: Mask | None, loadings: Array, deviations: Array, threads: int | None
) -> RowFit:
    """Regress each row of ``values`` robustly on ``loadings``, for scores of about unit size."""
    factors = np.ones(len(loadings))
    factors[0] = BRIGHTNESS_PRIOR_FACTOR
    deviations = deviations.astype(np.float64)
    offsets = np.zeros(len(deviations))
    model = build_model(offsets, loadings * factors[:, None], deviations, deviations / 2)
    rows = solve_rows(values, observed, model, threads)
    return RowFit(rows.scores[:, :-1] * factors, rows.noise_factors)


def estimate_lighting(
    frames: FrameMatrix, indices: Array, initial: InitialBackground, is_valid: Mask
) -> tuple[Background, Array]:
    """Return the low-rank background, and each frame's noise relative to the median frame's.

    ``indices`` are the frames that ``initial`` sampled. ``is_valid`` is by frame and cell.
    """
    sample = _sample_entries(frames, initial)
    loadings = _fit_loadings(frames, indices, initial, sample)
    coefficients, noise_factors = _fit_frames(frames, initial, is_valid, sample, loadings)
    noise_factors /= np.median(noise_factors) or 1
    if len(loadings) == 1:
        # One gain per frame needs no regression, and a median is 20 times as fast.
        gains = remove_false_steps(
            coefficients[:, 0], lambda rows: frames.rows[np.ix_(rows, sample.entries)]
        )
        is_usable = (gains[indices] > MIN_GAIN) & (initial.gains > MIN_GAIN)
        is_matching = initial.visibility.is_matching & is_usable[:, None]
        image = compute_matching_median(
            frames, indices, is_matching, initial.image, np.maximum(gains, MIN_GAIN)
        )
        return Background(gains[:, None], image[None]), noise_factors
    score_deviations = np.sqrt(np.mean(loadings**2, axis=1, keepdims=True))
    deviations = np.median(initial.noise) * np.maximum(noise_factors[indices], 1)
    temporal_basis = score_deviations * coefficients[indices].T
    basis_images = _fit_pixels(frames, indices, initial, temporal_basis, deviations)
    basis_images *= score_deviations.astype(np.float32)
    return Background(coefficients, basis_images), noise_factors


def _sample_entries(frames: FrameMatrix, initial: InitialBackground) -> EntrySample:
    """Sample the cells that are visible most often and are not black."""
    entries = sample_stratified(frames.rows.shape[1], 4 * SAMPLED_ENTRIES)
    cells = find_cells(frames, entries)
    counts = initial.visibility.is_unoccluded.sum(axis=0)[cells]
    counts[initial.image[entries] == 0] = 0
    # A cell with a wrong image has a large noise and always matches, so it must not set the count.
    has_low_noise = initial.noise[cells] <= INLIER_RATIO * np.median(initial.noise[cells])
    entries = entries[2 * counts >= compute_quantiles(counts, has_low_noise, 0.9)]
    entries = entries[sample_stratified(len(entries), SAMPLED_ENTRIES)]
    cells = find_cells(frames, entries)
    return EntrySample(entries, cells, initial.noise[cells])


def _fit_loadings(
    frames: FrameMatrix, indices: Array, initial: InitialBackground, sample: EntrySample
) -> Array:
    """Return the loadings of the sampled entries, for frame scores of unit mean square."""
    image = initial.image[None, sample.entries].astype(np.float64)
    _, is_visible, is_relit = initial.visibility
    if np.count_nonzero(is_relit & is_visible) <= MIN_RELIT_FRACTION * np.count_nonzero(is_visible):
        return image
    observed = initial.visibility.is_unoccluded[:, sample.cells]
    slots = np.flatnonzero(observed.mean(axis=1) >= MIN_VISIBLE_FRACTION_TO_FIT)
    slots = slots[sample_stratified(len(slots), MAX_SOLVED_FRAMES)]
    values, observed = frames.rows[np.ix_(indices[slots], sample.entries)], observed[slots]
    gain_fit = initial.gains[slots, None] * image
    unexplained_count = np.count_nonzero(sample.find_unexplained(values, gain_fit) & observed)
    if unexplained_count == 0 or len(slots) < 2:
        return image
    source = InputMatrix(values.T.astype(np.float64), observed.T, None)
    options = build_solver_options(threads=frames.threads)
    solution = solve_in_memory(source, options, None, keeps_orientation=True)
    if len(solution.right) < 2:
        return image
    left, singular_values, right = compute_factor_svd(solution.factors)
    loadings = (left * singular_values)[:, :MAX_RANK].T
    # The shortest fit that explains the sample. Weaker components are correlated noise.
    for rank in range(2, len(loadings) + 1):
        is_unexplained = sample.find_unexplained(values, right[:rank].T @ loadings[:rank])
        if np.count_nonzero(is_unexplained & observed) <= MAX_UNEXPLAINED_RATIO * unexplained_count:
            return np.asarray(loadings[:rank] / np.sqrt(len(values)))
    return image


def _fit_frames(
    frames: FrameMatrix,
    initial: InitialBackground,
    is_valid: Mask,
    sample: EntrySample,
    loadings: Array,
) -> tuple[Array, Array]:
    """Return each frame's coefficients and noise factor."""
    frame_count = len(frames.rows)
    results, is_fitted = np.ones((frame_count, len(loadings) + 1)), np.zeros(frame_count, bool)
    for start in range(0, frame_count, FRAMES_PER_BLOCK):
        block = slice(start, start + FRAMES_PER_BLOCK)
        values, observed = frames.rows[block, sample.entries], is_valid[block, sample.cells]
        fit = fit_rows(values, observed, loadings, sample.deviations, frames.threads)
        results[block] = np.column_stack(fit)
        is_unexplained = sample.find_unexplained(values, fit.scores @ loadings) & observed
        is_occluded = is_unexplained.sum(axis=1) > MAX_OCCLUDED_FRACTION * observed.sum(axis=1)
        if len(occluded := start + np.flatnonzero(is_occluded)):
            match = match_frames(frames, occluded, initial.image, is_valid[occluded])
            is_visible = match.classify_cells(initial.noise).is_visible
            observed[is_occluded] = is_visible[:, sample.cells]
            values, visible = values[is_occluded], observed[is_occluded]
            fit = fit_rows(values, visible, loadings, sample.deviations, frames.threads)
            results[occluded] = np.column_stack(fit)
        is_fitted[block] = observed.mean(axis=1) >= MIN_VISIBLE_FRACTION_TO_FIT
    if not (is_fitted.any() and loadings.any()):
        results[:] = 1
    elif not is_fitted.all():
        for column in results.T:
            column[:] = np.interp(range(frame_count), np.flatnonzero(is_fitted), column[is_fitted])
    return results[:, :-1].astype(np.float32), results[:, -1].astype(np.float32)


def _fit_pixels(
    frames: FrameMatrix,
    indices: Array,
    initial: InitialBackground,
    temporal_basis: Array,
    deviations: Array,
) -> Array:
    """Return each entry's scores, from the frames in ``indices`` in which its cell is visible."""
    row_len = frames.width * frames.channels
    scores = np.empty((len(temporal_basis), frames.rows.shape[1]), np.float32)
    is_visible = initial.visibility.is_unoccluded
    is_visible |= ~is_visible.any(axis=0)
    is_visible = is_visible.reshape(-1, *frames.grid_shape)
    is_visible = is_visible.repeat(frames.cell * frames.channels, axis=2)[..., :row_len]
    step = max(1, ENTRIES_PER_BLOCK // (len(indices) * row_len))
    for start in range(0, frames.height, step):
        rows = np.arange(start, min(start + step, frames.height))
        entries = slice(start * row_len, (rows[-1] + 1) * row_len)
        observed = is_visible.take(rows // frames.cell, axis=1).reshape(len(indices), -1)
        values = frames.rows[indices, entries]
        fit = fit_rows(values.T, observed.T, temporal_basis, deviations, frames.threads)
        scores[:, entries] = fit.scores.T
    return scores
