"""The operators of Xu et al. (2021), by the paper's equation numbers."""

import numpy as np
from numpy.typing import ArrayLike

from .._utils.types import Array


def gerschgorin_radii(M: ArrayLike, scaled: bool = False) -> Array:
    """Equations 7 to 13, over the smaller dimension. ``scaled`` shrinks the radii of noise."""
    M = np.asarray(M, float)
    covariance = M @ M.T if M.shape[0] < M.shape[1] else M.T @ M
    eigenvalues, vectors = np.linalg.eigh(covariance[:-1, :-1])
    factors = eigenvalues / (np.hypot.reduce(eigenvalues) or 1) if scaled else 1
    return np.asarray(np.abs(factors * (vectors.T @ covariance[:-1, -1]))[::-1])


def compute_gerschgorin_factor(sample_count: int) -> float:
    """D in equation 14."""
    return float(2.3 / np.log(max(sample_count, 2)))


def gerschgorin_rank(M: ArrayLike, scaled: bool = False) -> int:
    """Equation 14: the number of radii before the first below D times their mean."""
    radii = gerschgorin_radii(M, scaled)
    small = radii * len(radii) < compute_gerschgorin_factor(max(np.shape(M))) * radii.sum()
    return int(np.argmax(np.append(small, True)))


def shrink_singular_values(values: Array, first_discarded: float) -> Array:
    """Equation 22."""
    ratios = np.divide(first_discarded, values, out=np.zeros_like(values), where=values > 0)
    return np.asarray(np.maximum(values - first_discarded * ratios, 0))


def weighted_svt(Y: ArrayLike, rank: int) -> Array:
    """Equations 20 to 22."""
    U, s, Vt = np.linalg.svd(np.asarray(Y, float), full_matrices=False)
    kept = shrink_singular_values(s[:rank], s[rank] if rank < len(s) else 0)
    return np.asarray(U[:, :rank] * kept @ Vt[:rank])


def soft_threshold(X: ArrayLike, threshold: ArrayLike) -> Array:
    """Equations 17 and 24."""
    X = np.asarray(X)
    return np.asarray(np.sign(X) * np.maximum(np.abs(X) - np.asarray(threshold), 0))


def sparse_weights(S: ArrayLike, mu: float = 1.0, lam: float = 1.0, eps: float = 1e-7) -> Array:
    """Equation 25."""
    return np.asarray(mu / (lam * (np.abs(np.asarray(S)) + eps)))
