"""A solver's output, and what follows from it without the core."""

from typing import Any, NamedTuple, Self

import numpy as np

from .._utils.types import Array
from .._utils.warnings import (
    MissingDataWarning,
    StructureWarning,
    emit_convergence_warning,
    emit_warning,
)
from .model import Model

# One Gaussian entry in 50,000 exceeds this, and 95% of outliers of 6 deviations do.
OUTLIER_DEVIATIONS = 4.25
# Entries per block in `find_outliers`, so that it needs no temporary as large as M.
BLOCK_ENTRIES = 1 << 16


class Solution(NamedTuple):
    """L as ``left @ right``, with the solver's diagnostics.

    ``noise`` and ``zero_tolerance`` are outer products, stored as a row and a column factor.
    Residuals below ``zero_tolerance`` are solver error, and are zero in S.
    """

    left: Array
    right: Array
    noise: tuple[Array, Array]
    zero_tolerance: tuple[Array, Array]
    empty_rows: list[int]
    empty_columns: list[int]
    history: list[tuple[float, float, float, int]]
    converged: bool
    gap: float | None
    model: Model | None = None
    # Whether the model's columns are the rows of M.
    is_transposed: bool = False
    # The number of observed entries in each of the model's columns.
    observed_counts: Array | None = None

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        """Invert `to_fields`."""
        model = fields.get("model")
        return cls(**fields)._replace(model=Model(**model) if model else None)

    def to_fields(self) -> dict[str, Any]:
        """Return the fields as built-in types and arrays."""
        return self._asdict() | {"model": self.model and self.model._asdict()}

    @property
    def factors(self) -> tuple[Array, Array]:
        return self.left, self.right

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.left), self.right.shape[1]


def mask_empty_slices(low_rank: Array, solution: Solution) -> Array:
    """Set the rows and columns that have no observed entry to NaN, in place."""
    if solution.empty_rows or solution.empty_columns:
        low_rank[solution.empty_rows] = low_rank[:, solution.empty_columns] = np.nan
    return low_rank


def find_outliers(sparse: Array, row_noise: Array, column_noise: Array, threshold: float) -> Array:
    """Return where ``sparse`` exceeds ``threshold`` times the noise."""
    if sparse.flags.f_contiguous and not sparse.flags.c_contiguous:
        return find_outliers(sparse.T, column_noise, row_noise, threshold).T
    outliers = np.empty(sparse.shape, bool)
    step = max(1, BLOCK_ENTRIES // max(1, sparse.shape[1]))
    for start in range(0, len(sparse), step):
        rows = slice(start, start + step)
        with np.errstate(over="ignore"):
            bounds = np.outer(threshold * row_noise[rows], column_noise)
        np.greater(np.abs(sparse[rows]), bounds, out=outliers[rows])
    return outliers


def compute_z_scores(sparse: Array, row_noise: Array, column_noise: Array) -> Array:
    """Return ``sparse`` over the noise. Without noise, that is zero or infinite."""
    if sparse.flags.f_contiguous and not sparse.flags.c_contiguous:
        return compute_z_scores(sparse.T, column_noise, row_noise).T
    z_scores = np.empty(sparse.shape, sparse.dtype)
    step = max(1, BLOCK_ENTRIES // max(1, sparse.shape[1]))
    for start in range(0, len(sparse), step):
        rows = slice(start, start + step)
        with np.errstate(all="ignore"):
            np.divide(sparse[rows], np.outer(row_noise[rows], column_noise), out=z_scores[rows])
        np.copyto(z_scores[rows], 0, where=np.isnan(z_scores[rows]))
    return z_scores


def emit_solver_warnings(solution: Solution, stopped: bool) -> None:
    """Warn of reaching ``max_iter``, unless the callback ``stopped``, and of all-NaN slices."""
    if not (solution.converged or stopped):
        emit_convergence_warning(len(solution.history))
    for indices, axis in (solution.empty_rows, "row"), (solution.empty_columns, "column"):
        if indices:
            more = f" and {len(indices) - 1} more" if len(indices) > 1 else ""
            emit_warning(
                f"no entry is observed in {axis} {indices[0]}{more}; low_rank is NaN there",
                MissingDataWarning,
            )


def emit_rank_zero_warning() -> None:
    emit_warning(
        "no low-rank structure exceeds the noise level: the rank is 0 and sparse equals M",
        StructureWarning,
    )


def emit_structure_warnings(solution: Solution, requested_rank: int | None) -> None:
    """Warn if the solver converged on noisy data to rank 0, or to one that it cannot verify."""
    if not (solution.converged and solution.noise[1].any()):
        return
    if len(solution.right) == 0:
        emit_rank_zero_warning()
    elif requested_rank is None and (model := solution.model) is not None:
        count, feature_count = len(model.loadings), int(model.is_varying.sum())
        # Beyond Ledermann's bound, the model has more parameters than the covariance matrix.
        if (feature_count - count) ** 2 < feature_count + count and count < feature_count:
            emit_warning(
                f"{feature_count} noisy features are too few to tell {count} component(s) from "
                "unequal noise, so the rank may be wrong; pass rank if you know it",
                StructureWarning,
            )
