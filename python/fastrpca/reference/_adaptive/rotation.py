"""Centres, whitens and rotates the components, and removes those that the data does not support.

None of the first three changes the fit. They re-estimate the priors (parameter expansion).
"""

import numpy as np

from ..._utils.types import Array
from .model import Model
from .noise import ColumnStats
from .numerics import factorize_gram
from .regression import HessianLayout
from .rows import Rows


class Components:
    """The scores and the loadings, with one row per component, and their mean uncertainties."""

    # Each component's signal-to-noise ratio, summed over a row, in descending order.
    strengths: Array

    def __init__(
        self,
        model: Model,
        rows: Rows,
        stats: ColumnStats,
        layout: HessianLayout,
        loading_covariance: Array,
    ) -> None:
        is_observed = (rows.scale_sums.total > 0) + 1e-9
        precisions = (is_observed / rows.variances).ravel()
        self.scores, self.loadings, self.offsets = rows.scores.T, model.loadings, model.offsets
        self.row_precision_sum, self.varying_count = precisions.sum(), int(model.is_varying.sum())
        self.row_weights = precisions / self.row_precision_sum
        self.prior_weights = (is_observed / rows.prior_scales).ravel() / is_observed.sum()
        weight_sum = (rows.row_weights * is_observed).sum()
        self.column_weights = stats.sums.weights / weight_sum / model.variances
        weights = np.stack([self.row_weights, self.prior_weights])
        self.score_covariances = layout.unpack_matrices(
            weights @ (rows.variances * rows.covariances)
        )
        self.loading_covariance = loading_covariance

    def transform_basis(self, forward: Array, backward: Array) -> None:
        """Multiply the scores by ``forward``, the loadings by its inverse transpose."""
        self.scores, self.loadings = forward @ self.scores, backward @ self.loadings
        self.score_covariances = forward @ self.score_covariances @ forward.T
        self.loading_covariance = backward @ self.loading_covariance @ backward.T

    def rotate_to_principal_axes(self) -> None:
        """Give the scores zero mean and unit covariance, and the loadings orthogonal rows."""
        mean = self.scores @ self.row_weights
        self.offsets, self.scores = self.offsets + mean @ self.loadings, self.scores - mean[:, None]
        moments = self.scores * self.row_weights @ self.scores.T + self.score_covariances[0]
        factor, whitening = factorize_gram(moments)
        weighted = factor @ self.loadings * np.sqrt(self.column_weights)
        axes, values, _ = np.linalg.svd(weighted, full_matrices=False)
        self.transform_basis(axes.T @ whitening, axes.T @ factor)
        self.strengths = values**2

    def prune_unsupported(self) -> None:
        """Remove each direction that is noise, or would be without one column or one row."""
        while rank := len(self.loadings):
            free_count = max(self.scores.shape[1] - rank, 1) * max(self.varying_count - rank, 1)
            threshold = np.sqrt(free_count) / self.row_precision_sum
            basis = np.eye(rank)[self.strengths > threshold]
            if len(basis) == rank:
                direction = self.find_single_support(threshold)
                if direction is None or self.varying_count <= rank + 1:
                    break
                basis = np.linalg.svd(direction[None]).Vh[1:]
            self.transform_basis(basis, basis)
            self.rotate_to_principal_axes()

    def find_single_support(self, threshold: float) -> Array | None:
        """Return a direction whose strength falls below ``threshold`` without one column or row.

        ``diag(strengths) - g gᵀ`` has such an eigenvalue if ``Σ g² / (strengths - threshold) > 1``.
        """
        inverse_margins = 1 / (self.strengths - threshold)
        for vectors, weights, factors in [
            (self.loadings, self.column_weights, inverse_margins),
            (self.scores, self.row_weights, inverse_margins * self.strengths),
        ]:
            criteria = factors @ vectors**2 * weights
            if criteria.max() > 1:
                return np.asarray(vectors[:, criteria.argmax()] * factors)
        return None

    def store_in(self, model: Model, is_rank_forced: bool) -> Array:
        """Store the loadings and both priors in ``model``, and return the scores."""
        score_variances = self.scores**2 @ self.prior_weights + self.score_covariances[1].diagonal()
        loading_variances = (self.loadings**2).mean(1) + self.loading_covariance.diagonal()
        # Otherwise the prior would shrink a forced component that is only noise to nothing.
        floor = model.variances.mean() if is_rank_forced else 1e-100
        model.score_variances = np.maximum(score_variances, 1e-30)
        model.loading_variances = np.maximum(loading_variances, floor)
        model.loadings, model.offsets = self.loadings, self.offsets
        return self.scores.T
