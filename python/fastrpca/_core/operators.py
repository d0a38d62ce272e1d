"""The core's operators of Xu et al. (2021). They take validated arguments and return float64."""

import numpy as np

from .. import _native
from .._utils.types import Array


def apply_weighted_svt(matrix: Array, rank: int) -> Array:
    return _native.apply_weighted_svt(_to_float64(matrix), rank)


def apply_soft_threshold(values: Array, thresholds: Array) -> Array:
    shape = np.broadcast_shapes(values.shape, thresholds.shape)
    thresholds = thresholds if thresholds.size == 1 else np.broadcast_to(thresholds, shape)
    entries = np.broadcast_to(_to_float64(values), shape).ravel()
    return _native.apply_soft_threshold(entries, thresholds.ravel()).reshape(shape)


def compute_sparse_weights(sparse: Array, mu: float, lam: float, eps: float) -> Array:
    weights = _native.compute_sparse_weights(_to_float64(sparse).ravel(), mu, lam, eps)
    return weights.reshape(sparse.shape)


def compute_gerschgorin_radii(matrix: Array, is_scaled: bool) -> Array:
    return _native.compute_gerschgorin_radii(_to_float64(matrix), is_scaled)


def select_gerschgorin_rank(radii: Array, sample_count: int) -> int:
    return _native.estimate_gerschgorin_rank(radii, sample_count)


def _to_float64(values: Array) -> Array:
    return values.astype(np.float64, copy=False)
