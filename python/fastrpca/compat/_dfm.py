"""The function of dfm/pcp."""

from typing import Any

import numpy as np

from .._utils.inputs import to_input_matrix
from .._utils.pickling import set_module
from .._utils.types import Array
from ._solve import (
    compute_default_lam,
    solve_pcp,
)


@set_module("fastrpca.compat")
def pcp(
    M: Any,
    delta: float = 1e-6,
    mu: float | None = None,
    maxiter: float = 500,
    verbose: bool = False,
    missing_data: bool = True,
    svd_method: str = "approximate",
    **svd_args: Any,
) -> tuple[Array, Array, tuple[Array, Array, Array]]:
    """As in dfm/pcp: L, S and the thin SVD of L. Entries that are not finite are missing.

    ``mu``, ``svd_method`` and ``svd_args`` are accepted and ignored.
    """
    if svd_method not in ("approximate", "exact", "sparse"):
        raise ValueError(
            f"svd_method must be 'approximate', 'exact' or 'sparse', got {svd_method!r}"
        )
    source = to_input_matrix(M, allows_complex=True)
    finite = np.isfinite(source.values)
    if not finite.all():
        if not missing_data:
            raise ValueError("M has entries that are not finite, and missing_data is False")
        source = source._replace(
            observed=finite if source.observed is None else finite & source.observed
        )
    result = solve_pcp(source, compute_default_lam(source), delta, maxiter, 1 if verbose else None)
    return result.low_rank, result.sparse, (result.U, result.s, result.Vt)
