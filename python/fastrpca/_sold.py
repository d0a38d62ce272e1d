"""``sold``: the solver of Li et al. (2015)."""

from typing import Any

from ._core.sold import (
    SoldFit,
    build_sold_options,
    check_sold_fit,
    solve_sold,
    to_complete_matrix,
    to_prior,
)
from ._utils.pickling import set_module
from ._utils.progress import Callback, ProgressReporter


@set_module("fastrpca")
def sold(
    X: Any,
    rank: int,
    *,
    lam: float | None = None,
    beta: float | None = None,
    gamma: float | None = None,
    prior: Any = None,
    tol: float | None = None,
    max_iter: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
    callback: Callback | None = None,
) -> SoldFit:
    """Represent the columns of X as combinations of one another, by a low-rank ``Z = A @ B``.

    It minimises equation 1 of Li et al. (2015), with Q the prior:

        ‖X - X Z - E‖² / 2  +  lam ‖E‖₁  +  beta ‖Z‖² / 2  +  gamma trace(Z.T @ Q)

    Parameters
    ----------
    X : array_like of shape (d, n)
        A sample per column, without missing entries. It is used as given.
    rank : int
        The rank of Z: at most ``min(d, n)``, or n with a prior.
    lam : float, optional
        The default is twice the median residual of the first iteration.
    beta : float, optional
        The default is three times the square of singular value number ``rank`` of X.
    gamma : float, optional
        The default is ``beta * sqrt(rank) / (2 * norm(Q))``.
    prior : array_like, SciPy sparse matrix or tuple, optional
        Q, n x n. A large entry says that two samples do not belong together. A tuple ``(F, G)``
        stands for ``F @ G``, with shapes (n, q) and (q, n).
    tol : float, optional
        Stop when E changes by less than this fraction of X - E: 1e-8, or the limit of float32.
    max_iter : int, optional
        The maximum number of iterations: 2,000.
    threads : int, optional
        As for `decompose`.
    progress : bool, optional
        As for `decompose`.
    callback : callable, optional
        As for `decompose`. Its ``E_L`` and ``E_S`` are both the change in E.

    Examples
    --------
    >>> from fastrpca.datasets import make_subspaces
    >>> X = make_subspaces(300, 30, subspaces=3, dimension=4, noise=0.05).X.T
    >>> fit = sold(X, rank=12)
    >>> fit.A.shape, fit.B.shape, fit.converged
    ((300, 12), (12, 300), True)
    """
    options = build_sold_options(rank, lam, beta, gamma, tol, max_iter, threads)
    samples = to_complete_matrix(X, "X").T
    with ProgressReporter(progress, callback) as reporter:
        fit = solve_sold(samples, to_prior(prior), options, reporter.hook)
    check_sold_fit(fit, reporter.stopped)
    return fit
