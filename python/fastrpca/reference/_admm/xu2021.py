"""Algorithm 1 of Xu et al. (2021)."""

import itertools

import numpy as np
from numpy.linalg import norm

from ..._utils.types import Array
from .._iterate import Iterate, Iterates, Params
from ..operators import gerschgorin_rank, shrink_singular_values, soft_threshold, sparse_weights
from .common import (
    PENALTY_GROWTH,
    apply_svt,
)

REWEIGHTING_INTERVAL = 10


def iterate_xu2021(M: Array, params: Params) -> Iterates:
    """Algorithm 1, with scaled radii, a growing mu and a reweighting at fixed intervals."""
    rank, lam, tol = params.rank, params.lam, params.tol
    observed, M = ~np.isnan(M), np.nan_to_num(M)
    S, Y = np.zeros_like(M), np.zeros_like(M)
    mu = 1.25 / (norm(M, 2) or 1)
    r = rank or max(gerschgorin_rank(M, scaled=True), 1)  # equation 14
    thresholds = np.asarray(lam / mu)
    for k in itertools.count(1):
        Y_L = M - S + Y / mu  # line 4
        left, right = _apply_weighted_svt(Y_L, r)  # equations 20 to 22
        L, previous_S = left @ right, S
        S = soft_threshold(M - L + Y / mu, observed * thresholds)  # equation 24
        Y = Y + mu * (M - L - S)  # line 9
        r = rank or max(gerschgorin_rank(Y_L, scaled=True), 1)  # line 10
        follows_reweighting = k > 2 * REWEIGHTING_INTERVAL and k % REWEIGHTING_INTERVAL == 1
        is_stationary = follows_reweighting and norm(
            observed * (S - previous_S)
        ) <= tol**0.5 * norm(M)
        yield Iterate(left, right, M - L - S, norm(M - L - S) <= tol * norm(M) or is_stationary)
        if k % REWEIGHTING_INTERVAL == 0:
            thresholds = lam / mu * sparse_weights(S, mu, lam)  # line 12, equation 25
        if k < REWEIGHTING_INTERVAL:
            mu *= PENALTY_GROWTH
            thresholds = np.asarray(lam / mu)
        else:
            # Only Y / mu is used from here on, so this grows mu without overflowing it.
            Y = Y / PENALTY_GROWTH


def _apply_weighted_svt(Y: Array, rank: int) -> tuple[Array, Array]:
    return apply_svt(Y, lambda s: shrink_singular_values(s[:rank], np.append(s, 0)[rank]))[:2]
