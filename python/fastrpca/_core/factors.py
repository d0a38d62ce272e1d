"""The core's operations on the factors of L."""

import math
from typing import Any

import numpy as np

from .. import _native
from .._utils.inputs import InputMatrix
from .._utils.memory import require_memory
from .._utils.types import Array
from .complex_matrices import compute_complex_svd, write_complex_sparse
from .solution import Solution


def compute_factor_svd(factors: tuple[Array, Array]) -> tuple[Array, Array, Array]:
    """Return the thin SVD ``U, s, Vt`` of the product of two float64 or complex128 ``factors``."""
    if np.iscomplexobj(factors[0]):
        return compute_complex_svd(*factors)
    return _native.compute_factor_svd(factors)


def build_low_rank(
    solution: Solution, dtype: np.dtype[Any], order: Any, threads: int | None
) -> Array:
    require_memory(math.prod(solution.shape) * dtype.itemsize, "low_rank")
    low_rank = np.empty(solution.shape, dtype, order)
    if dtype.kind == "c":
        return np.matmul(solution.left, solution.right, out=low_rank)
    _native.write_low_rank(solution.factors, low_rank, threads)
    return low_rank


def build_sparse(
    source: InputMatrix, solution: Solution, threads: int | None, out: Array | None = None
) -> Array:
    """Return M - L, with zeros at missing entries and below ``solution.zero_tolerance``."""
    out = source.allocate_output() if out is None else out
    if source.dtype.kind == "c":
        return write_complex_sparse(source, solution, out)
    _native.write_sparse(
        solution.factors, source.values, source.observed, solution.zero_tolerance, out, threads
    )
    return out
