"""A second start for suspect columns. That is the row kernel on the transposed problem."""

from dataclasses import replace

import numpy as np

from ..._utils.types import Array
from .likelihood import get_variance_gate
from .model import create_model
from .numerics import select_median
from .params import PARAMS
from .row_solver import RowResults, solve_rows
from .sample_fit import GAUSSIAN_MEDIAN_SQUARE, OFFSET_VARIANCE, SampleFit


def refit_columns(fit: SampleFit, columns: Array) -> None:
    """Fit ``columns`` to the scores anew, and keep each fit that has more inliers."""
    model, rows, values = fit.model, fit.rows, fit.rows.values[:, columns]
    scores, _, magnitudes = RowResults.from_rows(rows, model)
    magnitudes = np.where(magnitudes > 0, magnitudes, 1)
    variance, untied_fraction, deviation = (
        select_median(field[model.is_varying], 1)
        for field in (model.variances, model.untied_fractions, model.deviations)
    )
    row_variances = rows.variances.ravel() * variance / magnitudes**2
    transposed = replace(
        create_model(magnitudes, row_variances),
        loadings=scores.T / magnitudes,
        variances=row_variances,
        score_variances=np.append(model.loading_variances, OFFSET_VARIANCE),
        untied_fractions=np.full(len(scores), untied_fraction),
        deviations=np.full(len(scores), deviation),
        missing_fraction=model.missing_fraction,
        inverse_dof=model.inverse_dof,
        typical_row_square=GAUSSIAN_MEDIAN_SQUARE,
        max_row_ratio=np.inf if deviation == 0 else float(np.finfo(float).max),
    )
    results = solve_rows(values.T, transposed)
    coefficients, variances = results.scores[:, :-1].T, results.noise_factors**2 * variance

    gates = get_variance_gate(model.inverse_dof) * np.minimum(variances, model.variances[columns])
    new_counts, old_counts = (
        ((values - scores @ candidates) ** 2 < gates * rows.variances).sum(0)
        for candidates in (coefficients, model.stack_coefficients()[:, columns])
    )
    is_better = new_counts > old_counts + len(coefficients)
    columns, variances = columns[is_better], variances[is_better]
    model.loadings[:, columns] = coefficients[:-1, is_better]
    model.offsets[columns] = coefficients[-1, is_better]
    min_variances = model.min_variances[columns]
    exact_variances = np.maximum(min_variances, select_median(model.min_variances))
    is_exact = variances < PARAMS.restart_variance_ratio * exact_variances
    model.variances[columns] = np.maximum(variances, min_variances)
    model.deviations[columns] = np.where(is_exact, 0, np.sqrt(variances))
