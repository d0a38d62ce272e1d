"""From the solution for some training rows to their components."""

from typing import NamedTuple

import numpy as np

from .._core.factors import compute_factor_svd
from .._core.solution import Solution
from .._utils.types import Array
from .components import Axes, Components, build_components, find_axes, measure_residuals
from .distances import ResidualSample
from .factor_fit import FactorFit, build_factor_fit, find_regular_rows
from .moments import Moments
from .samples import Samples


class TrainingSettings(NamedTuple):
    n_components: int | float | None
    center: bool
    threads: int | None

    @property
    def rank(self) -> int | None:
        return self.n_components if isinstance(self.n_components, int) else None


class Training(NamedTuple):
    solution: Solution
    fit: FactorFit
    # The rows that `fit.scores` belongs to, and the indices in it that `residuals` belongs to.
    score_rows: Array
    sample_indices: Array
    moments: Moments
    axes: Axes
    residuals: ResidualSample

    def build_components(self) -> Components:
        scores = self.axes.convert_scores(self.fit.scores[self.sample_indices], self.moments)
        return build_components(self.axes, self.moments, scores, self.residuals)

    def truncate_solution(self) -> Solution:
        """Return the solution for the training rows whose L lies on the axes."""
        solution, subspace = self.solution, self.axes.subspace
        count = len(subspace.basis)
        if count >= len(self.fit.loadings):
            return solution
        if subspace.mean is None:
            left, right = solution.left @ (solution.right @ subspace.basis.T), subspace.basis
        else:
            scores = solution.left[:, : len(self.fit.loadings)]
            left = np.column_stack(
                [self.axes.convert_scores(scores, self.moments), np.ones(len(scores))]
            )
            right = np.vstack([subspace.basis, subspace.mean])
        omitted = np.hypot.reduce(self.axes.omitted_loadings, 0)
        noise = solution.noise[0], np.hypot(solution.noise[1], omitted)
        return solution._replace(left=left, right=right, noise=noise)


def analyze_solution(solution: Solution, samples: Samples, settings: TrainingSettings) -> Training:
    n_components, center, threads = settings
    fit, score_rows = build_factor_fit(solution, center)
    moments, sample = find_regular_rows(fit, samples, score_rows, settings.rank, threads)
    linear_svd = None if center else compute_linear_svd(solution.factors, settings.rank)
    axes = find_axes(fit, moments, n_components, linear_svd)
    scores = axes.convert_scores(fit.scores[sample.indices], moments)
    axes, residuals = measure_residuals(axes, scores, sample, threads)
    return Training(solution, fit, score_rows, sample.indices, moments, axes, residuals)


def compute_linear_svd(factors: tuple[Array, Array], min_count: int | None) -> tuple[Array, Array]:
    """Return the singular values and the right vectors, with zero values up to ``min_count``."""
    _, values, basis = compute_factor_svd(factors)
    if len(values) >= (min_count or 0):
        return values, basis
    rows = np.pad(values[:, None] * basis, ((0, (min_count or 0) - len(values)), (0, 0)))
    return compute_factor_svd((np.eye(len(rows)), rows))[1:]
