"""The singular value thresholding step, and the ADMM loop that PSSV and WNNM share."""

from collections.abc import Callable

import numpy as np
from numpy.linalg import norm

from ..._utils.types import Array
from .._iterate import Iterate, Iterates, estimate_global_scale

# The factor by which mu grows per iteration.
PENALTY_GROWTH = 1.5
# The initial lambda / mu, in median magnitudes of M.
INITIAL_THRESHOLD = 3.0

# Maps the singular values and lambda / mu to the shrunk singular values.
type ShrinkageRule = Callable[[Array, float], Array]


def apply_svt(Z: Array, shrink: Callable[[Array], Array]) -> tuple[Array, Array, Array]:
    """Return the two factors of Z after ``shrink``, and the positive singular values."""
    U, s, Vt = np.linalg.svd(Z, full_matrices=False)
    s = shrink(s)
    rank = np.count_nonzero(s > 0)
    return U[:, :rank] * s[:rank], Vt[:rank], s[:rank]


def compute_trailing_norm(s: Array, rank_one_weight: float) -> float:
    """Return the norm of L without its leading component, which may be a large offset."""
    return float(rank_one_weight * s[0] if len(s) == 1 else norm(s[1:]))


def iterate_with_growing_penalty(M: Array, tol: float, shrink: ShrinkageRule) -> Iterates:
    """ADMM with a geometrically growing mu.

    C is Y / mu and X is L - C. This form avoids M - S, which cancels at a very large entry.
    """
    scale = estimate_global_scale(M)
    observed, M = ~np.isnan(M), np.nan_to_num(M) / scale
    threshold = INITIAL_THRESHOLD
    C = np.clip(M, -threshold, threshold)
    Z = 2 * C
    while True:
        left, right, s = apply_svt(Z, lambda s: shrink(s, threshold))  # noqa: B023
        L = left @ right
        X = L - C
        C = observed * np.clip(M - X, -threshold, threshold)
        residual = X + C - L
        bound = max(tol * compute_trailing_norm(s, 1e-3), 1e-15 * float(norm(s)))
        yield Iterate(left * scale, right, residual * scale, norm(residual) <= bound)
        Z = X + C + C / PENALTY_GROWTH
        C, threshold = C / PENALTY_GROWTH, threshold / PENALTY_GROWTH
