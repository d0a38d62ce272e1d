"""The function of the package pyrpca."""

from typing import Any

from .._utils.inputs import to_input_matrix
from .._utils.pickling import set_module
from .._utils.types import Array
from .._utils.validation import validate_real
from ._solve import (
    LOOSE_DUALITY_GAP,
    solve_pcp,
)


@set_module("fastrpca.compat")
def rpca_pcp_ialm(
    observations: Any,
    sparsity_factor: float,
    max_iter: float = 1000,
    mu: float | None = None,
    mu_upper_bound: float | None = None,
    rho: float = 1.5,
    tol: float = 1e-7,
    verbose: bool = True,
) -> tuple[Array, Array]:
    """As in ``pyrpca``. ``mu``, ``mu_upper_bound`` and ``rho`` are accepted and ignored."""
    source = to_input_matrix(observations, name="observations", allows_complex=True)
    lam = validate_real(sparsity_factor, "sparsity_factor")
    result = solve_pcp(source, lam, tol, max_iter, 1 if verbose else None, LOOSE_DUALITY_GAP)
    return result.low_rank, result.sparse
