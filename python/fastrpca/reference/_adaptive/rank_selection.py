"""Decides which directions of the residuals become components."""

from typing import NamedTuple

import numpy as np

from ..._utils.types import Array
from .noise import find_exact_columns
from .numerics import factorize_gram, invert_nonzero, project_out
from .params import PARAMS
from .sample_fit import SampleFit

WEAK_BAND_RATIO = 0.05
MAX_TINY_DOF = 100.0
SIGNIFICANCE_LEVEL = 0.02


def compute_sampling_margin(dof: float) -> float:
    """Return the factor by which a variance with ``dof`` degrees of freedom may be too low."""
    return float(SIGNIFICANCE_LEVEL ** (-2 / max(dof, 1)))


class BandDecision(NamedTuple):
    accepted_count: int = 0
    has_gap: bool = False
    # The largest eigenvalue over the noise edge, if it exceeds that edge but is left out.
    minor_ratio: float = 0.0


class ResidualSpectrum(NamedTuple):
    """The descending eigenvalues of the residuals' Gram matrix, and its degrees of freedom."""

    values: Array
    row_dof: float
    column_dof: int

    def compute_noise_edge(self, count: int = 0) -> float:
        """Return the Marchenko-Pastur edge of the energy that ``count`` leading values leave."""
        rows, columns = self.row_dof - count, self.column_dof - count
        variance = self.values[count:].sum() / (rows * columns)
        return float(PARAMS.noise_edge_margin * (rows**0.5 + columns**0.5) ** 2 * variance)

    def is_tiny(self) -> bool:
        return self.row_dof * self.column_dof <= MAX_TINY_DOF

    def count_dominant_values(self, max_count: int) -> int:
        """In a tiny matrix nothing exceeds the edge of all the energy, so use that of the rest."""
        for count in range(1, max_count + 1 if self.is_tiny() else 0):
            margin = compute_sampling_margin((self.row_dof - count) * (self.column_dof - count))
            if self.values[count - 1] > margin * self.compute_noise_edge(count):
                return count
        return 0

    def decide_band(self, rank: int, variance_fraction: float) -> BandDecision:
        """``variance_fraction`` is the leading direction's part of the standardised variance."""
        values, cutoff = self.values, self.compute_noise_edge()
        if variance_fraction <= 0.02 and self.column_dof >= 3:
            # A column that is the sum of others takes one degree of freedom from the noise.
            cutoff *= self.column_dof / (self.column_dof - 1)
        candidates = values[: int(min(self.row_dof, self.column_dof)) - 1]
        if not (count := int((candidates > max(cutoff, PARAMS.band_ratio * values[0])).sum())):
            count = self.count_dominant_values(len(candidates))
            return BandDecision(count, has_gap=count > 0)
        # A weaker band is taken too if a gap follows it. Later, the variances of the rows would
        # absorb a component that few of them have. A gap near the end is only a dependent column.
        weak_count = int((candidates > WEAK_BAND_RATIO * values[0]).sum())
        for end in range(count + 1, min(weak_count, int(self.column_dof) // 2) + 1):
            if values[end - 1] > max(PARAMS.min_gap * values[end], self.compute_noise_edge(end)):
                count = end
                break
        reaches_noise = values[count] < 1.2 * self.compute_noise_edge(count)
        has_gap = values[count - 1] > values[count] * PARAMS.min_gap / (2 if reaches_noise else 1)
        energy_fraction = values[:count].sum() / values.sum()
        if rank < PARAMS.max_gapless_rank:
            is_major = variance_fraction > PARAMS.min_variance_fraction
            is_major |= energy_fraction > PARAMS.min_energy_fraction / max(rank, 1)
        else:
            is_major = energy_fraction > 0.5 + PARAMS.min_energy_fraction / 2
        if has_gap or is_major:
            return BandDecision(count, bool(has_gap))
        return BandDecision(minor_ratio=values[0] / self.compute_noise_edge())


class ResidualMatrix(NamedTuple):
    influences: Array
    # The influences without the spans of the scores and the loadings.
    projected: Array
    # The standardised size of a unit entry of each column, in a row of variance 1.
    deviations: Array
    row_dof: float
    column_dof: int


def build_residual_matrix(fit: SampleFit) -> ResidualMatrix:
    model, rows = fit.model, fit.rows
    is_exact, row_factors = find_exact_columns(model, fit.stats), rows.variances**-0.5
    # If the fit is exact, only the rows that it leaves out can show more components.
    if has_few_rows := is_exact.all():
        row_factors *= fit.find_unfitted_rows()
    influences = rows.weights * rows.residuals * row_factors / np.sqrt(model.variances)
    variances = (influences**2).mean(0) / fit.stats.get_information()
    is_included = model.is_varying & (variances > 1e-30)
    # If exact columns determine the scores, only the others can show more components.
    exact_count = (is_exact & model.is_varying).sum() * ~has_few_rows
    if skips_exact := exact_count > max(model.rank, model.is_varying.sum() / 2):
        is_included &= ~is_exact
    scales = is_included * np.sqrt(variances)
    influences *= invert_nonzero(scales)
    loadings = model.loadings[: 0 if skips_exact else None] * scales / np.sqrt(model.variances)
    scores = rows.stack_scores() * row_factors
    score_basis = factorize_gram(scores.T @ scores, 1e-12)[1] @ scores.T
    projected = project_out(project_out(influences.T, score_basis).T, np.linalg.qr(loadings.T).Q.T)
    row_count = float(rows.row_weights[rows.scale_sums.total * row_factors > 0].sum())
    sizes = scales * np.sqrt(len(scores) / max(row_count, 1)) if has_few_rows else 1
    dofs = row_count - model.rank - 1, int(is_included.sum()) - len(loadings)
    return ResidualMatrix(influences, projected, np.sqrt(model.variances) * sizes, *dofs)


def add_components(fit: SampleFit, max_count: int, is_forced: bool = False) -> BandDecision:
    """Add at most ``max_count`` components. With ``is_forced``, add them whatever they are."""
    model, rows, row_count = fit.model, fit.rows, len(fit.rows.values)
    if max_count <= 0 or model.rank >= len(model.variances):
        return BandDecision()
    influences, projected, deviations, row_dof, column_dof = build_residual_matrix(fit)
    values, vectors = np.linalg.eigh(projected.T @ projected)
    values, vectors = values[::-1], vectors.T[::-1]
    if min(row_dof, column_dof) < (1 if is_forced else 2) or values.sum() <= 0:
        return BandDecision()
    spectrum = ResidualSpectrum(values, row_dof, column_dof)
    edge, noise = spectrum.compute_noise_edge(), values.sum() / (row_dof * column_dof)
    # The noise adds `column_dof` to each eigenvalue.
    strengths = np.maximum(values / noise - column_dof, 1) / row_count

    if is_forced:
        decision = BandDecision(min(max_count, int(row_dof), column_dof))
    else:
        variance_fraction = strengths[0] * vectors[0] ** 2 @ deviations**2 / model.is_varying.sum()
        decision = spectrum.decide_band(model.rank, variance_fraction)
    selected = np.arange(decision.accepted_count)
    images = influences @ vectors[selected].T
    if len(selected) and not is_forced:
        if spectrum.is_tiny():
            # Most of what counted as noise is these components.
            edge = max(spectrum.compute_noise_edge(len(selected)), 1e-6 * edge)
            strengths = values / (noise * row_dof)
        else:
            # A pattern in a few rows is an anomaly.
            kept_count = row_count - max(int(PARAMS.min_support_fraction * row_count), 1)
            is_weak = values[selected] < max(edge, PARAMS.band_ratio * values[0])
            edges = np.where(is_weak, spectrum.compute_noise_edge(len(selected)), edge)
            selected = selected[np.sort(images**2, 0)[:kept_count].sum(0) > 0.6 * edges]
        if not len(selected):
            return BandDecision()
        # Seen through blocks of missing entries, a component has weaker aliases.
        coupling = fit.mask_coupling
        cutoff = values[selected[0]] * min(PARAMS.band_ratio + coupling, 4 * coupling, 0.8)
        selected = selected[values[selected] >= cutoff][:max_count]

    # The variance of a row may have absorbed the component. The loadings take that size over.
    squares: Array = images[:, selected] ** 2
    logs: Array = np.log(rows.variances.ravel()) / 2 @ squares * invert_nonzero(squares.sum(0))
    sizes: Array = np.exp(np.maximum(logs, 0))
    norms: Array = strengths[selected] ** 0.5 * sizes
    loadings: Array = vectors[selected] * norms[:, None] * deviations
    values = np.maximum(values[selected], 1e-9 * edge)
    shrinkages = np.maximum(1 - edge / (2 * values), 0.5) * np.sqrt(row_count / values)
    scores = images[:, selected] * shrinkages * np.sqrt(rows.variances) / sizes
    model.score_variances = np.append(model.score_variances, np.ones(len(selected)))
    model.loading_variances = np.append(model.loading_variances, (loadings**2).mean(1))
    model.loadings = np.vstack([model.loadings, loadings])
    fit.set_scores(np.hstack([rows.scores, scores]))
    return decision
