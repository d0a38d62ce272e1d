"""The core's solver, for a matrix that it can read in place."""

from collections.abc import Callable

from .. import _native
from .._utils.inputs import InputMatrix
from .._utils.progress import IterationHook, ProgressReporter
from .._utils.warnings import emit_convergence_warning
from .complex_matrices import solve_complex
from .data_scale import emit_scale_warning
from .options import SolverOptions, build_solver_options
from .solution import (
    Solution,
    emit_rank_zero_warning,
    emit_solver_warnings,
    emit_structure_warnings,
)

# Above this dimension the solver's freed state takes tens of megabytes, which S and L can reuse.
MIN_DIMENSION_TO_TRIM_HEAP = 100_000


def check_solver_options(options: SolverOptions, shape: tuple[int, ...]) -> None:
    """Raise ValueError if an option is out of range for ``shape``, or unused by the method."""
    _native.validate_options(options, shape)


def solve_in_memory(
    source: InputMatrix,
    options: SolverOptions,
    hook: IterationHook,
    *,
    keeps_orientation: bool = False,
) -> Solution:
    """Solve without emitting warnings.

    With ``keeps_orientation``, the default method's features are the columns even of a wide matrix.
    """
    fields = _native.decompose(source.values, source.observed, options, keeps_orientation, hook)
    if max(source.values.shape) > MIN_DIMENSION_TO_TRIM_HEAP:
        from .._utils.memory import release_freed_memory

        release_freed_memory()
    return Solution.from_fields(fields)


def solve_with_progress(
    source: InputMatrix,
    options: SolverOptions,
    reporter: ProgressReporter,
    postprocess: Callable[[Solution], Solution] | None = None,
) -> Solution:
    """Solve under ``reporter``, and emit the warnings that apply after ``postprocess``."""
    emit_scale_warning(source, options.method)
    with reporter:
        if source.dtype.kind == "c":
            # So that an error names the rank and the shape of M, not those of its real form.
            check_solver_options(options, source.values.shape)
            solution = solve_complex(solve_in_memory, source, options, reporter.hook)
        else:
            solution = solve_in_memory(source, options, reporter.hook)
    if postprocess is not None:
        solution = postprocess(solution)
    emit_solver_warnings(solution, reporter.stopped)
    return solution


def estimate_rank_in_memory(
    source: InputMatrix, threads: int | None, reporter: ProgressReporter
) -> int:
    """Return the default method's rank, and emit the warnings that concern it."""
    if source.dtype.kind == "c":
        solution = solve_with_progress(source, build_solver_options(threads=threads), reporter)
        emit_structure_warnings(solution, None)
        return len(solution.right)
    with reporter:
        rank, is_exact, iteration_count, has_converged = _native.estimate_rank(
            source.values, source.observed, threads, reporter.hook
        )
    if not has_converged:
        emit_convergence_warning(iteration_count)
    elif rank == 0 and not is_exact:
        emit_rank_zero_warning()
    return rank
