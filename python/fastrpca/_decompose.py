"""``decompose`` and ``estimate_rank``, which dispatch on the type of the input."""

from typing import Any

from numpy.typing import ArrayLike

from ._core.options import Method, SolverOptions, build_solver_options
from ._core.result import Decomposition, build_decomposition
from ._core.solution import (
    OUTLIER_DEVIATIONS,
    Solution,
    emit_solver_warnings,
    emit_structure_warnings,
)
from ._core.solver import estimate_rank_in_memory, solve_with_progress
from ._shapes import fill_unobserved_slices, fold_input
from ._utils.arrays import is_out_of_core
from ._utils.inputs import to_input_matrix
from ._utils.pickling import set_module
from ._utils.progress import Callback, ProgressReporter
from ._utils.validation import validate_positive


@set_module("fastrpca")
def decompose(
    M: Any,
    *,
    method: Method = "adaptive",
    rank: int | None = None,
    observed: ArrayLike | None = None,
    period: int | None = None,
    outlier_threshold: float = OUTLIER_DEVIATIONS,
    lam: float | None = None,
    tol: float | None = None,
    max_iter: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
    callback: Callback | None = None,
) -> Decomposition:
    """Split a matrix into a low-rank and a sparse part.

    Parameters
    ----------
    M : array_like, Series, DataFrame or DataArray
        Numbers in any units: real, or complex for "adaptive" and "pcp" in memory.
        NaN and masked entries are missing. It is read in place and
        never changed. float32 and integers of up to 16 bits give float32, the rest float64.
        An ``np.memmap``, or a Zarr, HDF5, Dask or lazy xarray array, is read block by block.
        With more than two axes, the first indexes the samples. A 1-D series is detrended, and
        folded into a row per period.
    method : {"adaptive", "xu2021", "pcp", "pssv", "wnnm"}
        The default estimates the rank and the noise. An option that the method does not
        use is an error.
    rank : int, optional
        The rank of L, for "adaptive" and "xu2021". If M needs fewer components, the rest are
        zero. For "pssv", the number of singular values that are not shrunk.
    observed : array_like of bool, optional
        True where M holds data. If both have labels, it is aligned by them.
    period : int, optional
        For a 1-D series: the number of samples after which it repeats. The default is estimated.
    outlier_threshold : float
        The result's ``outliers`` are the entries beyond this many deviations of their noise. It
        does not change L or S.
    lam : float, optional
        The weight of the sparse term, for "xu2021", "pcp" and "pssv". The default is
        ``1 / sqrt(max(M.shape))``.
    tol : float, optional
        The relative accuracy at which to stop: 1e-6 for "adaptive", 1e-5 for "pcp" and 1e-7 for
        the others, or the limit of float32.
    max_iter : int, optional
        The maximum number of iterations: 500, or 5,000 for "pcp".
    threads : int, optional
        The maximum number of threads. The default follows CPU affinity, cgroup limits and
        ``OMP_NUM_THREADS``. It does not change the result.
    progress : bool, optional
        Show a progress bar. By default one appears on a terminal or in a notebook after two
        seconds.
    callback : callable, optional
        Called with an `Iteration` after each one. A true result stops the run.

    Returns
    -------
    Decomposition
        Unpacks as ``low_rank, sparse``. For a matrix on disk or in Dask it is a
        `LazyDecomposition`, which reads M again when ``sparse`` or ``outliers`` is indexed.

    Examples
    --------
    >>> M = np.outer(np.arange(1.0, 9.0), np.arange(1.0, 7.0))
    >>> M[2, 3] = -9999
    >>> L, S = decompose(M)
    >>> print(L[2, 3].round(3), np.argwhere(S))
    12.0 [[2 3]]
    """
    options = build_solver_options(method, rank, lam, tol, max_iter, threads)
    reporter = ProgressReporter(progress, callback)
    outlier_threshold = validate_positive(outlier_threshold, "outlier_threshold")
    # The other methods load a DataArray from its file.
    M, observed, labels, folding = fold_input(M, observed, period, is_lazy=method == "adaptive")
    result: Decomposition
    if is_out_of_core(M):
        matrix, solution = _solve_out_of_core(M, observed, options, reporter)
        result = matrix.build_result(solution)
    else:
        source = to_input_matrix(M, observed, allows_complex=True)
        # Allocated first, so that a matrix too large for memory fails before the solve.
        sparse = source.allocate_output()
        is_series = folding is not None and folding.trend is not None
        postprocess = fill_unobserved_slices if is_series else None
        solution = solve_with_progress(source, options, reporter, postprocess)
        emit_structure_warnings(solution, options.rank)
        result = build_decomposition(source, solution, method, threads, sparse)
    result._set_presentation(labels, folding, outlier_threshold)
    return result


@set_module("fastrpca")
def estimate_rank(M: Any, *, observed: ArrayLike | None = None, threads: int | None = None) -> int:
    """Return the rank that `decompose` would use, without building L or S.

    Examples
    --------
    >>> from fastrpca.datasets import make_matrix
    >>> estimate_rank(make_matrix(200, 100, rank=5, outliers=0.1).M)
    5
    """
    options, reporter = build_solver_options(threads=threads), ProgressReporter(None, None)
    M, observed, *_ = fold_input(M, observed)
    if is_out_of_core(M):
        return len(_solve_out_of_core(M, observed, options, reporter)[1].right)
    source = to_input_matrix(M, observed, allows_complex=True)
    return estimate_rank_in_memory(source, options.threads, reporter)


def _solve_out_of_core(
    M: Any, observed: Any, options: SolverOptions, reporter: ProgressReporter
) -> tuple[Any, Solution]:
    from ._out_of_core import OutOfCoreMatrix

    with reporter:
        matrix = OutOfCoreMatrix(M, observed, options.threads)
        solution = matrix.solve(options, reporter.hook)
    emit_solver_warnings(solution, reporter.stopped)
    emit_structure_warnings(solution, options.rank)
    return matrix, solution
