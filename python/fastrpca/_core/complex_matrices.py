"""Complex matrices, which the core solves in a real form.

The real form has the block ``[[a, -b], [b, a]]`` for each entry a + ib. It has every singular value
twice, so its rank is double, and its Frobenius norm is √2 times that of the complex matrix.
"""

from collections.abc import Callable

import numpy as np

from .._utils.inputs import InputMatrix
from .._utils.memory import require_memory
from .._utils.progress import IterationHook
from .._utils.types import Array
from .options import SolverOptions
from .solution import Solution

# M is multiplied by this first. If M is real up to rounding, half of its real form would otherwise
# be rounding error, which the medians of the scale and the noise would measure.
PHASE_SHIFT = complex(np.exp(1j))

COMPLEX_METHODS = ("adaptive", "pcp")

type RealSolver = Callable[[InputMatrix, SolverOptions, IterationHook], Solution]
type HistoryRow = tuple[float, float, float, int]


def solve_complex(
    solve: RealSolver, source: InputMatrix, options: SolverOptions, hook: IterationHook
) -> Solution:
    """Call ``solve`` on the real form of ``source``, and return a solution with complex factors."""
    if options.method not in COMPLEX_METHODS:
        raise TypeError(f"method {options.method!r} takes real numbers, got complex numbers")
    shape = source.values.shape
    if options.method == "adaptive" and (min(shape) == 1 or max(shape) == 2):
        return _solve_degenerate(solve, source, options, hook)
    real_options = options._replace(
        rank=options.rank and 2 * options.rank, is_complex=options.method == "pcp"
    )
    real_hook = hook and (lambda *row: hook(*_convert_history_row(row)))
    real = solve(to_real_form(source), real_options, real_hook)
    # The mean of the two copies of L that the blocks hold.
    left = (real.left[0::2] + 1j * real.left[1::2]) / (2 * PHASE_SHIFT)
    U, s, Vt = compute_complex_svd(left, real.right[:, 0::2] - 1j * real.right[:, 1::2])
    rank = _convert_rank(len(real.right))
    return Solution(
        U[:, :rank] * s[:rank],
        Vt[:rank],
        _convert_scale(real.noise),
        _convert_scale(real.zero_tolerance),
        [row // 2 for row in real.empty_rows[::2]],
        [column // 2 for column in real.empty_columns[::2]],
        [_convert_history_row(row) for row in real.history],
        real.converged,
        real.gap,
    )


def to_real_form(source: InputMatrix) -> InputMatrix:
    """Return the real form, with NaN in the whole block of a missing entry."""
    values = source.values
    require_memory(3 * values.nbytes, "the real form of a complex matrix")
    is_observed = ~np.isnan(values) & (True if source.observed is None else source.observed)
    for row, column in np.argwhere(np.isinf(values) & is_observed)[:1]:
        raise ValueError(f"M[{row}, {column}] is infinite; set it to NaN to mark it as missing")
    # Viewed as real numbers, the two rows of each block are the conjugates of z and -i z.
    blocks = np.full((len(values), 2, values.shape[1]), complex(np.nan, np.nan), values.dtype)
    with np.errstate(over="ignore"):
        for index, factor in enumerate([PHASE_SHIFT, -1j * PHASE_SHIFT]):
            np.multiply(values, factor, out=blocks[:, index], where=is_observed)
    real_form = np.conjugate(blocks, out=blocks).view(values.real.dtype)
    return InputMatrix(real_form.reshape(2 * len(values), -1), None, None)


def compute_complex_svd(left: Array, right: Array) -> tuple[Array, Array, Array]:
    """Return the thin SVD of ``left @ right``. The largest entry of a right vector is positive."""
    (left_q, left_r), (right_q, right_r) = np.linalg.qr(left), np.linalg.qr(right.T)
    U, s, Vt = np.linalg.svd(left_r @ right_r.T, full_matrices=False)
    Vt = Vt @ right_q.T
    phases = np.sign(Vt[np.arange(len(Vt)), np.abs(Vt).argmax(axis=1)])
    return left_q @ (U * phases), s, Vt / phases[:, None]


def write_complex_sparse(source: InputMatrix, solution: Solution, out: Array) -> Array:
    """Write M - L, with zeros at missing entries and below ``solution.zero_tolerance``."""
    np.subtract(source.values, solution.left @ solution.right, out=out)
    is_nonzero = np.abs(out) > np.outer(*solution.zero_tolerance)
    out[~(is_nonzero if source.observed is None else is_nonzero & source.observed)] = 0
    return out


def _solve_degenerate(
    solve: RealSolver, source: InputMatrix, options: SolverOptions, hook: IterationHook
) -> Solution:
    """Return L = M, as for real input, where no entry can be checked against another.

    The real form would hide that shape from the solver. The moduli supply the diagnostics.
    """
    values = np.where(True if source.observed is None else source.observed, source.values, np.nan)
    solution = solve(InputMatrix(np.abs(values), None, None), options, hook)
    values = np.where(np.isnan(values), 0j, values.astype(complex))
    U, s, Vt = np.linalg.svd(values, full_matrices=False)
    rank = options.rank or np.linalg.matrix_rank(values)
    return solution._replace(left=U[:, :rank] * s[:rank], right=Vt[:rank], model=None)


def _convert_rank(real_rank: int) -> int:
    return (real_rank + 1) // 2


def _convert_history_row(row: tuple[float, ...]) -> HistoryRow:
    low_rank_change, sparse_change, residual = (norm / 2**0.5 for norm in row[:3])
    return low_rank_change, sparse_change, residual, _convert_rank(int(row[3]))


def _convert_scale(scale: tuple[Array, Array]) -> tuple[Array, Array]:
    """Turn a deviation per real number into one per complex number."""
    rows, columns = (np.hypot(factors[0::2], factors[1::2]) for factors in scale)
    return rows / 2**0.5, columns
