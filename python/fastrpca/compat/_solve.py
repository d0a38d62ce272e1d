"""The solve that all adapters share, and the original packages' defaults."""

from typing import Any

import numpy as np

from .._core.options import build_solver_options
from .._core.result import Decomposition, build_decomposition
from .._core.solver import solve_with_progress
from .._utils.inputs import InputMatrix
from .._utils.progress import Iteration, ProgressReporter
from .._utils.types import Array
from .._utils.validation import validate_iteration_limit, validate_real

# The duality gaps at which the penalty starts to grow. An original with a fixed penalty converges
# close to the optimum. One whose penalty grows from the first iteration stops further from it.
TIGHT_DUALITY_GAP = 1e-6
LOOSE_DUALITY_GAP = 1e-3


def _get_double_dtype(source: InputMatrix) -> np.dtype[Any]:
    return np.result_type(source.dtype, np.float64)


def _select_observed_values(source: InputMatrix) -> Array:
    values = source.values if source.observed is None else source.values[source.observed]
    return (
        values
        if np.isfinite(values.sum(dtype=_get_double_dtype(source)))
        else values[np.isfinite(values)]
    )


def compute_frobenius_norm(source: InputMatrix) -> float:
    return float(
        np.linalg.norm(
            _select_observed_values(source).astype(_get_double_dtype(source), copy=False)
        )
    )


def compute_default_lam(source: InputMatrix) -> float:
    return float(max(source.values.shape) ** -0.5)


def compute_default_mu(source: InputMatrix) -> float:
    total = np.abs(
        _select_observed_values(source).astype(_get_double_dtype(source), copy=False)
    ).sum()
    return float(source.values.size / (4 * total)) if total else np.inf


def solve_pcp(
    source: InputMatrix,
    lam: float,
    tol: float,
    max_iter: float,
    print_interval: float | None,
    gap: float = TIGHT_DUALITY_GAP,
) -> Decomposition:
    """Solve convex PCP to a relative residual of ``tol``, printing every ``print_interval``.

    The result is unlabelled and in double precision, which the originals' tolerances need.
    """

    def print_iteration(step: Iteration) -> None:
        if step.number == 1 or step.number % interval == 0:
            print(f"iteration {step.number}: rank {step.rank}, residual {step.E_M:.3e}")

    interval = (
        0 if print_interval is None else validate_iteration_limit(print_interval, "iter_print")
    )
    source = source._replace(
        values=source.values.astype(_get_double_dtype(source), copy=False), labels=None
    )
    # With lam=0 the optimum is L = 0, as it is for any lam below 1 / sqrt(m n).
    lam = 0.5 / source.values.size**0.5 if validate_real(lam, "lam") == 0 else lam
    max_iter = validate_iteration_limit(max_iter, "max_iter")
    options = build_solver_options("pcp", lam=lam, tol=gap, max_iter=max_iter)._replace(
        residual_tol=validate_real(tol, "tol")
    )
    solution = solve_with_progress(
        source, options, ProgressReporter(False, print_iteration if interval else None)
    )
    return build_decomposition(source, solution, "pcp", None)
