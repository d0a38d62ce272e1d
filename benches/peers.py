"""The baseline packages, each with its most favourable settings."""

import contextlib
import io
from collections.abc import Callable
from importlib.metadata import version
from typing import Any
from unittest import mock

import numpy as np

from fastrpca._utils.types import Array

IRCUR_OVERSAMPLING, IRCUR_DECAY, IRCUR_TOLERANCE, IRCUR_MAX_ITER = 4, 0.65, 1e-7, 200

# Takes M, the true rank and whether M is noisy, and returns L.
type Solver = Callable[[Array, int, bool], Array]


def solve_fastrpca(M: Array, rank: int, is_noisy: bool, **options: Any) -> Array:
    """Solve without the rank, and build both L and S as the peers do."""
    import fastrpca

    low_rank, _ = fastrpca.decompose(M, progress=False, **options)
    return np.asarray(low_rank)


def solve_pyrpca(M: Array, rank: int, is_noisy: bool) -> Array:
    """Convex PCP by inexact ALM, with its defaults."""
    from pyrpca import rpca_pcp_ialm

    return np.asarray(rpca_pcp_ialm(M, max(M.shape) ** -0.5, verbose=False)[0])


def solve_accaltproj(M: Array, rank: int, is_noisy: bool) -> Array:
    """The package `rpca`, told the true rank.

    It first subtracts the column means, which outliers bias and which ruins exact recovery, so
    that step is turned off. Noisy data gets its default tolerance, exact data a tighter one.
    """
    from rpca import RobustPCA

    model = RobustPCA(n_components=rank, tol=1e-5 if is_noisy else 1e-7, verbose=False)
    no_mean = mock.patch("numpy.mean", lambda X, axis: np.zeros(X.shape[1]))
    with no_mean, contextlib.redirect_stdout(io.StringIO()):
        model.fit(M)
    return np.asarray(model.low_rank_)


def solve_ircur(M: Array, rank: int, max_entry: float) -> tuple[Array, Array]:
    """IRCUR with fixed samples (Cai et al., 2021), told the rank and the largest entry of L.

    It has no Python package. The iterations read only the sampled rows and columns.
    """
    random = np.random.default_rng(0)
    sample_sizes = [min(size, int(IRCUR_OVERSAMPLING * rank * np.log(size))) for size in M.shape]
    rows, columns = (
        np.sort(random.permutation(n)[:k]) for n, k in zip(M.shape, sample_sizes, strict=True)
    )
    row_sample, column_sample = M[rows], M[:, columns]
    tolerance = IRCUR_TOLERANCE * (np.linalg.norm(row_sample) + np.linalg.norm(column_sample))
    left, right = np.zeros((len(M), rank)), np.zeros((rank, M.shape[1]))
    for iteration in range(IRCUR_MAX_ITER):
        threshold = 2 * max_entry * IRCUR_DECAY**iteration
        R, row_error = remove_outliers(row_sample, left[rows] @ right, threshold)
        C, column_error = remove_outliers(column_sample, left @ right[:, columns], threshold)
        if iteration > 0 and row_error + column_error < tolerance:
            break
        U, values, Vt = np.linalg.svd(C[rows], full_matrices=False)
        left, right = C @ (Vt[:rank].T / values[:rank]), U[:, :rank].T @ R
    return build_outputs(M, left, right)


def remove_outliers(sample: Array, fit: Array, threshold: float) -> tuple[Array, float]:
    """Overwrite ``fit`` with ``sample`` where they differ by at most ``threshold``.

    Return it, and the norm of those differences.
    """
    differences = sample - fit
    differences *= np.abs(differences) <= threshold
    fit += differences
    return fit, float(np.linalg.norm(differences))


def build_outputs(M: Array, left: Array, right: Array) -> tuple[Array, Array]:
    """Return L and S from known factors, which is the least work that any solver has."""
    low_rank = left @ right
    return low_rank, M - low_rank


SOLVERS: dict[str, Solver] = {
    "fastrpca": solve_fastrpca,
    "rpca": solve_accaltproj,
    "pyrpca": solve_pyrpca,
}


def describe_versions() -> str:
    return ", ".join(
        f"{name} {version(name)}" for name in (*SOLVERS, "scikit-learn", "numpy", "scipy")
    )
