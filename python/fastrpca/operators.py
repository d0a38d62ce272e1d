"""The operators of Xu et al. (2021), as the solver's core computes them.

They compute in float64. float32 input gives float32 output.
"""

from numpy.typing import ArrayLike

from ._core import operators as core
from ._utils.arrays import get_result_dtype
from ._utils.errors import cast_finite
from ._utils.operator_arguments import (
    validate_gerschgorin_arguments,
    validate_svt_arguments,
    validate_threshold_arguments,
    validate_weight_arguments,
)
from ._utils.types import Array

__all__ = [
    "gerschgorin_radii",
    "gerschgorin_rank",
    "soft_threshold",
    "sparse_weights",
    "weighted_svt",
]


def weighted_svt(Y: ArrayLike, rank: int) -> Array:
    """Weighted singular value thresholding (equations 20 to 22).

    Each of the first ``rank`` singular values ``s`` becomes ``s - next**2 / s``, where ``next``
    is the first discarded singular value.

    Examples
    --------
    >>> weighted_svt(np.diag([4.0, 2.0, 1.0]), 1).diagonal()
    array([3., 0., 0.])
    """
    values, rank = validate_svt_arguments(Y, rank)
    return _cast_like(core.apply_weighted_svt(values, rank), values)


def soft_threshold(X: ArrayLike, threshold: ArrayLike) -> Array:
    """Move each entry towards zero by its threshold (equations 17 and 24).

    Examples
    --------
    >>> soft_threshold([-3.0, 0.5, 2.0], 1.0)
    array([-2.,  0.,  1.])
    """
    values, thresholds = validate_threshold_arguments(X, threshold)
    return _cast_like(core.apply_soft_threshold(values, thresholds), values)


def sparse_weights(S: ArrayLike, mu: float = 1.0, lam: float = 1.0, eps: float = 1e-7) -> Array:
    """The weights ``mu / (lam * (abs(S) + eps))`` of the sparse term (equation 25).

    Examples
    --------
    >>> sparse_weights([0.0, -1.5], eps=0.5)
    array([2. , 0.5])
    """
    values, mu, lam, eps = validate_weight_arguments(S, mu, lam, eps)
    return _cast_like(core.compute_sparse_weights(values, mu, lam, eps), values)


def gerschgorin_radii(M: ArrayLike, scaled: bool = False) -> Array:
    """The Gerschgorin radii of the covariance over M's smaller dimension (equations 7 to 13).

    They are ordered by descending eigenvalue, and there are ``min(M.shape) - 1`` of them. With
    ``scaled``, each is multiplied by its eigenvalue over the norm of all those eigenvalues, as in
    ``method="xu2021"``.
    """
    values, scaled = validate_gerschgorin_arguments(M, scaled)
    return _cast_like(core.compute_gerschgorin_radii(values, scaled), values)


def gerschgorin_rank(M: ArrayLike, scaled: bool = False) -> int:
    """The rank by equation 14, from `gerschgorin_radii`.

    `fastrpca.estimate_rank` is far more reliable.
    """
    values, scaled = validate_gerschgorin_arguments(M, scaled)
    radii = cast_finite(core.compute_gerschgorin_radii(values, scaled), float)
    return core.select_gerschgorin_rank(radii, max(values.shape))


def _cast_like(result: Array, source: Array) -> Array:
    return cast_finite(result, get_result_dtype(source.dtype))
