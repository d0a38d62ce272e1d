"""The function of ``tensorly.decomposition``."""

from typing import Any

from .._core.tensor import solve_tensor
from .._utils.pickling import set_module
from .._utils.tensor_problem import build_tensor_options, run_tensor_solver


@set_module("fastrpca.compat")
def robust_pca(
    X: Any,
    mask: Any = None,
    tol: float = 1e-6,
    reg_E: float = 1.0,
    reg_J: float = 1.0,
    mu_init: float = 1e-4,
    mu_max: float = 1e10,
    learning_rate: float = 1.1,
    n_iter_max: int = 100,
    return_errors: bool = False,
    verbose: int = 1,
) -> tuple[Any, ...]:
    """As in tensorly, with the same iterates: split an array of any number of axes into D + E.

    It minimises ``reg_J`` times the sum of the nuclear norms of D's unfoldings, plus ``reg_E``
    times the l1 norm of E.

    Parameters
    ----------
    X : array_like
        Real or complex. NaN is missing.
    mask : array_like, optional
        The weight of each entry in the l1 norm: 1 where it is observed, 0 where it is missing.
    tol : float
        The absolute Frobenius norm of the constraints' residuals at which to stop.
    reg_E, reg_J : float
        The weights. For a matrix, ``reg_E = 2 / sqrt(max(X.shape))`` gives the usual convex PCP.
    mu_init, mu_max, learning_rate : float
        The first penalty, its upper bound, and its growth in each iteration.
    n_iter_max : int
        The maximum number of iterations.
    return_errors : bool
        Also return the list of the norms of X - D - E.
    verbose : int
        Print a line on convergence.

    Returns
    -------
    D, E : ndarray
        Of X's shape. Followed by the list of norms if ``return_errors``.
    """
    options = build_tensor_options(tol, reg_E, reg_J, mu_init, mu_max, learning_rate, n_iter_max)
    return run_tensor_solver(solve_tensor, X, mask, options, return_errors, verbose)
