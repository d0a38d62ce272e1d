"""The column variances, the shape of the noise, and the prior of the row variances."""

import numpy as np

from ..._utils.types import Array
from .likelihood import MAX_SQUARE, ScaleSums, get_tail_factor
from .model import NEGLIGIBLE_VARIANCE, Model
from .numerics import Values, divide_guarded, invert_nonzero, select_median, select_quantile
from .params import PARAMS
from .rows import Rows, estimate_mean_squares
from .standardization import MAD_TO_DEVIATION

TAIL_ITERATIONS = 4
TAIL_GATE_EXPONENT = 8.0


class ColumnStats:
    """The sums of each column's current residuals."""

    def __init__(self, model: Model, rows: Rows) -> None:
        squares, untied = rows.standardize_squares(model.variances), model.untied_fractions
        information = rows.information * rows.row_weights
        self.sums = ScaleSums.sum_entries(squares, untied, information, model.inverse_dof, 0)
        self.observed = (rows.row_weights * (rows.information > 0)).sum(0)

    def get_information(self) -> Values:
        """Return the mean of the noise variance over the predictive variance."""
        means = np.maximum(self.sums.total * invert_nonzero(self.observed), 1e-12)
        return np.where(self.observed > 0, means, 1)

    def estimate_variance_ratios(self, model: Model) -> Values:
        tail_factors = get_tail_factor(model.inverse_dof) * model.untied_fractions
        ratios = self.sums.estimate_variance_ratio(tail_factors)
        return np.maximum(ratios, self.sums.estimate_min_variance_ratio())


def find_exact_columns(model: Model, stats: ColumnStats) -> Values:
    # The lower bound of the ratio does not apply if the entries near zero are a clear majority.
    tail_factors = get_tail_factor(model.inverse_dof) * model.untied_fractions
    ratios = np.where(
        stats.sums.core > 0.7 * stats.sums.total,
        stats.sums.estimate_variance_ratio(tail_factors),
        stats.estimate_variance_ratios(model),
    )
    with np.errstate(over="ignore"):
        variances = model.variances * ratios
    return ~model.is_varying | (variances <= model.min_variances)


def estimate_inverse_dof(model: Model, stats: ColumnStats) -> float:
    """Ties form a peak whatever the tails are, so columns without them count most."""
    sums = stats.sums._replace(inlier_squares=stats.sums.inlier_squares * model.untied_fractions)
    return sums.pool_columns(
        model.is_varying * model.sample_untied_fractions**4
    ).estimate_inverse_dof()


def compute_noise_level(model: Model, stats: ColumnStats) -> float:
    """Return the geometric mean of the columns' predictive deviations."""
    logs = np.log(model.variances / stats.get_information())[model.is_varying]
    return float(np.exp(logs.sum() / (2 * max(len(logs), 1))))


def update_column_variances(
    model: Model, stats: ColumnStats, min_ratio: float, is_annealing: bool
) -> bool:
    """Give the leave-one-out residuals unit size. Return whether ``min_ratio`` mostly applied."""
    previous, is_varying = model.variances, model.is_varying
    ratios = np.clip(stats.estimate_variance_ratios(model), min_ratio, MAX_SQUARE)
    is_checked = is_varying & (stats.get_information() > PARAMS.min_information)
    median_ratio = select_median(ratios[is_checked], min_ratio)
    # If the fit passes through a column, its variance would fall without bound.
    heywood_bounds = min(median_ratio, 1) * PARAMS.min_information / stats.get_information()
    variances = previous * np.maximum(ratios, heywood_bounds)
    floor = max(
        select_median(variances[is_varying]) if is_annealing else 0,
        select_quantile(variances[is_varying], 0.85) / PARAMS.max_variance_range,
    )
    # It takes two precise columns per component to tell which of them has an outlier.
    support_quantile = min(2 * model.rank / max(int(is_varying.sum()), 1), 0.85)
    support = select_quantile(variances[is_varying], support_quantile)
    signals = np.minimum(model.score_variances @ model.loadings**2, 1)
    floors = np.maximum(floor, signals * support / PARAMS.max_support_variance_range)
    model.variances = np.maximum(variances, np.maximum(floors, model.min_variances))
    change = select_median((model.variances / previous)[is_varying], np.inf)
    return bool(median_ratio <= min_ratio and change < min_ratio**0.5)


def update_untied_fractions(model: Model, stats: ColumnStats) -> None:
    """Count untied entries as outliers if the rate in precisely fitted columns explains them."""
    is_precise = (model.variances < NEGLIGIBLE_VARIANCE) & model.find_relevant_columns()
    rate = stats.sums.pool_columns(is_precise).get_outlier_fraction()
    bounds = 1.5 * rate + 4 * np.sqrt(rate * invert_nonzero(stats.observed))
    model.untied_fractions = np.where(model.untied_fractions < bounds, 1, model.untied_fractions)


def estimate_location_and_spread(values: Array) -> tuple[float, float]:
    """Return the median of the logarithms, and their robust standard deviation."""
    median = select_median(np.log(values))
    return median, MAD_TO_DEVIATION * select_median(np.abs(np.log(values) - median))


def estimate_row_prior_exponent(model: Model, values: Array) -> None:
    """Tie the priors to each row's magnitude, to the extent that rows are in different units."""
    median, spread = estimate_location_and_spread(estimate_mean_squares(values))
    model.typical_row_square = float(np.exp(median))
    model.row_prior_exponent = 1 - (1 / max(spread / (2 * PARAMS.max_row_spread), 1)) ** 2


def estimate_row_prior_count(model: Model, rows: Rows, untied_fraction: float) -> None:
    """Set the prior's weight from how much more the rows' estimates differ than by chance."""
    counts, ratios = rows.scale_sums.inliers, rows.variance_estimates / rows.variance_centers
    is_usable = (counts > 2) & (ratios > 0)
    # Only untied entries measure a variance.
    count = select_median(counts[is_usable] * untied_fraction, 1)
    sampling_variance = 2 * (1 + 3 * model.inverse_dof) / count
    excess = estimate_location_and_spread(ratios[is_usable])[1] ** 2 - sampling_variance
    model.row_prior_count = max(2 / max(excess, 0.01), PARAMS.min_prior_count)


def estimate_deviations(model: Model, rows: Rows, stats: ColumnStats) -> Values:
    """Return the deviation of each column's inliers about their predictions."""
    factors = np.sqrt(np.maximum(stats.sums.estimate_trimmed_variance(), 1))
    widths = model.untied_fractions**-0.5
    if (excess := estimate_inverse_dof(model, stats) - 1 / PARAMS.min_dof) > 0:
        # Such tails have no variance to speak of, so the mean magnitude gives the deviation.
        gates = PARAMS.outlier_threshold * np.exp(TAIL_GATE_EXPONENT * min(excess, 1)) * widths
        magnitudes = np.sqrt(rows.standardize_squares(model.variances))
        for _ in range(TAIL_ITERATIONS):
            is_inlier = rows.is_observed & (magnitudes < gates * factors)
            means = divide_guarded((magnitudes * is_inlier).sum(0), is_inlier.sum(0))
            factors = np.maximum(factors, means * np.sqrt(np.pi / 2))
    deviations = factors * np.sqrt(model.variances / stats.get_information())
    # Untied entries are no outliers while they are within the column's scale.
    return np.maximum(deviations, np.minimum(deviations * widths, 1))


def finalize_noise(model: Model, rows: Rows, stats: ColumnStats) -> None:
    """Set the parts of the model that only describe the final residuals."""
    model.outlier_fraction = select_median(stats.sums.get_outlier_fraction())
    median, spread = estimate_location_and_spread(rows.variances / rows.variance_centers)
    model.max_row_ratio = float(np.exp(max(median, 0) + 2.5 * spread + 1))
    if (is_exact := find_exact_columns(model, stats)).all():
        model.variances, model.inverse_dof = model.min_variances.copy(), 0.0
    else:
        model.deviations = np.where(is_exact, 0, estimate_deviations(model, rows, stats))


def has_excess_outliers(stats: ColumnStats, typical_fraction: float) -> Values:
    standard_errors = np.sqrt(typical_fraction / np.maximum(stats.sums.total, 1))
    bounds = typical_fraction + 3 * standard_errors + PARAMS.min_support_fraction
    return stats.sums.get_outlier_fraction() > bounds


def find_suspect_columns(model: Model, stats: ColumnStats) -> Array:
    """Return those with excess outliers, and those that an otherwise exact model does not fit."""
    is_inexact = (model.deviations > 0) & (select_median(model.deviations) == 0)
    return np.flatnonzero(has_excess_outliers(stats, model.outlier_fraction) | is_inexact)
