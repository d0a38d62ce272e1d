"""A second start for columns whose variance has absorbed a group of outliers."""

import numpy as np

from ..._utils.types import Array
from .noise import ColumnStats
from .numerics import select_median
from .params import PARAMS
from .rows import MIN_ROW_COMPLEMENT
from .sample_fit import SampleFit
from .standardization import MAD_TO_DEVIATION

MIN_VARIANCE_EXCESS = 4.0
MIN_CORE_FRACTION = 0.7
MIN_ENTRIES_PER_COEFFICIENT = 8


def restart_shifted_columns(fit: SampleFit) -> bool:
    """Move each to the median and the MAD of its residuals. Return whether there was any."""
    model, rows, has_restarted = fit.model, fit.rows, False
    min_variance = MIN_VARIANCE_EXCESS * select_median(model.variances[model.is_varying], np.inf)
    is_untied = model.is_varying & (model.sample_untied_fractions > MIN_CORE_FRACTION)
    for column in np.flatnonzero(is_untied & (model.variances > min_variance)):
        # Copies of a row have equal residuals, and would pass for the majority.
        is_observed = rows.is_observed[:, column] & (rows.row_weights[:, 0] == 1)
        if is_observed.sum() < MIN_ENTRIES_PER_COEFFICIENT * (model.rank + 1):
            continue
        core = find_core(rows.residuals[is_observed, column], rows.variances[is_observed, 0])
        if core is not None and MIN_VARIANCE_EXCESS * core[1] < model.variances[column]:
            model.offsets[column] += core[0]
            model.variances[column] = max(core[1], model.min_variances[column])
            has_restarted = True
    if has_restarted:
        rows.refresh_residuals(model)
        rows.squares = rows.residuals**2 / rows.information.clip(MIN_ROW_COMPLEMENT)
        fit.stats = ColumnStats(model, rows)
    return has_restarted


def find_core(residuals: Array, row_variances: Array) -> tuple[float, float] | None:
    """Return the centre and the variance of the residuals' majority, if it is large enough."""
    center = select_median(residuals)
    squares = (residuals - center) ** 2 / row_variances
    variance = MAD_TO_DEVIATION**2 * select_median(squares)
    fraction = np.mean(squares <= PARAMS.outlier_threshold**2 * variance)
    return (center, variance) if fraction >= MIN_CORE_FRACTION else None
