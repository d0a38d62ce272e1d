"""The model of the training rows with their scores, whether it comes from a solve or a stream."""

from typing import NamedTuple

import numpy as np

from .._core.model import Model, build_model, sum_residuals
from .._core.options import SolverOptions
from .._core.solution import Solution
from .._utils.inputs import InputMatrix
from .._utils.types import Array
from .distances import complete_sums
from .moments import Moments, estimate_moments
from .samples import Samples
from .subspace import Noise

# `zero_tolerance` is this multiple of the deviation at which a column counts as exact.
ZERO_TOLERANCE_DEVIATIONS = 30.0
# The sample in which outlying rows are sought has about this many entries, within these rows.
SAMPLE_ENTRIES, SAMPLE_ROW_RANGE = 1 << 17, (256, 2048)
SAMPLE_ROWS_PER_COMPONENT = 16
# The moments of the scores come from at most about this many of their entries.
MAX_SCORE_ENTRIES = 1 << 18


class FactorFit(NamedTuple):
    """A row of L is ``offsets + scores @ loadings``, in the units of X."""

    model: Model
    noise: Noise
    # Without centring, L is ``(scores - origin) @ loadings``.
    origin: Array | None
    # Those of the rows that have an observed entry, or of a random part of them.
    scores: Array
    row_count: float

    @property
    def loadings(self) -> Array:
        loadings = self.model.loadings * self.model.scales
        return np.asarray(np.where(self.noise.observed_counts > 0, loadings, 0))

    @property
    def offsets(self) -> Array:
        offsets = self.model.compute_right_factor()[-1]
        return np.asarray(np.where(self.noise.observed_counts > 0, offsets, 0))


class RowSample(NamedTuple):
    """Some training rows, their indices in `FactorFit.scores`, and which are the most regular."""

    rows: InputMatrix
    indices: Array
    is_regular: Array


def solve_samples(samples: Samples, options: SolverOptions, center: bool) -> Solution:
    """Return at least one component, and no more than there are rows.

    With ``center``, ``options.rank`` is a lower bound: the axes of a model of too low a rank
    would not be the principal ones.
    """
    rank = options.rank and min(options.rank, samples.shape[0])
    options = options._replace(rank=None if center else rank, keeps_offsets=center)
    solution = samples.solve(options)
    if len(solution.right) - center < (rank or 1):
        return samples.solve(options._replace(rank=rank or 1))
    return solution


def build_factor_fit(solution: Solution, center: bool) -> tuple[FactorFit, Array]:
    """Also return the rows that ``scores`` belongs to."""
    noise, rows = Noise.from_solution(solution), np.arange(len(solution.left))
    if 0 < len(solution.empty_rows) < len(rows):
        rows = np.delete(rows, solution.empty_rows)
    row_count = len(rows)
    max_count = max(MAX_SCORE_ENTRIES // len(solution.right), 8 * SAMPLE_ROW_RANGE[1])
    rows = rows[select_stratified(row_count, max_count)]
    left, model = solution.left[rows], solution.model
    if not center:
        return fit_linear_factors(left, solution.right, noise, row_count, model), rows
    assert model is not None
    if len(model.loadings) == 0:
        offsets = model.compute_right_factor()[-1]
        model, left = model.replace_factors(offsets, 0 * offsets[None]), np.zeros((len(rows), 1))
    return FactorFit(model, noise, None, left[:, : len(model.loadings)], row_count), rows


def fit_linear_factors(
    left: Array, right: Array, noise: Noise, row_count: float, model: Model | None
) -> FactorFit:
    """Return the fit without centring. It takes the shape of its noise from ``model``, if any."""
    centers = np.median(left, 0)
    # The prior admits any multiple of a typical row.
    sizes = np.hypot(centers, np.quantile(np.abs(left - centers), 0.68, axis=0))
    sizes = np.where(sizes > 0, sizes, np.abs(left).max(0))
    sizes[sizes == 0] = 1
    offsets, loadings = centers @ right, sizes[:, None] * right
    if model is None:
        model = build_noise_model(offsets, loadings, noise)
    else:
        model = model.replace_factors(offsets, loadings)
    return FactorFit(model, noise, -centers / sizes, (left - centers) / sizes, row_count)


def build_noise_model(offsets: Array, loadings: Array, noise: Noise) -> Model:
    min_deviations = noise.zero_tolerance / ZERO_TOLERANCE_DEVIATIONS
    return build_model(offsets, loadings, noise.deviations, min_deviations)


def select_stratified(length: int, count: int) -> Array:
    """Return increasing indices, one at random from each of ``count`` equal ranges."""
    if count >= length:
        return np.arange(length)
    bounds = np.arange(count + 1) * length // count
    return np.asarray(np.random.default_rng(length).integers(bounds[:-1], bounds[1:]))


def find_regular_rows(
    fit: FactorFit, samples: Samples, score_rows: Array, kept_count: int | None, threads: int | None
) -> tuple[Moments, RowSample]:
    """``score_rows`` are the indices in ``samples`` of the rows of ``fit.scores``."""
    rank, noise = fit.scores.shape[1], fit.noise
    count = int(np.clip(SAMPLE_ENTRIES // samples.shape[1], *SAMPLE_ROW_RANGE))
    indices = select_stratified(len(score_rows), max(count, SAMPLE_ROWS_PER_COMPONENT * rank))
    rows, is_observed = samples.read_rows(score_rows[indices]), noise.observed_counts > 0
    scales, factors = (
        np.where(is_observed, noise.scales, np.inf),
        (fit.scores[indices], fit.loadings),
    )
    sums, counts = sum_residuals(rows.values, rows.observed, factors, fit.offsets, scales, threads)
    sums = complete_sums(sums, counts, int(is_observed.sum()), rank)
    moments, subset = estimate_moments(
        fit.scores, indices, sums, fit.model.compute_score_posterior(), kept_count
    )
    row_count = moments.row_count * fit.row_count / len(fit.scores)
    return moments._replace(row_count=row_count), RowSample(rows, indices, subset)
