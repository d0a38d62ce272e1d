"""Runs the iterates of an ADMM method, and estimates the noise of the last one."""

from collections.abc import Callable

import numpy as np
from numpy.linalg import norm

from ..._core.solution import Solution
from ..._utils.progress import IterationHook
from ..._utils.types import Array
from .._iterate import (
    Iterates,
    Params,
    compute_nan_median,
    estimate_global_scale,
    estimate_noise_scales,
)

# The other entries of a degenerate row may be outliers.
MIN_EQUAL_FRACTION = 0.7


def select_included_rows(M: Array, min_count: int) -> Array:
    """Exclude rows that hold one value or repeat their predecessor, unless nearly all do."""
    observed_counts = np.isfinite(M).sum(1)
    constant_counts = (compute_nan_median(M, 1) == M).sum(1)
    repeat_counts = np.append(0, (M[1:] == M[:-1]).sum(1))
    is_included = np.maximum(constant_counts, repeat_counts) <= MIN_EQUAL_FRACTION * observed_counts
    is_included |= observed_counts <= 2
    return np.asarray(is_included | (is_included.sum() < max(min_count, 0.05 * len(M))))


def solve_admm(
    generate_iterates: Callable[[Array, Params], Iterates],
    M: Array,
    params: Params,
    hook: IterationHook,
) -> Solution:
    """Solve a tall M. The history holds equations 27 to 29 and the rank of each iterate."""
    history: list[tuple[float, float, float, int]] = []
    previous_L = previous_residual = np.zeros(1)
    for last in generate_iterates(M, params):
        L, residual = last.left @ last.right, last.residual
        E_L, E_S = norm(L - previous_L), norm(L - previous_L + residual - previous_residual)
        history.append((float(E_L), float(E_S), float(norm(residual)), len(last.right)))
        previous_L, previous_residual = L, residual
        is_stopped = hook is not None and hook(*history[-1])
        if last.converged or is_stopped or len(history) == params.max_iter:
            break

    magnitudes = np.abs(M) if np.iscomplexobj(M) else M
    scale = estimate_global_scale(magnitudes)
    low_rank_rms = float(np.sqrt(np.mean(np.abs(L / scale) ** 2))) * scale
    error = min(30 * np.sqrt(np.mean(np.abs(residual) ** 2)), 10 * params.tol * low_rank_rms)
    zero_tolerance = max(error * bool(last.converged), 30 * params.epsilon * low_rank_rms)
    sparse = np.where(np.abs(M - L) <= zero_tolerance, 0, M - L)
    rows = select_included_rows(magnitudes, 8)
    is_included = np.outer(rows, select_included_rows(magnitudes[rows].T, 4))
    return Solution(
        last.left,
        last.right,
        noise=estimate_noise_scales(np.where(is_included, sparse, np.nan)),
        zero_tolerance=(np.ones(len(M)), np.full(M.shape[1], zero_tolerance)),
        empty_rows=[],
        empty_columns=[],
        history=history,
        converged=bool(last.converged),
        gap=last.gap if last.converged else None,
    )
