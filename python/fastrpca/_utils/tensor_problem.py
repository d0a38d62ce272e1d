"""The arguments and results of ``robust_pca``, which `fastrpca.compat` and the reference share."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .arrays import get_result_dtype, to_numeric_array
from .errors import cast_finite
from .memory import require_memory
from .types import Array
from .validation import validate_iteration_limit, validate_positive, validate_real
from .warnings import ConvergenceWarning, emit_warning


class TensorOptions(NamedTuple):
    """The core's ``TensorSettings``. It reads the fields by name."""

    tol: float
    sparse_weight: float
    low_rank_weight: float
    initial_penalty: float
    max_penalty: float
    penalty_growth: float
    max_iter: int


# Takes finite float64 or complex128 values, the weights of their entries, and the options. Returns
# D, E, the residual norms, and whether it converged.
type TensorSolver = Callable[
    [Array, Array | None, TensorOptions], tuple[Array, Array, list[float], bool]
]


def build_tensor_options(
    tol: Any, reg_E: Any, reg_J: Any, mu_init: Any, mu_max: Any, learning_rate: Any, n_iter_max: Any
) -> TensorOptions:
    for name, value in ("tol", tol), ("reg_E", reg_E), ("reg_J", reg_J):
        if not 0 <= validate_real(value, name) < np.inf:
            raise ValueError(f"{name} must be finite and not negative, got {value}")
    return TensorOptions(
        float(tol),
        float(reg_E),
        float(reg_J),
        validate_positive(mu_init, "mu_init"),
        # Any larger penalty makes every threshold zero.
        validate_positive(min(validate_real(mu_max, "mu_max"), 1e300), "mu_max"),
        validate_positive(learning_rate, "learning_rate"),
        validate_iteration_limit(n_iter_max, "n_iter_max"),
    )


def run_tensor_solver(
    solve: TensorSolver, X: Any, mask: Any, options: TensorOptions, return_errors: Any, verbose: Any
) -> tuple[Any, ...]:
    """Validate X and ``mask``, call ``solve``, and return what tensorly returns."""
    source = to_numeric_array(X, "X", allows_complex=True)
    if source.ndim == 0 or source.size == 0:
        raise ValueError(f"X must have at least one axis and one entry, got shape {source.shape}")
    dtype = np.result_type(get_result_dtype(source.dtype), np.float64)
    # X, its weights, D, E, a multiplier, and two arrays per mode.
    require_memory((5 + 2 * source.ndim) * source.size * dtype.itemsize, "robust_pca")
    values, weights = np.ascontiguousarray(source, dtype), _to_weights(mask, source.shape)
    is_missing = ~np.isfinite(values)
    if is_missing.any():
        weights = np.ones(values.shape) if weights is None else weights
        for index in np.argwhere(np.isinf(values) & (weights > 0))[:1]:
            raise ValueError(f"X{index.tolist()} is infinite; set it to NaN to mark it as missing")
        values, weights = np.where(is_missing, 0, values), np.where(is_missing, 0, weights)

    low_rank, sparse, residual_norms, converged = solve(values, weights, options)
    sparse[is_missing] = 0
    parts = [cast_finite(part, get_result_dtype(source.dtype)) for part in (low_rank, sparse)]
    if not converged:
        message = f"stopped at n_iter_max={options.max_iter} before converging; raise it or tol"
        emit_warning(message, ConvergenceWarning)
    elif verbose:
        print(f"converged in {len(residual_norms)} iterations")
    return (*parts, residual_norms) if return_errors else tuple(parts)


def _to_weights(mask: Any, shape: tuple[int, ...]) -> Array | None:
    if mask is None:
        return None
    weights = to_numeric_array(mask, "mask")
    if (is_invalid := ~((weights >= 0) & (weights < np.inf))).any():
        raise ValueError(f"mask must be finite and not negative, got {weights[is_invalid][0]}")
    try:
        return np.ascontiguousarray(np.broadcast_to(weights, shape), float)
    except ValueError:
        raise ValueError(f"mask has shape {weights.shape}, but X has shape {shape}") from None
