"""The class of dganguli/robust-pca."""

import math
from typing import Any

import numpy as np

from .._utils.errors import raise_on_overflow
from .._utils.inputs import to_input_matrix
from .._utils.optional import require_extra
from .._utils.pickling import VersionedState, set_module
from .._utils.types import Array
from .._utils.validation import validate_optional, validate_real
from ._solve import (
    compute_default_lam,
    compute_default_mu,
    compute_frobenius_norm,
    solve_pcp,
)


@set_module("fastrpca.compat")
class R_pca(VersionedState):
    """As in dganguli/robust-pca, where it is now called ``RobustPCA``.

    Attributes
    ----------
    D, lmbda
        The matrix, and the weight of the l1 norm.
    mu, mu_inv : float
        The original's penalty and its reciprocal. They do not affect the result.
    L, S : ndarray
        The result of `fit`. S is zero until then.
    Y : ndarray
        The original's initial multiplier, which is zero.
    """

    _STATE_KIND = "R_pca"

    @raise_on_overflow()
    def __init__(self, D: Any, mu: float | None = None, lmbda: float | None = None) -> None:
        source = to_input_matrix(D, name="D", allows_complex=True)
        self.D = D
        self.S: Array = np.zeros(source.values.shape)
        self.Y: Array = np.zeros(source.values.shape)
        self.mu = validate_optional(validate_real, mu, "mu") or compute_default_mu(source)
        self.mu_inv = 1 / self.mu
        self.lmbda = compute_default_lam(source) if lmbda is None else validate_real(lmbda, "lmbda")

    @staticmethod
    def frobenius_norm(M: Any) -> float:
        """Return the Frobenius norm of M."""
        return float(np.linalg.norm(M, "fro"))

    @staticmethod
    def norm_p(M: Any, p: float) -> Any:
        """Return the sum of the entries of M to the power p, as early versions of the class do."""
        return np.power(M, p).sum()

    @staticmethod
    def shrink(M: Any, tau: Any) -> Array:
        """Reduce the magnitude of each entry by ``tau``, or to zero."""
        return np.asarray((np.abs(M) - np.asarray(tau, float)).clip(0) * np.sign(M))

    def svd_threshold(self, M: Any, tau: float) -> Array:
        """Return M with its singular values shrunk by ``tau``."""
        left, values, right = np.linalg.svd(M, full_matrices=False)
        return np.asarray(left * self.shrink(values, tau) @ right)

    @raise_on_overflow()
    def fit(
        self, tol: float | None = None, max_iter: float = 1000, iter_print: float = 100
    ) -> tuple[Array, Array]:
        """A given ``tol`` is absolute. The default is 1e-7 times the norm of D."""
        source = to_input_matrix(self.D, name="D", allows_complex=True)
        tol = validate_optional(validate_real, tol, "tol")
        relative_tol = tol / (compute_frobenius_norm(source) or 1) if tol else 1e-7
        self.L, self.S = solve_pcp(source, self.lmbda, relative_tol, max_iter, iter_print)
        return self.L, self.S

    def plot_fit(
        self, size: tuple[int, int] | None = None, tol: float = 0.1, axis_on: bool = True
    ) -> None:
        """Draw each row of L + S in red and of L in blue, in a new pyplot figure.

        ``size`` is the grid of panels, by default a square that holds every row. ``tol`` is the
        margin around the range of D. Needs the ``plot`` extra.
        """
        with require_extra("plot"):
            from matplotlib import pyplot

        grid = size or 2 * (math.ceil(math.sqrt(len(self.L))),)
        values = np.asarray(self.D).real
        limits = np.nanmin(values) - tol, np.nanmax(values) + tol
        figure = pyplot.figure()
        for index, low_rank in enumerate(self.L[: math.prod(grid)].real):
            axes = figure.add_subplot(*grid, index + 1, ylim=limits)
            axes.plot(low_rank + self.S[index].real, "r", low_rank, "b")
            axes.axis(bool(axis_on))


RobustPCA = R_pca
