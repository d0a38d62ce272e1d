"""A fitted subspace, and the fit of rows to it."""

from typing import Any, NamedTuple, Self

import numpy as np

from .._core.model import Model, RowResults, solve_rows, sum_residuals
from .._core.solution import Solution
from .._utils.inputs import InputMatrix
from .._utils.types import Array

# The least deviation, so that its reciprocal is finite.
MIN_DEVIATION = 1e-300


class Noise(NamedTuple):
    """What is known of each feature. Deviations are those of a typical row."""

    deviations: Array
    # Residuals below this are solver error.
    zero_tolerance: Array
    observed_counts: Array
    # The units of the orthogonal distance, which are at least `scales`.
    residual_scales: Array

    @classmethod
    def from_solution(cls, solution: Solution) -> Self:
        empty_rows = solution.empty_rows if len(solution.empty_rows) < len(solution.left) else []
        deviations, zero_tolerance = (
            np.median(np.delete(rows, empty_rows)) * columns
            for rows, columns in (solution.noise, solution.zero_tolerance)
        )
        counts = solution.observed_counts
        if counts is None:
            counts = np.full(len(deviations), len(solution.left) - len(solution.empty_rows), float)
            counts[solution.empty_columns] = 0
        floor = max(1e-14 * np.median(zero_tolerance), MIN_DEVIATION)
        zero_tolerance = np.maximum(zero_tolerance, floor)
        return cls(deviations, zero_tolerance, counts, np.maximum(deviations, zero_tolerance))

    @property
    def scales(self) -> Array:
        """The deviations, or the tolerance where they are zero."""
        return np.maximum(self.deviations, self.zero_tolerance)


class Subspace(NamedTuple):
    """The fit of a row is ``mean + scores @ basis``, where ``mean`` is None for no centring."""

    model: Model
    # It takes the scores of ``model``, with their column of ones, to those on ``basis``.
    projection: Array
    mean: Array | None
    basis: Array
    noise: Noise

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        model, noise = Model(**fields["model"]), Noise(**fields["noise"])
        return cls(**fields)._replace(model=model, noise=noise)

    def to_fields(self) -> dict[str, Any]:
        return self._asdict() | {"model": self.model._asdict(), "noise": self.noise._asdict()}

    def solve_rows(self, block: InputMatrix, threads: int | None) -> RowResults:
        """Return the kernel's results with scores on ``basis``. Those of an empty row are NaN."""
        rows = solve_rows(block.values, block.observed, self.model, threads)
        scores = rows.scores @ self.projection
        scores[rows.magnitudes == 0] = np.nan
        return rows._replace(scores=scores)

    def sum_residuals(
        self, block: InputMatrix, scores: Array, threads: int | None
    ) -> tuple[Array, Array]:
        """Return each row's robust sum of squared residuals, and their number."""
        scales = np.where(self.noise.observed_counts > 0, self.noise.residual_scales, np.inf)
        mean = np.zeros_like(scales) if self.mean is None else self.mean
        factors = scores, self.basis
        return sum_residuals(block.values, block.observed, factors, mean, scales, threads)

    def build_solution(self, rows: RowResults) -> Solution:
        """Return the solution for ``rows``, which come from `solve_rows`."""
        left, right, is_empty = rows.scores, self.basis, rows.magnitudes == 0
        if self.mean is not None:
            left, right = np.column_stack([left, np.ones(len(left))]), np.vstack([right, self.mean])
        deviations, zero_tolerance, counts, _ = self.noise
        return Solution(
            np.where(is_empty[:, None], 0, left),
            right,
            (rows.noise_factors, deviations),
            (rows.magnitudes, zero_tolerance),
            np.flatnonzero(is_empty).tolist(),
            np.flatnonzero(counts == 0).tolist(),
            history=[],
            converged=True,
            gap=None,
            model=self.model,
            observed_counts=counts,
        )
