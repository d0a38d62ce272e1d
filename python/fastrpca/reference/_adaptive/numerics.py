"""Small numerical helpers."""

from typing import Any

import numpy as np

from ..._utils.types import Array

# A float, or an array with one value per row or column.
type Values = Any


def divide_guarded(dividend: Values, divisor: Values) -> Values:
    """Return the quotient, and zero for 0 / 0."""
    return dividend / (divisor + np.finfo(float).tiny ** 0.5)


def invert_nonzero(values: Array) -> Array:
    return np.divide(1, values, out=np.zeros(values.shape), where=values > 0)


def select_quantile(values: Array, fraction: float, default: float = 0.0) -> float:
    """Return the sorted value at ``floor(fraction * size)``, or ``default`` if there is none."""
    return float(np.sort(values, None)[int(fraction * values.size)]) if values.size else default


def select_median(values: Array, default: float = 0.0) -> float:
    return select_quantile(values, 0.5, default)


def factorize_gram(gram: Array, tolerance: float = 0.0) -> tuple[Array, Array]:
    """Return the Cholesky factor and its inverse transpose. A dependent column gets zero rows."""
    factor = np.zeros_like(gram)
    for j in range(len(gram)):
        row = gram[j, j:] - factor[:j, j] @ factor[:j, j:]
        if row[0] > tolerance * gram[j, j]:
            factor[j, j:] = row / np.sqrt(row[0])
    is_dependent = factor.diagonal() == 0
    return factor, (np.linalg.inv(factor + np.diag(is_dependent)) * ~is_dependent).T


def project_out(vectors: Array, basis: Array) -> Array:
    """Remove from each row of ``vectors`` its part along the orthonormal rows of ``basis``."""
    return np.asarray(vectors - vectors @ basis.T @ basis)
