"""SOLD as the supplement of Li et al. (2015) writes it, with its n x n matrices."""

from typing import Any

import numpy as np

from .._core.sold import (
    Prior,
    SoldFit,
    build_sold_options,
    check_sold_fit,
    to_complete_matrix,
    to_prior,
)
from .._utils.arrays import get_result_dtype
from .._utils.errors import raise_on_overflow
from .._utils.pickling import set_module
from .._utils.progress import Callback, ProgressReporter
from .._utils.types import Array
from ._validation import check_sold_options
from .operators import soft_threshold


@set_module("fastrpca.reference")
@raise_on_overflow()
def sold(
    X: Any,
    rank: int,
    *,
    lam: float | None = None,
    beta: float | None = None,
    gamma: float | None = None,
    prior: Any = None,
    tol: float | None = None,
    max_iter: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
    callback: Callback | None = None,
) -> SoldFit:
    """As `fastrpca.sold`. It computes in float64, and ``threads`` has no effect."""
    options = build_sold_options(rank, lam, beta, gamma, tol, max_iter, threads)
    X, prior = to_complete_matrix(X, "X"), to_prior(prior)
    check_sold_options(options, X.shape, prior is not None)
    if not np.isfinite(X).all():
        raise ValueError(f"X must be finite, got {X[~np.isfinite(X)][0]}")
    dtype, X, Q = get_result_dtype(X.dtype), X.astype(float), _build_dense_prior(prior, X.shape[1])
    beta = _compute_default_beta(X, rank) if beta is None else beta
    if gamma is None:
        gamma = float(beta * np.sqrt(rank) / (2 * np.linalg.norm(Q))) if Q.any() else 0.0

    S1 = X.T @ X + beta * np.eye(X.shape[1])  # equation 5
    whitening = np.linalg.inv(np.linalg.cholesky(S1))
    E, converged = np.zeros_like(X), False
    objective: list[float] = []
    with ProgressReporter(progress, callback) as reporter:
        while not (converged or reporter.stopped or len(objective) == (max_iter or 2000)):
            S2 = X.T @ (X - E) - gamma * Q  # equation 5
            A = _compute_leading_eigenvectors(S2 @ S2.T, whitening, rank)  # equation 12
            B = np.linalg.solve(A.T @ S1 @ A, A.T @ S2)  # equation 4
            Z = A @ B
            residual = X - X @ Z
            lam = _compute_default_lam(X, residual) if lam is None else lam
            previous_E, E = E, soft_threshold(residual, lam)  # equation 13

            residual_norm, change = (
                float(np.linalg.norm(residual - E)),
                float(np.linalg.norm(E - previous_E)),
            )
            penalties = lam * np.abs(E).sum() + beta / 2 * (Z**2).sum() + gamma * (Z * Q).sum()
            objective.append(residual_norm**2 / 2 + penalties)  # equation 1
            converged = bool(change <= (tol or 1e-8) * np.linalg.norm(X - E))
            if reporter.hook:
                reporter.hook(change, change, residual_norm, rank)
    A, B, E = (factor.astype(dtype) for factor in (A, B, E))
    fit = SoldFit(A, B, E, np.array(objective), lam or 0.0, beta, gamma, converged)
    check_sold_fit(fit, reporter.stopped)
    return fit


def _compute_leading_eigenvectors(left: Array, whitening: Array, count: int) -> Array:
    """Solve ``left @ a = value * S1 @ a``. ``whitening`` is the inverse Cholesky factor of S1."""
    _, vectors = np.linalg.eigh(whitening @ left @ whitening.T)
    return np.asarray(whitening.T @ vectors[:, ::-1][:, :count])


def _compute_default_beta(X: Array, rank: int) -> float:
    squares = np.linalg.svd(X, compute_uv=False)[:rank] ** 2
    return 3 * float(max(squares[-1], 1e-8 * squares[0]) or 1)


def _compute_default_lam(X: Array, residual: Array) -> float:
    magnitudes = np.abs(residual[residual != 0])
    twice_median = 2 * np.quantile(magnitudes, 0.5, method="higher") if magnitudes.size else 0.0
    return float(max(twice_median, 1e-4 * np.sqrt(np.mean(X**2))))


def _build_dense_prior(prior: Prior, n: int) -> Array:
    if prior is None:
        return np.zeros((n, n))
    if isinstance(prior, np.ndarray):
        Q = prior
    elif len(prior) == 2:
        F, G = prior
        if F.shape[1] != len(G):
            raise ValueError(
                f"the prior's factors must have shapes ({n}, q) and (q, {n}), "
                f"got {F.shape} and {G.shape}"
            )
        with np.errstate(all="ignore"):
            Q = F @ G
    else:
        shape, rows, columns, values = prior
        Q = np.zeros(shape)
        Q[rows, columns] = values
    if Q.shape != (n, n):
        raise ValueError(f"the prior must have shape ({n}, {n}), got {Q.shape}")
    if not np.isfinite(Q).all():
        raise ValueError("the prior has entries that are not finite")
    return Q
