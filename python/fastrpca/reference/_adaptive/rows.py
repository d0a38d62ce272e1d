"""The state of the rows, and the steps that need only one row and the model."""

import numpy as np

from ..._utils.types import Array
from .likelihood import MAX_SQUARE, ScaleSums, compute_weights, get_tail_factor
from .model import Model
from .numerics import Values, divide_guarded
from .params import PARAMS
from .regression import HessianLayout

ROW_SCALE_ITERATIONS = 3
MIN_ROW_COMPLEMENT = 1e-4
MIN_COLUMN_COMPLEMENT = 0.1
MAX_ROW_VARIANCE = 1e200


def estimate_mean_squares(values: Array) -> Array:
    """Solve ``mean(x² / (x² + s)) = 1/2`` for s over each row's nonzero entries."""
    squares, estimates = np.nan_to_num(values) ** 2, np.ones((len(values), 1))
    for _ in range(ROW_SCALE_ITERATIONS):
        above = (squares / (squares + estimates)).sum(1, keepdims=True)
        below = ((squares > 0) * estimates / (squares + estimates)).sum(1, keepdims=True)
        estimates = estimates * (above + 1e-12) / (below + 1e-12)
    return estimates


class Rows:
    """The core's ``Tile``, for all rows. A value per row is a column vector."""

    # The standardised entries minus the fit, zero where missing.
    residuals: Array
    # The noise variance over the leave-one-out predictive variance, zero where missing.
    information: Array
    # The squared leave-one-out residuals times `information`: z² times the noise variance.
    squares: Array
    # The posterior covariances of the scores over `variances`, in the Hessians' layout.
    covariances: Array
    # The estimate of `variances` without the prior.
    variance_estimates: Array

    def __init__(self, values: Array, model: Model, column_variance: float = 1.0) -> None:
        """Start at scores of zero, with priors that are centred on each row's mean square."""
        ratios = estimate_mean_squares(values) / model.typical_row_square
        self.values, self.is_observed = values, ~np.isnan(values)
        self.scores = np.zeros((len(values), model.rank))
        self.weights = np.zeros(values.shape)
        self.row_weights = np.ones((len(values), 1))
        self.variance_centers = ratios**model.row_prior_exponent
        # A row far larger than the others may be in other units, so it may have large scores.
        self.prior_scales = self.prior_scale_centers = np.maximum(self.variance_centers, ratios / 4)
        self.variances = np.minimum(self.prior_scales / column_variance, MAX_ROW_VARIANCE)
        self.scale_sums = ScaleSums(*np.zeros((6, len(values), 1)))
        self.reset_residuals(model)

    def stack_scores(self) -> Array:
        """Return the scores, and a column of ones for the offsets."""
        return np.column_stack([self.scores, np.ones(len(self.scores))])

    def refresh_residuals(self, model: Model) -> None:
        fit = model.offsets + self.scores @ model.loadings
        self.residuals = np.where(self.is_observed, self.values - fit, 0)

    def reset_residuals(self, model: Model) -> None:
        """Set the residuals and their variances for a fit that has not seen the entries."""
        self.refresh_residuals(model)
        self.information, self.squares = self.is_observed * 1.0, self.residuals**2

    def update_residuals(
        self, model: Model, row_leverages: Array, column_leverages: Values = 0.0
    ) -> None:
        """Set the leave-one-out residuals. The leverages are per unit weight."""
        self.refresh_residuals(model)
        row_complements = np.maximum(1 - self.weights * row_leverages, MIN_ROW_COMPLEMENT)
        column_complements = np.maximum(1 - self.weights * column_leverages, MIN_COLUMN_COMPLEMENT)
        variances = 1 + row_leverages / row_complements + column_leverages / column_complements
        self.information = self.is_observed / variances
        self.squares = (self.residuals / row_complements / column_complements) ** 2 / variances

    @np.errstate(over="ignore")
    def standardize_squares(self, column_variances: Values) -> Values:
        """Return z²."""
        return np.minimum(self.squares / self.variances / column_variances, MAX_SQUARE)

    def sum_statistics(self, model: Model, inverse_dof: Values) -> ScaleSums:
        squares = self.standardize_squares(model.variances)
        information = self.information * model.find_relevant_columns()
        return ScaleSums.sum_entries(squares, model.untied_fractions, information, inverse_dof, 1)

    def update_variances(
        self, model: Model, inverse_dof: Values, min_ratio: float, is_active: Values = True
    ) -> None:
        """Set each variance to its posterior estimate, and at least ``min_ratio`` of its prior."""
        sums = self.scale_sums = self.sum_statistics(model, inverse_dof)
        untied_fraction = model.compute_mean_untied_fraction()
        ratios = sums.estimate_variance_ratio(get_tail_factor(inverse_dof) * untied_fraction)
        self.variance_estimates = self.variances * ratios
        fractions = divide_guarded(sums.inliers, model.row_prior_count + sums.inliers)
        posterior = (1 - fractions) * self.variance_centers + fractions * self.variance_estimates
        floor = self.variances * sums.estimate_min_variance_ratio()
        floor = np.maximum(floor, min_ratio * self.variance_centers)
        self.variances = np.where(
            is_active, posterior.clip(floor, MAX_ROW_VARIANCE), self.variances
        )

    def update_weights(self, model: Model, inverse_dof: Values, damping: float = 0.0) -> None:
        squares = self.standardize_squares(model.variances) * model.untied_fractions
        weights = compute_weights(squares, self.information, inverse_dof)
        # A gross outlier must be rejected at once.
        self.weights = np.minimum(weights + damping * (self.weights - weights), 30 * weights)

    def update_scores(
        self, model: Model, layout: HessianLayout, is_active: Values = True
    ) -> tuple[Array, Array]:
        """Take a Newton step of each row's weighted ridge regression on the loadings.

        Return the leverages per unit weight, and the squared step in noise variances.
        """
        loadings, precisions = model.loadings, self.weights / model.variances
        priors = self.variances / self.prior_scales / model.score_variances
        products = layout.compute_outer_products(loadings.T)
        hessians = precisions @ products
        hessians[:, layout.is_diagonal] += priors
        self.covariances = layout.invert_hessians(hessians)
        gradients = (precisions * self.residuals) @ loadings.T - priors * self.scores
        steps = layout.solve_systems(
            self.covariances,
            gradients,
            lambda vectors: (precisions * (vectors @ loadings)) @ loadings.T + priors * vectors,
        )
        self.scores = self.scores + is_active * steps

        # Estimating each row's prior scale gives the scores Student's tails.
        moments = self.scores**2 + self.variances * self.covariances[:, layout.is_diagonal]
        count, total = PARAMS.min_prior_count, moments @ (1 / model.score_variances[:, None])
        self.prior_scales = (count * self.prior_scale_centers + total) / (count + model.rank)
        leverages = np.maximum(self.covariances @ products.T / model.variances, 0)
        return leverages, (steps * gradients).sum(1, keepdims=True) / self.variances
