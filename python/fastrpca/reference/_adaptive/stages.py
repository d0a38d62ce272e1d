"""The solve of M: fit the model, give suspect columns and rows a second start, and factor L."""

import numpy as np

from ..._core import model as core
from ..._core.solution import Solution
from ..._utils.progress import IterationHook
from ..._utils.types import Array
from .._iterate import Params
from .extension import refit_columns
from .model import create_model
from .noise import finalize_noise, find_suspect_columns
from .numerics import invert_nonzero
from .offsets import ScoreMoments
from .row_solver import RowResults, find_unfitted_rows, solve_rows
from .sample_fit import SampleFit
from .schedule import History, run_to_convergence
from .standardization import ZERO_TOLERANCE_DEVIATIONS, compute_min_variances, find_fill_rows

ORIENTATION_CORNER_LEN = 200
MAX_RELATIVE_ZERO_TOLERANCE = 1e-4


def prefers_transpose(M: Array) -> bool:
    """Return whether the rows of a square M differ more in magnitude, and so are the features."""
    corner = np.abs(M[:ORIENTATION_CORNER_LEN, :ORIENTATION_CORNER_LEN])
    # The bits of a float are a piecewise linear logarithm, and their sum is exact.
    logs = np.ma.array(corner.view(np.uint64) >> 32, mask=~(corner > 0))
    row_spread, column_spread = (np.ma.filled(logs.mean(axis).var(), 0) for axis in (1, 0))
    return bool(row_spread > column_spread)


def fit_saturated(
    M: Array, params: Params, history: History
) -> tuple[ScoreMoments, RowResults, int]:
    """One column, or up to two rows: no entry can be checked against the others, so L is M."""
    scales = np.nan_to_num(np.abs(M)).max(0)
    min_variances = compute_min_variances(0 * scales, params.tol, params.epsilon)
    model = create_model(np.where(scales > 0, scales, 1), min_variances)
    model.variances, model.score_variances, model.loading_variances = (
        min_variances,
        *np.ones((2, 1)),
    )
    values, ones = M / model.scales, np.ones(len(M))
    if M.shape[1] == 1:
        model.loadings, scores = np.ones((1, 1)), np.nan_to_num(values)
    else:
        first, last = np.nan_to_num(np.where(np.isnan(values), values[::-1], values))[[0, -1]]
        model.offsets, model.loadings = (first + last) / 2, (first - last)[None] / 2
        scores = np.array([1.0, -1.0])[: len(M)]
    results = RowResults(np.column_stack([scores, ones]), ones, ones * ~np.isnan(M).all(1))
    moments = ScoreMoments(model, results.scores, ones[:, None])
    rank = min(int((moments.values > ZERO_TOLERANCE_DEVIATIONS).sum()), params.rank or 2)
    history.record_stats(0.0, 0.0, 0.0, rank)
    history.is_converged = True
    return moments, results, rank


def fit_matrix(M: Array, params: Params, history: History) -> tuple[ScoreMoments, RowResults, int]:
    """Return the model's moments, the results of the rows, and the rank of L."""
    is_fill_row = find_fill_rows(M)
    fit = SampleFit(np.where(is_fill_row[:, None], np.nan, M), params.tol, params.epsilon)
    minor_ratio = run_to_convergence(fit, params.rank, history)
    model, rows = fit.model, fit.rows
    finalize_noise(model, rows, fit.stats)
    # A row that is left with no redundant entry is exact whatever it has rejected.
    is_unchecked = model.is_exact() & (rows.scale_sums.total.ravel() < 0.5)
    indices = np.union1d(
        find_unfitted_rows(rows, model), np.flatnonzero(is_fill_row | is_unchecked)
    )
    if len(columns := find_suspect_columns(model, fit.stats)):
        refit_columns(fit, columns)
    results = RowResults.from_rows(rows, model)
    if len(indices):
        results.replace_rows(indices, solve_rows(M[indices], model))
    moments = ScoreMoments(model, rows.stack_scores(), rows.variances)
    rank = moments.select_rank(minor_ratio)
    if params.rank is not None:
        rank = min(rank, params.rank) if model.is_exact() else params.rank
    return moments, results, rank


def solve_adaptive(M: Array, params: Params, hook: IterationHook) -> Solution:
    """Solve a matrix whose columns are the features, and whose missing entries are NaN."""
    history, is_saturated = History(params.max_iter, hook), len(M) <= 2 or M.shape[1] == 1
    moments, results, rank = (fit_saturated if is_saturated else fit_matrix)(M, params, history)
    model, (left, right) = moments.model, moments.project_to_rank(results.scores, rank)
    history.records[-1] = (*history.records[-1][:3], len(right))
    tolerances = ZERO_TOLERANCE_DEVIATIONS * np.sqrt(model.min_variances) * model.scales
    # Row and column scales are estimates, whose product can far exceed the entries of L.
    max_entry = (np.abs(left).max(0) * np.abs(right).max(1)).max(initial=0)
    max_tolerance = np.asarray(results.magnitudes.max() * tolerances.max())
    tolerances *= min(MAX_RELATIVE_ZERO_TOLERANCE * max_entry * invert_nonzero(max_tolerance), 1)
    return Solution(
        left,
        right,
        noise=(
            np.where(results.magnitudes > 0, results.noise_factors, 1),
            model.deviations * model.scales,
        ),
        zero_tolerance=(results.magnitudes, tolerances),
        empty_rows=[],
        empty_columns=[],
        history=history.records,
        converged=history.is_converged and not history.is_stopped,
        gap=None,
        model=core.Model(**vars(model)),
    )
