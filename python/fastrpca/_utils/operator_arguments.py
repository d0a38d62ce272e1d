"""Argument checks that `fastrpca.operators` and `fastrpca.reference` share.

Each function takes the arguments of one operator and returns them as validated arrays and scalars.
"""

import numpy as np
from numpy.typing import ArrayLike

from .arrays import to_numeric_array
from .inputs import to_input_matrix
from .types import Array
from .validation import validate_integer, validate_positive


def validate_svt_arguments(Y: ArrayLike, rank: int) -> tuple[Array, int]:
    values = _validate_finite(to_input_matrix(Y, name="Y").values, "Y")
    if (rank := validate_integer(rank, "rank", 0)) > min(values.shape):
        raise ValueError(f"rank must be between 0 and {min(values.shape)}, got {rank}")
    return values, rank


def validate_threshold_arguments(X: ArrayLike, threshold: ArrayLike) -> tuple[Array, Array]:
    values = to_numeric_array(X, "X")
    thresholds = to_numeric_array(threshold, "threshold").astype(np.float64)
    if not (thresholds >= 0).all():
        raise ValueError(f"threshold must not be negative, got {thresholds.min()}")
    try:
        np.broadcast_shapes(values.shape, thresholds.shape)
    except ValueError:
        raise ValueError(
            f"X has shape {values.shape}, but threshold has shape {thresholds.shape}"
        ) from None
    return _validate_finite(values, "X"), thresholds


def validate_weight_arguments(
    S: ArrayLike, mu: float, lam: float, eps: float
) -> tuple[Array, float, float, float]:
    values = _validate_finite(to_numeric_array(S, "S"), "S")
    mu, lam = validate_positive(mu, "mu"), validate_positive(lam, "lam")
    return values, mu, lam, validate_positive(eps, "eps")


def validate_gerschgorin_arguments(M: ArrayLike, scaled: bool) -> tuple[Array, bool]:
    if not isinstance(scaled, bool | np.bool_):
        raise TypeError(f"scaled must be True or False, got {scaled!r}")
    return _validate_finite(to_input_matrix(M).values, "M"), bool(scaled)


def _validate_finite(values: Array, name: str) -> Array:
    if not np.isfinite(values).all():
        raise ValueError(f"{name} must be finite, got {values[~np.isfinite(values)][0]}")
    return values
