"""Solves a batch of small ridge regressions. Rows and columns both use it."""

from collections.abc import Callable

import numpy as np

from ..._utils.types import Array
from .numerics import Values, invert_nonzero
from .params import PARAMS

CG_STEP_COUNT = 2


def needs_full_hessians(rank: int, entry_count: int, missing_fraction: float) -> bool:
    """A diagonal is accurate if no observation has much leverage and few are missing."""
    is_needed = entry_count < 8 * rank or missing_fraction > 0.05
    return rank <= 8 or (is_needed and rank <= PARAMS.max_full_hessian_rank)


class HessianLayout:
    """The entries of each Hessian that are computed: all, or the diagonal.

    A batch of matrices is an array with one row per matrix and one column per such entry.
    """

    def __init__(self, size: int, is_full: bool) -> None:
        self.size, self.is_full = size, is_full
        self.rows, self.columns = np.nonzero(np.ones((size, size)) if is_full else np.eye(size))
        self.is_diagonal = self.rows == self.columns

    def compute_outer_products(self, vectors: Array) -> Values:
        return vectors[:, self.rows] * vectors[:, self.columns]

    def unpack_matrices(self, packed: Array) -> Array:
        matrices = np.zeros((*packed.shape[:-1], self.size, self.size))
        matrices[..., self.rows, self.columns] = packed
        return matrices

    def multiply_vectors(self, packed: Array, vectors: Array) -> Values:
        return (
            np.matvec(self.unpack_matrices(packed), vectors) if self.is_full else packed * vectors
        )

    def invert_hessians(self, hessians: Array) -> Values:
        if not self.is_full:
            return invert_nonzero(hessians)
        # The ridge exceeds the rounding errors, and a unit diagonal makes the pivots independent
        # of the coefficients' scales.
        ridge = 16 * (self.size + 16) * np.finfo(float).eps
        hessians = hessians + self.is_diagonal * (ridge * hessians + 1e-30)
        scales = self.compute_outer_products(hessians[:, self.is_diagonal] ** -0.5)
        return np.linalg.inv(self.unpack_matrices(hessians * scales)).reshape(scales.shape) * scales

    def solve_systems(
        self, inverses: Array, gradients: Array, multiply_hessians: Callable[[Array], Array]
    ) -> Values:
        """Return the Newton steps, or with a diagonal, those of a few conjugate gradients."""
        if self.is_full:
            return self.multiply_vectors(inverses, gradients)
        steps = directions = np.zeros_like(gradients)
        residuals, norms = gradients, np.zeros((len(gradients), 1))
        for _ in range(CG_STEP_COUNT):
            previous_norms, norms = norms, (inverses * residuals**2).sum(1, keepdims=True)
            directions = inverses * residuals + norms * invert_nonzero(previous_norms) * directions
            products = multiply_hessians(directions)
            lengths = norms * invert_nonzero((directions * products).sum(1, keepdims=True))
            steps, residuals = steps + lengths * directions, residuals - lengths * products
        return steps
