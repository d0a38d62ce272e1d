"""Robust PCA of a tensor, by the sum of the nuclear norms of its unfoldings."""

from typing import Any

import numpy as np
from numpy.linalg import norm

from .._utils.errors import raise_on_overflow
from .._utils.pickling import set_module
from .._utils.tensor_problem import TensorOptions, build_tensor_options, run_tensor_solver
from .._utils.types import Array
from ._admm.common import apply_svt
from .operators import soft_threshold


@set_module("fastrpca.reference")
def robust_pca(
    X: Any,
    mask: Any = None,
    tol: float = 1e-6,
    reg_E: float = 1.0,
    reg_J: float = 1.0,
    mu_init: float = 1e-4,
    mu_max: float = 1e10,
    learning_rate: float = 1.1,
    n_iter_max: int = 100,
    return_errors: bool = False,
    verbose: int = 1,
) -> tuple[Any, ...]:
    """As `fastrpca.compat.robust_pca`, with an exact SVD of each unfolding."""
    options = build_tensor_options(tol, reg_E, reg_J, mu_init, mu_max, learning_rate, n_iter_max)
    return run_tensor_solver(_solve_tensor, X, mask, options, return_errors, verbose)


@raise_on_overflow()
def _solve_tensor(
    X: Array, weights: Array | None, options: TensorOptions
) -> tuple[Array, Array, list[float], bool]:
    """``copies[i]`` is D with a low-rank unfolding i. The multipliers are divided by mu."""
    sparse_weights = options.sparse_weight * (1 if weights is None else weights)
    D = E = multiplier = np.zeros_like(X)
    copy_multipliers = np.zeros((X.ndim, *X.shape), X.dtype)
    mu, residual_norms, converged = options.initial_penalty, list[float](), False
    while not converged and len(residual_norms) < options.max_iter:
        targets, threshold = D + copy_multipliers, options.low_rank_weight / mu
        copies = np.stack([_shrink_unfolding(Z, i, threshold) for i, Z in enumerate(targets)])
        D = (X - E + multiplier + np.sum(copies - copy_multipliers, axis=0)) / (X.ndim + 1)
        E = soft_threshold(X - D + multiplier, sparse_weights / mu)
        previous_mu, mu = mu, min(mu * options.penalty_growth, options.max_penalty)
        multiplier = (multiplier + X - D - E) * (previous_mu / mu)
        copy_multipliers = (copy_multipliers + D - copies) * (previous_mu / mu)
        norms = [float(norm(residual)) for residual in (X - D - E, *(copies - D))]
        residual_norms.append(norms[0])
        converged = len(residual_norms) > 2 and max(norms) <= options.tol
    return D, E, residual_norms, converged


def _shrink_unfolding(Z: Array, mode: int, threshold: float) -> Array:
    slices = np.moveaxis(Z, mode, 0)
    left, right, _ = apply_svt(slices.reshape(len(slices), -1), lambda s: s - threshold)
    return np.asarray(np.moveaxis((left @ right).reshape(slices.shape), 0, mode))
