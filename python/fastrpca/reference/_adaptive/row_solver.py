"""The row kernel: given the model, it iterates each row to convergence."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from ..._utils.types import Array
from .likelihood import CORE_WIDTH
from .model import Model
from .numerics import Values, select_median
from .params import PARAMS
from .regression import HessianLayout, needs_full_hessians
from .rows import Rows
from .standardization import standardize_values

MAX_ROW_ITERATIONS = 30
DAMPED_ITERATION = 6
SHORT_ROW_REDUNDANCY = 4.0
MIN_SHORT_ROW_ITERATIONS = 5
MAX_RESTART_RANK = 8
MAX_TRIAL_DOUBLINGS = 4
REFINEMENT_ITERATIONS = 3


class RowResults(NamedTuple):
    # The last column is ones.
    scores: Array
    # The factor on the columns' deviations. That of an anomalous row is limited.
    noise_factors: Array
    # The magnitude over that of a typical row. Zero for a row without an observed entry.
    magnitudes: Array

    @classmethod
    def from_rows(cls, rows: Rows, model: Model) -> Self:
        variances = np.minimum(rows.variances, model.max_row_ratio * rows.variance_centers)
        magnitudes = np.sqrt(rows.prior_scale_centers).ravel() * rows.is_observed.any(1)
        return cls(rows.stack_scores(), np.sqrt(variances).ravel(), magnitudes)

    def replace_rows(self, indices: Array, other: Self, selection: Values = ...) -> None:
        for values, new_values in zip(self, other, strict=True):
            values[indices[selection]] = new_values[selection]


def find_unfitted_rows(rows: Rows, model: Model) -> Array:
    return np.flatnonzero(rows.variances / rows.variance_centers > model.get_restart_ratio())


def solve_rows(M: Array, model: Model) -> RowResults:
    """Fit each row of M, ignoring its outliers and its missing entries."""
    rank, column_count = model.loadings.shape
    layout = HessianLayout(rank, needs_full_hessians(rank, column_count, model.missing_fraction))
    rows = iterate_rows(standardize_values(M, model), model, layout)
    results, suspects = RowResults.from_rows(rows, model), find_unfitted_rows(rows, model)
    if len(suspects) and 0 < rank <= min(MAX_RESTART_RANK, column_count - 1):
        restarted = restart_rows(rows.values[suspects], model, layout)
        sums = restarted.sum_statistics(model, model.inverse_dof)
        # A row that is only noisy has about this core statistic at any fit.
        ratios = (rows.variances / rows.variance_centers)[suspects]
        chance_cores = sums.total / (1 + np.sqrt(ratios / (CORE_WIDTH * np.pi / 2)))
        has_inliers = sums.inliers > np.maximum(PARAMS.min_inlier_fraction * sums.total, 0.75)
        min_cores = np.minimum(2 * chance_cores, 1.1 * chance_cores + 1.5 * np.sqrt(chance_cores))
        is_better = (has_inliers & (sums.core > min_cores)) | (column_count == rank + 1)
        results.replace_rows(suspects, RowResults.from_rows(restarted, model), is_better.ravel())
    return results


def initialize_rows(values: Array, model: Model, column_variance: float = 1) -> Rows:
    rows = Rows(values, model, column_variance)
    if model.is_exact():
        # The errors of the loadings grow with the scores.
        rows.variance_centers = rows.prior_scale_centers
    return rows


def iterate_rows(values: Array, model: Model, layout: HessianLayout) -> Rows:
    """Anneal each row while its variance falls fast, and stop those that have converged."""
    typical_variance = min(select_median(model.variances[model.is_varying], 1), 1)
    rows, is_exact = initialize_rows(values, model, typical_variance), model.is_exact()
    initial_variances = np.full_like(model.variances, typical_variance)
    rows.update_weights(replace(model, variances=initial_variances), 1 / PARAMS.min_dof)
    leverages, decrements = rows.update_scores(model, layout)
    is_active, is_annealing = np.ones((2, len(values), 1), bool)
    inverse_dofs = (
        1 / PARAMS.min_annealing_dof,
        1 / PARAMS.min_dof if is_exact else model.inverse_dof,
    )
    # Reweighting converges linearly, and faster for lighter tails.
    rate = 0.3 if is_exact else 0.1 + 0.8 * model.inverse_dof
    tolerance = PARAMS.step_tolerance * model.rank / rate**2
    for iteration in range(MAX_ROW_ITERATIONS):
        rows.update_residuals(model, leverages)
        previous = rows.variances
        rows.update_variances(model, np.where(is_annealing, *inverse_dofs), is_exact, is_active)
        is_nominal = rows.variances < 4 * rows.variance_centers
        is_falling, is_rising = rows.variances < previous / 2, rows.variances >= 2 * previous
        is_moving = is_falling | is_rising | (decrements > tolerance)
        if iteration < MIN_SHORT_ROW_ITERATIONS and not is_exact:
            # Such a row's leverages lag its variance, so it may be rejecting a good entry.
            complete_redundancy = values.shape[1] - model.rank
            is_moving |= rows.scale_sums.total < min(
                SHORT_ROW_REDUNDANCY, complete_redundancy - 0.5
            )
        # An exact model anneals a row until it is steady, and then treats it as noisy.
        is_active &= is_moving | (is_exact & is_annealing)
        is_annealing = (is_exact & is_annealing & is_moving) | (
            is_falling & (is_exact | ~is_nominal)
        )
        if is_exact:
            # The part of the scores' prior variance that the observed entries have left.
            unresolved = rows.covariances[:, layout.is_diagonal] @ (
                1 / model.score_variances[:, None]
            )
            is_active &= ~is_nominal | (unresolved * rows.variances >= 1e-6 * rows.prior_scales)
        if not is_active.any() or iteration + 1 == MAX_ROW_ITERATIONS:
            break
        damping = 0 if iteration < DAMPED_ITERATION else PARAMS.weight_damping
        rows.update_weights(model, np.where(is_annealing, *inverse_dofs), damping)
        leverages, decrements = rows.update_scores(model, layout, is_active)
    return rows


def restart_rows(values: Array, model: Model, layout: HessianLayout) -> Rows:
    """Refine the best fit to a random minimal subset of the entries, as RANSAC does."""
    (rank, column_count), random = model.loadings.shape, np.random.default_rng(0)
    rows = initialize_rows(values, model)
    rows.variances = rows.variance_centers
    best_scores, best_merits = rows.scores, np.zeros((len(values), 1))
    # With one entry to spare, every trial rejects that entry, and only the prior tells them apart.
    is_minimal = column_count == rank + 1
    for _ in range(PARAMS.restart_count << min(rank, MAX_TRIAL_DOUBLINGS)):
        # No other solution can agree with a majority of the entries.
        if not (is_searching := is_minimal | (best_merits < (column_count - rank) / 2)).any():
            break
        rows.scores, rows.prior_scales = np.zeros_like(rows.scores), rows.prior_scale_centers
        rows.reset_residuals(model)
        rows.weights = rows.information * (random.permutation(column_count) < rank)
        rows.update_residuals(model, rows.update_scores(model, layout)[0])
        cores = rows.sum_statistics(model, model.inverse_dof).core
        merits = 1 / rows.prior_scales if is_minimal else cores
        is_best = is_searching & (merits > best_merits)
        best_scores = np.where(is_best, rows.scores, best_scores)
        best_merits = np.where(is_best, merits, best_merits)
    rows.scores = best_scores
    rows.reset_residuals(model)
    for _ in range(REFINEMENT_ITERATIONS):
        rows.update_weights(model, model.inverse_dof)
        rows.update_residuals(model, rows.update_scores(model, layout)[0])
    return rows
