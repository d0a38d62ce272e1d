"""The reference ``decompose``: runs a method on the tall view of M, and builds the same result."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._core.complex_matrices import COMPLEX_METHODS, solve_complex
from .._core.data_scale import emit_scale_warning
from .._core.options import Method, SolverOptions, build_solver_options
from .._core.result import Decomposition
from .._core.solution import Solution, emit_solver_warnings, emit_structure_warnings
from .._utils.errors import raise_on_overflow
from .._utils.inputs import InputMatrix, to_input_matrix
from .._utils.pickling import set_module
from .._utils.progress import Callback, IterationHook, ProgressReporter
from .._utils.types import Array
from ._adaptive import prefers_transpose
from ._iterate import Params
from ._methods import METHODS
from ._validation import check_solver_options


class ReferenceDecomposition(Decomposition):
    """Builds L and its SVD in NumPy. Pickles of release 0.1.0 name this class and module."""

    def __reduce__(self) -> tuple[Any, ...]:
        return object.__new__, (Decomposition,), self.__getstate__()

    @raise_on_overflow()
    def _build_low_rank(self) -> Array:
        return np.asarray(self._solution.left @ self._solution.right, self.dtype)

    def _compute_svd(self) -> tuple[Array, Array, Array]:
        U, s, Vt = np.linalg.svd(self._solution.left @ self._solution.right, full_matrices=False)
        U, s, Vt = U[:, : self.rank], s[: self.rank], Vt[: self.rank]
        leading = np.argmax(np.abs(Vt) >= 0.999 * np.abs(Vt).max(1, keepdims=True), 1)
        signs = np.sign(Vt[np.arange(self.rank), leading])
        return U * signs, s, Vt / signs[:, None]


@set_module("fastrpca.reference")
@raise_on_overflow()
def decompose(
    M: Any,
    *,
    method: Method = "adaptive",
    rank: int | None = None,
    observed: ArrayLike | None = None,
    lam: float | None = None,
    tol: float | None = None,
    max_iter: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
    callback: Callback | None = None,
) -> Decomposition:
    """As `fastrpca.decompose`. It computes in float64 and leaves the threads to NumPy."""
    options = build_solver_options(method, rank, lam, tol, max_iter, threads)
    source = to_input_matrix(M, observed, allows_complex=method in COMPLEX_METHODS)
    check_solver_options(options, source.values.shape)
    for row, column in np.argwhere(np.isinf(_mark_missing_entries(source)))[:1]:
        raise ValueError(f"M[{row}, {column}] is infinite; set it to NaN to mark it as missing")

    emit_scale_warning(source, method)
    with ProgressReporter(progress, callback) as reporter:
        # The default method is defined on the real form, and "pcp" on the complex matrix itself.
        if source.dtype.kind == "c" and method == "adaptive":
            solution = solve_complex(_solve_matrix, source, options, reporter.hook)
        else:
            solution = _solve_matrix(source, options, reporter.hook)
    residual = _mark_missing_entries(source) - solution.left @ solution.right
    sparse = np.where(np.abs(residual) > np.outer(*solution.zero_tolerance), residual, 0)
    emit_solver_warnings(solution, reporter.stopped)
    emit_structure_warnings(solution, rank)
    return ReferenceDecomposition(solution, source, sparse.astype(source.dtype), method, None)


def _mark_missing_entries(source: InputMatrix) -> Array:
    """Return a copy of M in double precision, with NaN where it is not observed."""
    values = source.values.astype(np.result_type(source.dtype, float))
    if source.observed is not None:
        values[~source.observed] = np.nan
    return values


def _solve_matrix(source: InputMatrix, options: SolverOptions, hook: IterationHook) -> Solution:
    values = _mark_missing_entries(source)
    is_transposed = len(values) < values.shape[1]
    if len(values) == values.shape[1] and options.method == "adaptive":
        is_transposed = prefers_transpose(values)
    tall, epsilon = values.T if is_transposed else values, float(np.finfo(source.dtype).eps)
    solution = _solve_tall(tall, options, epsilon, hook)
    if is_transposed:
        solution = _transpose_solution(solution)

    padding = max((options.rank or 0) - len(solution.right), 0)
    left = np.pad(solution.left, [(0, 0), (0, padding)])
    right = np.pad(solution.right, [(0, padding), (0, 0)])
    empty_rows, empty_columns = (np.flatnonzero(np.isnan(values).all(axis)) for axis in (1, 0))
    left[empty_rows], right[:, empty_columns] = 0, 0
    return solution._replace(
        left=left, right=right, empty_rows=empty_rows.tolist(), empty_columns=empty_columns.tolist()
    )


def _solve_tall(M: Array, options: SolverOptions, epsilon: float, hook: IterationHook) -> Solution:
    method, rank = METHODS[options.method], options.rank
    if options.method == "pssv" and rank is None:
        rank = len(_solve_tall(M, build_solver_options(), epsilon, None).right)
    lam, tol = options.lam or len(M) ** -0.5, options.tol or method.tol
    return method.solve(
        M, Params(rank, lam, tol, options.max_iter or method.max_iter, epsilon), hook
    )


def _transpose_solution(solution: Solution) -> Solution:
    return solution._replace(
        left=solution.right.T,
        right=solution.left.T,
        noise=solution.noise[::-1],
        zero_tolerance=solution.zero_tolerance[::-1],
        is_transposed=True,
    )
