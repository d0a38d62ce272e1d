"""The core's SOLD solver, with its arguments and its result."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .. import _native
from .._utils.arrays import is_scipy_sparse, to_numeric_array
from .._utils.errors import cast_finite
from .._utils.inputs import to_input_matrix
from .._utils.pickling import VersionedState, set_module
from .._utils.progress import IterationHook
from .._utils.types import Array
from .._utils.validation import validate_integer, validate_optional, validate_real
from .._utils.warnings import emit_convergence_warning

# A dense matrix, two factors, or the shape, rows, columns and values of a sparse matrix.
type Prior = Array | tuple[Array, Array] | tuple[tuple[int, ...], Array, Array, Array] | None


@set_module("fastrpca")
@dataclass(frozen=True, eq=False, repr=False)
class SoldFit(VersionedState):
    """The result of `sold` for X of d features by n samples: ``X @ A @ B + E`` approximates X.

    Attributes
    ----------
    A, B : ndarray of shape (n, rank) and (rank, n)
        The factors of Z. The rows of B are orthogonal. Only the product is unique.
    E : ndarray of shape (d, n)
        The sparse errors.
    objective : ndarray
        Equation 1 after each iteration.
    lam, beta, gamma : float
        The weights that were used.
    converged : bool
        False if ``max_iter`` or the callback ended the run.
    """

    _STATE_KIND = "SoldFit"

    A: Array
    B: Array
    E: Array
    objective: Array
    lam: float
    beta: float
    gamma: float
    converged: bool

    @property
    def n_iter(self) -> int:
        """The number of iterations."""
        return len(self.objective)

    def __repr__(self) -> str:
        state = "converged" if self.converged else "not converged"
        return (
            f"<SoldFit {self.E.shape[0]} x {self.E.shape[1]} {self.E.dtype}: rank {len(self.B)}, "
            f"objective {self.objective[-1]:.6g}, {state} in {self.n_iter} iterations>"
        )


class SoldOptions(NamedTuple):
    """Options of the correct types. The core reads the fields by name and checks their ranges."""

    rank: int
    lam: float | None
    beta: float | None
    gamma: float | None
    tol: float | None
    max_iter: int | None
    threads: int | None


def build_sold_options(
    rank: Any, lam: Any, beta: Any, gamma: Any, tol: Any, max_iter: Any, threads: Any
) -> SoldOptions:
    return SoldOptions(
        validate_integer(rank, "rank"),
        validate_optional(validate_real, lam, "lam"),
        validate_optional(validate_real, beta, "beta"),
        validate_optional(validate_real, gamma, "gamma"),
        validate_optional(validate_real, tol, "tol"),
        validate_optional(validate_integer, max_iter, "max_iter"),
        validate_optional(validate_integer, threads, "threads"),
    )


def solve_sold(samples: Array, prior: Prior, options: SoldOptions, hook: IterationHook) -> SoldFit:
    """``samples`` has one sample per row."""
    return SoldFit(**_native.solve_sold(samples, prior, options, hook))


def check_sold_fit(fit: SoldFit, stopped: bool) -> None:
    """Raise if a factor overflowed. Warn at ``max_iter``, unless the callback ``stopped``."""
    for factor in fit.A, fit.B:
        cast_finite(factor, factor.dtype)
    if not (fit.converged or stopped):
        emit_convergence_warning(fit.n_iter)


def to_complete_matrix(matrix: Any, name: str) -> Array:
    source = to_input_matrix(matrix, name=name)
    if source.observed is not None:
        raise ValueError(f"{name} has masked entries, but sold needs all of them")
    return source.values


def to_prior(prior: Any) -> Prior:
    if prior is None:
        return None
    if is_scipy_sparse(prior):
        entries = prior.tocoo(copy=True)
        entries.sum_duplicates()
        if len(entries.shape) != 2:
            raise ValueError(f"prior must be 2-D, got shape {entries.shape}")
        rows, columns = (indices.astype(np.uintp) for indices in (entries.row, entries.col))
        return entries.shape, rows, columns, to_numeric_array(entries.data, "prior").astype(float)
    if not isinstance(prior, tuple):
        return _to_dense_prior(prior)
    if len(prior) != 2:
        raise ValueError(f"a prior given as a tuple must hold two factors, got {len(prior)} items")
    return _to_dense_prior(prior[0]), _to_dense_prior(prior[1])


def _to_dense_prior(matrix: Any) -> Array:
    return to_complete_matrix(matrix, "prior").astype(float, copy=False)
