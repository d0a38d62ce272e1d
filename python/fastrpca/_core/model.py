"""The default method's model, and the row kernel that applies it to new rows."""

from typing import NamedTuple, Self

import numpy as np

from .. import _native
from .._utils.types import Array, Mask


class Model(NamedTuple):
    """The fields of the core's ``Model``, which docs/algorithms/adaptive.md defines.

    A row is ``centers + scales * (offsets + scores @ loadings + noise)``. The other fields are in
    these standardised units.
    """

    centers: Array
    scales: Array
    is_varying: Mask
    sample_untied_fractions: Array
    min_variances: Array
    offsets: Array
    loadings: Array
    variances: Array
    score_variances: Array
    loading_variances: Array
    inverse_dof: float
    row_prior_count: float
    row_prior_exponent: float
    typical_row_square: float
    max_row_ratio: float
    untied_fractions: Array
    deviations: Array
    missing_fraction: float
    outlier_fraction: float

    def compute_right_factor(self) -> Array:
        """Return the loadings, and the means as a last row, in the units of M."""
        return np.vstack([self.loadings * self.scales, self.centers + self.offsets * self.scales])

    def compute_score_posterior(self) -> Array:
        """Return the posterior covariance of the scores of a complete row without outliers."""
        if len(self.loadings) == 0:
            return np.empty((0, 0))
        prior = np.sqrt(self.score_variances)[:, None]
        axes, strengths = _factorize_weighted(prior * self.loadings / np.sqrt(self.variances))
        root = prior * axes / np.hypot(1, strengths)
        return np.asarray(root @ root.T)

    def replace_factors(self, offsets: Array, loadings: Array) -> Self:
        """Return this noise with other factors, given as for `build_model`."""
        ones = np.ones(len(loadings))
        return self._replace(
            offsets=(offsets - self.centers) / self.scales,
            loadings=loadings / self.scales,
            score_variances=ones,
            loading_variances=ones,
        )

    def orthogonalize_loadings(self) -> Self:
        """Return the same distribution, with the nearly diagonal Hessians that the kernel needs."""
        loadings = np.sqrt(self.score_variances)[:, None] * self.loadings
        axes = _factorize_weighted(loadings / np.sqrt(self.variances))[0]
        return self._replace(loadings=axes.T @ loadings, score_variances=np.ones(len(loadings)))


def _factorize_weighted(loadings: Array) -> tuple[Array, Array]:
    """Return a square matrix of left singular vectors, and as many singular values."""
    count, column_count = loadings.shape
    padded = np.pad(loadings, ((0, 0), (0, max(0, count - column_count))))
    return _native.compute_factor_svd((np.eye(count), padded))[:2]


class RowResults(NamedTuple):
    """The fit of each row is ``scores @ model.compute_right_factor()``."""

    # The last column is ones.
    scores: Array
    # The factor on the columns' noise.
    noise_factors: Array
    # The magnitude over that of a typical row. Zero for a row without an observed entry.
    magnitudes: Array


def build_model(offsets: Array, loadings: Array, deviations: Array, min_deviations: Array) -> Model:
    """Return the model with these float64 parameters, which are in the units of M.

    ``loadings`` belong to scores of zero mean and unit variance. A column is exact if its entry of
    ``deviations`` is at most that of ``min_deviations``, which must be positive.
    """
    return Model(**_native.build_model(offsets, loadings, deviations, min_deviations))


def solve_rows(
    values: Array, observed: Mask | None, model: Model, threads: int | None
) -> RowResults:
    """Fit each row of ``values`` to ``model``, ignoring its outliers and its missing entries."""
    return RowResults(*_native.solve_rows(values, observed, model, threads))


def compute_predictive_ratios(values: Array, model: Model, threads: int | None) -> Array:
    """Return each entry's predictive variance over its column's entry of ``model.variances``."""
    return _native.compute_predictive_ratios(values, model, threads)


def sum_residuals(
    values: Array,
    observed: Mask | None,
    factors: tuple[Array, Array],
    mean: Array,
    deviations: Array,
    threads: int | None,
) -> tuple[Array, Array]:
    """Return each row's robust sum of squares about ``mean`` and ``factors``, and its length.

    Residuals are in ``deviations``. Columns whose deviation is infinite are left out.
    """
    sums, counts = _native.sum_residuals(values, observed, factors, mean, deviations, threads)
    return sums, counts


def count_components(
    signal: Array, variance_fractions: Array, shape: tuple[float, float], min_rank: int
) -> int:
    """Return the solver's rank for data of unit noise whose L has the eigenvalues ``signal``."""
    return _native.count_components(signal, variance_fractions, shape, min_rank)
