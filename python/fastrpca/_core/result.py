"""The result of `fastrpca.decompose`."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from .._utils.errors import cast_finite
from .._utils.folding import Folding
from .._utils.inputs import InputMatrix
from .._utils.labels import Labels, restore_labels
from .._utils.migrations import State
from .._utils.pickling import VersionedState, set_module
from .._utils.types import Array
from .factors import build_low_rank, build_sparse, compute_factor_svd
from .prediction import compute_prediction_std, pack_missing_entries, restore_matrix
from .solution import (
    OUTLIER_DEVIATIONS,
    Solution,
    compute_z_scores,
    find_outliers,
    mask_empty_slices,
)
from .sparse_buffer import SparseBuffer, bind_rebuild

if TYPE_CHECKING:
    from matplotlib.figure import Figure

HISTORY_DTYPE = np.dtype([("E_L", float), ("E_S", float), ("E_M", float), ("rank", int)])
CACHED_ATTRIBUTES = {"low_rank", "sparse", "outliers", "noise", "history", "_svd"}
CACHED_ATTRIBUTES |= {"z_scores", "prediction_std"}


@set_module("fastrpca")
class Decomposition(VersionedState):
    """M split into ``low_rank + sparse``. It unpacks as that pair.

    All but ``sparse`` is built when first read. ``low_rank``, ``sparse``, ``outliers``,
    ``z_scores`` and ``prediction_std`` have the shape of M, and its kind and labels if it had any.
    If M is not 2-D, ``rank`` and the SVD are those of the matrix that it was folded into.

    Attributes
    ----------
    method : str
        The method that was used.
    shape : tuple of int
        The shape of M.
    dtype : numpy.dtype
        float32, float64, complex64 or complex128.
    outlier_threshold : float
        The z-score beyond which an entry is in ``outliers``.
    """

    _STATE_KIND = "Decomposition"
    outlier_threshold = OUTLIER_DEVIATIONS
    _folding: Folding | None = None
    # From `pack_missing_entries`, or None if every entry is observed.
    _missing: Array | None = None

    def __init__(
        self, solution: Solution, source: InputMatrix, sparse: Any, method: str, threads: int | None
    ) -> None:
        self.method = method
        self.shape: tuple[int, ...] = source.values.shape
        self.dtype = source.dtype
        self._solution = solution
        self._sparse = SparseBuffer(sparse, bind_rebuild(source, solution, threads))
        self._labels = source.labels
        self._order = source.order
        self._threads = threads

    def __iter__(self) -> Iterator[Any]:
        yield self.low_rank
        yield self.sparse

    def __repr__(self) -> str:
        state = "converged" if self.converged else "not converged"
        rows, columns = self._solution.noise
        noise = np.median(rows) * np.median(columns)
        period = f"period {self.period}, " if self.period else ""
        return (
            f"<Decomposition {' x '.join(map(str, self.shape))} {self.dtype}: "
            f"{period}rank {self.rank}, "
            f"noise {noise:.3g}, {self.method!r} {state} in {self.n_iter} iterations>"
        )

    def _export_state(self) -> State:
        state = {name: value for name, value in vars(self).items() if name not in CACHED_ATTRIBUTES}
        labels = self._labels and self._labels._asdict()
        state |= {"_folding": self._folding and self._folding._asdict(), "_labels": labels}
        return state | {"_solution": self._solution.to_fields()} | self._sparse.export_state()

    def _import_state(self, state: State) -> None:
        state = dict(state)
        self._sparse = SparseBuffer.pop_state(state)
        labels = state["_labels"] and restore_labels(state["_labels"])
        vars(self).update(state, _solution=Solution.from_fields(state["_solution"]), _labels=labels)
        if state.get("_folding"):
            self._folding = Folding(**state["_folding"])

    def _set_presentation(
        self, labels: Labels | None, folding: Folding | None, outlier_threshold: float
    ) -> None:
        """Set what the outputs depend on besides the solution, before any is read."""
        self._labels, self._folding, self.outlier_threshold = labels, folding, outlier_threshold
        self.shape = self.shape if folding is None else folding.shape

    @cached_property
    def low_rank(self) -> Any:
        """L. It fills in missing entries, and is NaN in a row or column with no observed entry."""
        low_rank = self._unfold(mask_empty_slices(self._build_low_rank(), self._solution))
        if self._folding is not None and self._folding.trend is not None:
            low_rank += self._folding.trend
        return self._attach_labels(low_rank)

    @cached_property
    def sparse(self) -> Any:
        """S = M - L, with zeros where M is missing or S is below the solver's accuracy."""
        if not self._sparse.is_small:
            # Unlike the other outputs, this one must outlast edits of both S and M.
            _ = self._outliers
        return self._attach_labels(self._unfold(self._sparse.share_values()))

    @cached_property
    def outliers(self) -> Any:
        """True where ``sparse`` exceeds ``outlier_threshold`` times ``noise``."""
        return self._attach_labels(self._unfold(self._outliers))

    @cached_property
    def z_scores(self) -> Any:
        """``sparse`` over ``noise``. It is infinite for an outlier in data without noise."""
        z_scores = compute_z_scores(self._get_unedited_sparse(), *self._solution.noise)
        return self._attach_labels(self._unfold(z_scores))

    @cached_property
    def prediction_std(self) -> Any:
        """The standard deviation of a measurement about ``low_rank``, for the default method.

        It includes the uncertainty of the fit, so it is larger where more of a row is missing.
        ``low_rank ± 1.96 * prediction_std`` is a 95% interval for a missing entry.
        """
        solution, sparse = self._get_model_solution(), self._get_unedited_sparse()
        values = restore_matrix(self._build_low_rank(), sparse, self._missing)
        deviations = compute_prediction_std(values, solution, self._threads)
        return self._attach_labels(self._unfold(mask_empty_slices(deviations, self._solution)))

    @cached_property
    def noise(self) -> Any:
        """The standard deviation of the noise, of length 1 along an axis where it is constant."""
        factors = self._solution.noise if self.period else self._get_noise_factors()
        with np.errstate(all="ignore"):
            return self._unfold(cast_finite(np.outer(*factors), np.finfo(self.dtype).dtype))

    @property
    def period(self) -> int | None:
        """The period by which a series was folded. None if M is not 1-D."""
        return self._solution.shape[1] if len(self.shape) == 1 else None

    @property
    def rank(self) -> int:
        """The number of components in L."""
        return len(self._solution.right)

    @property
    def U(self) -> Array:
        """The left singular vectors of L, as columns."""
        return self._svd[0]

    @property
    def s(self) -> Array:
        """The singular values of L, descending."""
        return self._svd[1]

    @property
    def Vt(self) -> Array:
        """The right singular vectors of L, as rows. The largest entry of each is positive."""
        return self._svd[2]

    @property
    def n_iter(self) -> int:
        """The number of iterations."""
        return len(self._solution.history)

    @property
    def converged(self) -> bool:
        """False if ``max_iter`` or the callback ended the run."""
        return self._solution.converged

    @property
    def gap(self) -> float | None:
        """For ``"pcp"``, the relative duality gap that certifies L. None for other methods."""
        return self._solution.gap

    @cached_property
    def history(self) -> np.recarray[Any, Any]:
        """A record per iteration, with the fields ``E_L``, ``E_S``, ``E_M`` and ``rank``.

        The first three are the Frobenius norms of the change in L, of the change in S and of
        M - L - S (equations 27 to 29 of Xu et al.). Above a few thousand entries they are
        estimated from a fixed sample of rows.
        """
        return np.array(self._solution.history, HISTORY_DTYPE).view(np.recarray)

    def plot(self) -> "Figure":  # noqa: UP037 - unquoted, it would break inspect.signature
        """Draw M, L, S, the worst outliers with their labels, the spectrum and the convergence.

        Needs the ``plot`` extra.
        """
        labels = (None, None) if self._labels is None else self._labels.get_axis_labels()
        return self._plot_with_labels(labels)

    def _plot_with_labels(self, labels: tuple[Any, Any]) -> "Figure":  # noqa: UP037
        from .cell_map import PlotData
        from .plot import plot_decomposition

        sparse, threshold = self._get_sparse_matrix(), self.outlier_threshold
        data = PlotData(self._solution, sparse, self._missing, self._folding, labels, threshold)
        return plot_decomposition(data, self.s, self.history)

    def _get_sparse_matrix(self) -> Any:
        values = self._sparse.find_unedited_values()
        return self._sparse.values if values is None else values

    def _get_unedited_sparse(self) -> Array:
        if (values := self._sparse.find_unedited_values()) is None:
            raise ValueError(
                "sparse was edited, and M is no longer available to compute it again; "
                "read z_scores and prediction_std first, or edit a copy of sparse"
            )
        return values

    def _get_model_solution(self) -> Solution:
        if self._solution.model is None:
            raise ValueError(
                "prediction_std needs the noise model of method='adaptive', which a result of "
                "another method, of complex input or of fastrpca 0.1.0 lacks; call decompose(M) "
                "with the default method on real input"
            )
        return self._solution

    @cached_property
    def _outliers(self) -> Array:
        sparse = self._get_unedited_sparse()
        return find_outliers(sparse, *self._solution.noise, self.outlier_threshold)

    @cached_property
    def _svd(self) -> tuple[Array, ...]:
        U, s, Vt = self._compute_svd()
        real_dtype = np.finfo(self.dtype).dtype
        return cast_finite(U, self.dtype), cast_finite(s, real_dtype), cast_finite(Vt, self.dtype)

    def _compute_svd(self) -> tuple[Array, Array, Array]:
        return compute_factor_svd(self._solution.factors)

    def _build_low_rank(self) -> Array:
        return build_low_rank(self._solution, self.dtype, self._order, self._threads)

    def _get_noise_factors(self) -> tuple[Array, Array]:
        rows, columns = (
            factors[:1] if (factors == factors[0]).all() else factors
            for factors in self._solution.noise
        )
        return (rows, columns) if rows.any() and columns.any() else (rows[:1], columns[:1])

    def _unfold(self, matrix: Any) -> Any:
        return matrix if self._folding is None else self._folding.unfold(matrix)

    def _attach_labels(self, values: Array) -> Any:
        return values if self._labels is None else self._labels.attach(values)


def build_decomposition(
    source: InputMatrix,
    solution: Solution,
    method: str,
    threads: int | None,
    sparse: Array | None = None,
    *,
    has_new_rows: bool = False,
) -> Decomposition:
    """Compute S, in ``sparse`` if that is given, and wrap it with ``solution``.

    With ``has_new_rows``, the solution's model was fitted to other rows than ``source``.
    """
    sparse = build_sparse(source, solution, threads, sparse)
    result = Decomposition(solution, source, sparse, method, threads)
    counts = solution.observed_counts
    if counts is not None and (has_new_rows or counts.sum() < source.values.size):
        result._missing = pack_missing_entries(source)
    return result
