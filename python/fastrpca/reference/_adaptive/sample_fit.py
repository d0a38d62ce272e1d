"""The fit of the whole model. One iteration is `SampleFit.iterate`."""

import numpy as np

from ..._utils.types import Array
from . import noise
from .model import Model
from .noise import ColumnStats
from .numerics import select_median, select_quantile
from .params import PARAMS
from .regression import HessianLayout, needs_full_hessians
from .rotation import Components
from .rows import MIN_ROW_COMPLEMENT, Rows
from .standardization import estimate_standardization, standardize_values, weigh_duplicate_rows

# The prior variance of a standardised offset, which is flat for any practical purpose.
OFFSET_VARIANCE = 1e12


def measure_mask_coupling(is_observed: Array) -> float:
    """Return the rate at which a correction crosses between blocks of observed entries."""
    if is_observed.all():
        return 0.0
    counts = np.outer(is_observed.sum(1).clip(1), is_observed.sum(0).clip(1))
    return min(float(np.linalg.svdvals(is_observed / np.sqrt(counts))[1]) ** 2, 0.9)


# Below this step size, the lower bound of a variance's factor falls with the step's square.
FAST_STEP = 0.3
# Above this one it rises, since a part of the fit is lagging.
SLOW_STEP = 0.5
MIN_ACTIVE_FRACTION, MIN_COLUMN_COUNT = 0.15, 3
GAUSSIAN_MEDIAN_SQUARE = 0.455


class SampleFit:
    def __init__(self, M: Array, tolerance: float, epsilon: float) -> None:
        row_weights = weigh_duplicate_rows(M)
        self.model: Model = estimate_standardization(M, row_weights, tolerance, epsilon)
        values = standardize_values(M, self.model)
        noise.estimate_row_prior_exponent(self.model, values)
        self.rows = Rows(values, self.model)
        self.rows.row_weights = row_weights[:, None]
        self.stats = ColumnStats(self.model, self.rows)
        self.widen_intermittent_columns()
        self.mask_coupling = measure_mask_coupling(self.rows.is_observed)
        self.is_rank_forced = False

    def widen_intermittent_columns(self) -> None:
        """Raise the variance of each column that is far from its median in many rows."""
        model, fractions = self.model, self.stats.sums.get_outlier_fraction()
        has_excess = noise.has_excess_outliers(self.stats, select_median(fractions))
        squares = self.rows.squares / self.rows.variances
        columns = np.flatnonzero(has_excess & model.is_varying & (fractions > MIN_ACTIVE_FRACTION))
        for column in columns if len(columns) >= MIN_COLUMN_COUNT else ():
            nonzero = squares[squares[:, column] > 0, column]
            square = select_quantile(nonzero, 1 - fractions[column] / 2, 1)
            model.variances[column] = max(fractions[column] * square, 1)
        self.stats = ColumnStats(model, self.rows)

    def iterate(
        self, is_annealing: bool, allows_pruning: bool, previous_step: float = np.inf
    ) -> tuple[float, bool]:
        """Run one iteration. Return its step size, and whether the noise was rate limited."""
        model, rows, rank = self.model, self.rows, self.model.rank
        old_fit = rows.stack_scores() @ model.stack_coefficients()
        is_full = needs_full_hessians(rank, min(rows.values.shape), model.missing_fraction)
        layout = HessianLayout(rank, is_full)

        is_rate_limited = self.update_noise(is_annealing, previous_step)
        untied_fraction = model.compute_mean_untied_fraction()
        rows.update_variances(model, model.inverse_dof, min_ratio=is_annealing or is_rate_limited)
        damping = 0 if is_annealing or rank == 0 else PARAMS.weight_damping
        rows.update_weights(model, model.inverse_dof, damping)
        row_leverages, _ = rows.update_scores(model, layout)
        rows.refresh_residuals(model)
        column_leverages, loading_covariance = self.update_loadings(is_full)
        rows.update_residuals(model, row_leverages, column_leverages)
        self.stats = ColumnStats(model, rows)
        noise.estimate_row_prior_count(model, rows, untied_fraction)

        change = rows.stack_scores() @ model.stack_coefficients() - old_fit
        squares = change**2 / rows.variances * (self.stats.get_information() / model.variances)
        if rank > 0:
            components = Components(model, rows, self.stats, layout, loading_covariance)
            components.rotate_to_principal_axes()
            if allows_pruning and not self.is_rank_forced:
                components.prune_unsupported()
            self.set_scores(components.store_in(model, self.is_rank_forced))
        return float(np.sqrt(squares.mean())), is_rate_limited

    def find_unfitted_rows(self) -> Array:
        """Return whether an exact fit leaves out each row."""
        ratios = self.rows.variances / self.rows.variance_centers
        return np.asarray(ratios > PARAMS.restart_variance_ratio)

    def reweight_unfitted_rows(self) -> None:
        """Give those rows the variance and the weights of their own residuals."""
        rows, is_unfitted = self.rows, self.find_unfitted_rows().ravel()
        squares = np.where(rows.is_observed, rows.residuals**2 / self.model.variances, np.nan)
        for row in np.flatnonzero(is_unfitted):
            median = select_median(squares[row, rows.is_observed[row]])
            variance = max(median / GAUSSIAN_MEDIAN_SQUARE, rows.variances[row, 0])
            weights = 1 / (1 + squares[row] / variance / (PARAMS.min_dof + 1))
            rows.variances[row], rows.weights[row] = variance, np.nan_to_num(weights)

    def compute_noise_level(self) -> float:
        """Return the predictive deviation of a typical entry."""
        row_ratio = select_median(self.rows.variances / self.rows.variance_centers, 1)
        return noise.compute_noise_level(self.model, self.stats) * float(np.sqrt(row_ratio))

    def update_noise(self, is_annealing: bool, previous_step: float) -> bool:
        model, stats = self.model, self.stats
        min_dof = PARAMS.min_annealing_dof if is_annealing else PARAMS.min_dof
        inverse_dof = min(noise.estimate_inverse_dof(model, stats), 1 / min_dof)
        # The noise must not fall faster than the fit converges, or it would reject good entries.
        factor = max(min(previous_step / FAST_STEP, 1), PARAMS.min_variance_ratio) ** 2
        if SLOW_STEP < previous_step < np.inf:
            factor = min(previous_step / SLOW_STEP, 2) ** 4
        min_ratio = max(PARAMS.min_variance_ratio * factor, self.mask_coupling**0.75)
        is_rate_limited = noise.update_column_variances(model, stats, min_ratio, is_annealing)
        noise.update_untied_fractions(model, stats)
        model.inverse_dof = inverse_dof
        return is_rate_limited

    def update_loadings(self, is_full: bool) -> tuple[Array, Array]:
        """Take a Newton step of each column's ridge regression: the M-step of factor analysis.

        Return the leverages per unit weight, and the mean posterior covariance of the loadings.
        """
        model, rows, rank = self.model, self.rows, self.model.rank
        layout, scores = HessianLayout(rank + 1, is_full), rows.stack_scores()
        precisions, products = (
            (rows.weights / rows.variances).T,
            layout.compute_outer_products(scores),
        )
        # The scores' uncertainty acts on the loadings like a prior.
        penalties = np.zeros((len(precisions), len(layout.rows)))
        penalties[:, (layout.rows < rank) & (layout.columns < rank)] = (
            rows.weights.T @ rows.covariances
        )
        prior_variances = np.append(model.loading_variances, OFFSET_VARIANCE)
        penalties[:, layout.is_diagonal] += np.outer(model.variances, 1 / prior_variances)
        inverses = layout.invert_hessians(precisions @ products + penalties)

        def multiply_hessians(vectors: Array) -> Array:
            fitted = (precisions * (vectors @ scores.T)) @ scores
            return np.asarray(fitted + layout.multiply_vectors(penalties, vectors))

        penalized = np.pad(model.loadings.T, [(0, 0), (0, 1)])
        gradients = (precisions * rows.residuals.T) @ scores
        gradients -= layout.multiply_vectors(penalties, penalized)
        steps = layout.solve_systems(inverses, gradients, multiply_hessians).T
        model.loadings, model.offsets = model.loadings + steps[:rank], model.offsets + steps[rank]
        covariance = layout.unpack_matrices(model.variances @ inverses / len(inverses))
        return np.maximum(products @ inverses.T / rows.variances, 0), covariance[:rank, :rank]

    def set_scores(self, scores: Array) -> None:
        """Store scores that match the loadings. If their number changed, so did the residuals."""
        rows, old_rank, rank = self.rows, self.rows.scores.shape[1], self.model.rank
        rows.scores = scores
        if rank != old_rank:
            # New components fit a part of the noise too, which these residuals do not yet show.
            factor = (min(rows.values.shape) - old_rank) / max(min(rows.values.shape) - rank, 1)
            rows.refresh_residuals(self.model)
            rows.squares = factor * rows.residuals**2 / rows.information.clip(MIN_ROW_COMPLEMENT)
            self.stats = ColumnStats(self.model, rows)
