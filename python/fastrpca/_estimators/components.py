"""The principal axes of a fit, their variances, and the distances of rows from them."""

from typing import Any, NamedTuple, Self

import numpy as np

from .._core.factors import compute_factor_svd
from .._utils.inputs import InputMatrix
from .._utils.types import Array
from .distances import DistanceModel, ResidualSample, calibrate_distances, complete_sums
from .factor_fit import FactorFit, RowSample
from .moments import Moments
from .subspace import Noise, Subspace

# An axis whose deviation is below this fraction of the largest is rounding error.
MIN_RELATIVE_DEVIATION = 1e-13
# This fraction of the scores' variance in all rows is added to that in the regular rows. Among
# discrete features, those have none in some direction, and any other row would be infinitely far.
MIN_SCORE_VARIANCE = 0.02
# A residual counts as at most this many deviations in the scale of its feature.
MAX_RESIDUAL_DEVIATIONS = 12.0


class Axes(NamedTuple):
    """The leading axes of a fit."""

    subspace: Subspace
    # The scores of the fit, less `Moments.mean`, times this are those on the axes, less `center`.
    rotation: Array
    center: Array
    singular_values: Array
    # Those of the data along each axis, with the noise.
    deviations: Array
    # The fraction of the variance along each axis, followed by those of the axes left out.
    variance_ratios: Array
    # Their Gram matrix is the covariance that the axes leave out, without the noise.
    omitted_loadings: Array

    def convert_scores(self, scores: Array, moments: Moments) -> Array:
        return np.asarray((scores - moments.mean) @ self.rotation + self.center)


class Components(NamedTuple):
    """All that a fitted estimator needs for new rows."""

    subspace: Subspace
    distances: DistanceModel
    variance_ratios: Array

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        subspace = Subspace.from_fields(fields["subspace"])
        return cls(subspace, DistanceModel(**fields["distances"]), fields["variance_ratios"])

    def to_fields(self) -> dict[str, Any]:
        fields = {"subspace": self.subspace.to_fields(), "distances": self.distances._asdict()}
        return self._asdict() | fields

    def compute_distances(self, block: InputMatrix, threads: int | None) -> tuple[Array, Array]:
        scores = self.subspace.solve_rows(block, threads).scores
        sums, counts = self.subspace.sum_residuals(block, scores, threads)
        orthogonal_distances = self.distances.compute_orthogonal_distances(sums, counts)
        return self.distances.compute_score_distances(scores), orthogonal_distances


def find_axes(
    fit: FactorFit,
    moments: Moments,
    n_components: int | float | None,
    linear_svd: tuple[Array, Array] | None,
) -> Axes:
    """Without centring, ``linear_svd`` has the singular values and the right vectors of L."""
    loadings, noise, root = fit.loadings, fit.noise, moments.compute_root()
    min_count = n_components if isinstance(n_components, int) else 1
    if linear_svd is None:
        basis = _rotate_to_principal_axes(root, loadings, min_count)
    else:
        singular_values, basis = linear_svd
    basis = np.where(noise.observed_counts > 0, basis, 0)
    rotation = loadings @ basis.T
    signal = np.hypot.reduce(root @ rotation, 0)
    column_noise = _estimate_true_noise(fit)
    deviations = np.hypot(signal, np.hypot.reduce(basis * column_noise, 1))
    total = np.hypot(np.hypot.reduce(signal), np.hypot.reduce(column_noise))
    ratios = np.square(deviations / total) if total > 0 else np.zeros(len(basis))
    if linear_svd is None:
        # Unequal noise can reorder axes of similar variance.
        order = np.argsort(-deviations * (signal > MIN_RELATIVE_DEVIATION * signal[0]), stable=True)
        basis, rotation, deviations, ratios = (
            basis[order],
            rotation[:, order],
            deviations[order],
            ratios[order],
        )
        singular_values = deviations * np.sqrt(max(fit.row_count - 1, 1))
    count = len(basis) if n_components is None else min_count
    if isinstance(n_components, float):
        count = min(len(basis), int(np.searchsorted(ratios.cumsum(), n_components, "right")) + 1)

    omitted = root @ rotation[:, count:] @ basis[count:]
    mean, center = fit.offsets + moments.mean @ loadings, np.zeros(len(basis))
    if fit.origin is not None:
        center = (moments.mean - fit.origin) @ rotation
        omitted = np.vstack([omitted, center[count:] @ basis[count:]])
    omitted_deviations = np.hypot.reduce(omitted, 0)
    noise = noise._replace(
        deviations=np.hypot(noise.deviations, omitted_deviations),
        residual_scales=np.hypot(noise.residual_scales, omitted_deviations),
    )
    basis, rotation, center = basis[:count], rotation[:, :count], center[:count]
    model = fit.model.orthogonalize_loadings() if fit.origin is not None else fit.model
    origin_scores = center - moments.mean @ rotation
    projection = np.vstack([model.loadings * model.scales @ basis.T, origin_scores])
    subspace = Subspace(model, projection, mean if fit.origin is None else None, basis, noise)
    return Axes(
        subspace, rotation, center, singular_values[:count], deviations[:count], ratios, omitted
    )


def _rotate_to_principal_axes(root: Array, loadings: Array, min_count: int) -> Array:
    """Axes beyond the rank of ``loadings`` are an orthonormal completion."""
    padded = np.pad(loadings, ((0, max(0, min_count - len(loadings))), (0, 0)))
    # Two steps keep the direction of a component whose variance is negligible.
    U, s, span = compute_factor_svd((np.eye(len(padded)), padded))
    coordinates = np.pad(root @ (U * s)[: len(loadings)], ((0, len(padded) - len(root)), (0, 0)))
    basis = compute_factor_svd((np.eye(len(padded)), coordinates))[2] @ span
    largest = np.take_along_axis(basis, np.abs(basis).argmax(1)[:, None], 1)
    return np.asarray(basis * np.sign(largest))


def _estimate_true_noise(fit: FactorFit) -> Array:
    """`Noise.deviations` also has the error of the scores, which is part of their covariance."""
    model = fit.model
    deviations = np.sqrt(model.variances / (1 - 2 * min(model.inverse_dof, 0.25))) * model.scales
    return np.asarray(np.minimum(deviations, fit.noise.deviations))


def measure_residuals(
    axes: Axes, scores: Array, sample: RowSample, threads: int | None
) -> tuple[Axes, ResidualSample]:
    """Return ``axes`` with the regular rows' residual scales. ``scores`` are the sample's."""
    subspace, (values, observed, _) = axes.subspace, sample.rows
    noise, regular = subspace.noise, sample.is_regular
    with np.errstate(over="ignore", invalid="ignore"):
        squares = scores[regular] @ subspace.basis
        squares -= values[regular] if subspace.mean is None else values[regular] - subspace.mean
        squares /= noise.residual_scales
        squares *= squares
    is_observed = ~np.isnan(squares) if observed is None else observed[regular] & ~np.isnan(squares)
    totals = np.minimum(squares, MAX_RESIDUAL_DEVIATIONS**2).sum(0, where=is_observed)
    means = totals / np.maximum(is_observed.sum(0), 1)
    # A feature that is mostly exact, such as a count that is usually zero, has larger residuals in
    # regular rows than its noise says.
    scales = noise.residual_scales * np.sqrt(np.maximum(means, 1))
    subspace = subspace._replace(noise=noise._replace(residual_scales=scales))
    sums, counts = subspace.sum_residuals(sample.rows, scores, threads)
    feature_count, rank = int(np.count_nonzero(noise.observed_counts)), len(subspace.basis)
    dof = _estimate_residual_dof(np.minimum(means, 1), axes.omitted_loadings / scales)
    residuals = ResidualSample(
        complete_sums(sums, counts, feature_count, rank),
        float(max(1, min(dof, feature_count - rank))),
    )
    return axes._replace(subspace=subspace), residuals


def _estimate_residual_dof(variances: Array, omitted_loadings: Array) -> float:
    """Satterthwaite's, for residuals that are correlated through ``omitted_loadings``."""
    covariances = np.square(omitted_loadings @ omitted_loadings.T).sum()
    covariances -= np.square(np.square(omitted_loadings).sum(0)).sum()
    total = variances @ variances + max(covariances, 0)
    return float(variances.sum() ** 2 / total) if total > 0 else 1.0


def build_components(
    axes: Axes, moments: Moments, scores: Array, residuals: ResidualSample
) -> Components:
    """``scores``, on the axes, and ``residuals`` belong to the same rows."""
    noise: Noise = axes.subspace.noise
    covariance = moments.covariance
    if axes.subspace.mean is not None:
        covariance = covariance + MIN_SCORE_VARIANCE * np.diag(axes.subspace.model.score_variances)
    root = moments._replace(covariance=covariance).compute_root() @ axes.rotation
    deviations = np.hypot.reduce(root, 0)
    is_axis = deviations > MIN_RELATIVE_DEVIATION * deviations.max()
    whitening = np.zeros((len(is_axis), len(is_axis)))
    if is_axis.any():
        correlated = root[:, is_axis] / deviations[is_axis]
        block = Moments(axes.center, correlated.T @ correlated, 0, False).compute_whitening()
        whitening[np.ix_(is_axis, is_axis)] = block / deviations[is_axis, None]
    shape = moments.row_count, int(np.count_nonzero(noise.observed_counts))
    distances = calibrate_distances(
        axes.center, whitening, scores, residuals, shape, len(moments.mean) + 1
    )
    return Components(axes.subspace, distances, axes.variance_ratios)
