"""The SOLD embedding that subspace clustering and video segmentation share."""

from typing import Any

import numpy as np

from .._sold import sold
from .._utils.types import Array

# The embedding converges long before E does.
TOL = 1e-3


def normalise_rows(rows: Array) -> Array:
    """Zero rows stay zero."""
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
    return np.asarray(rows / np.where(lengths > 0, lengths, 1))


def compute_sold_embedding(
    rows: Array, rank: int, max_iter: int, power: float, **options: Any
) -> Array:
    """Return the normalised rows of ``V * S**power``, where ``U S V'`` is the thin SVD of Z."""
    fit = sold(
        rows.T,
        min(rank, *rows.shape),
        tol=TOL,
        progress=False,
        callback=lambda iteration: iteration.number == max_iter,
        **options,
    )
    # The rows of B are orthogonal, so only a rank x rank matrix is left to decompose.
    scaled = (fit.A * np.linalg.norm(fit.B, axis=1)).astype(float, copy=False)
    squares, axes = np.linalg.eigh(scaled.T @ scaled)
    return normalise_rows(normalise_rows(fit.B).T @ (axes * np.maximum(squares, 0) ** (power / 2)))
