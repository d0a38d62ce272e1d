"""The scikit-learn imputer."""

from typing import Any, Self

import numpy as np

from .._core.model import Model, solve_rows
from .._utils.errors import raise_on_overflow
from .._utils.inputs import InputMatrix
from .._utils.migrations import State
from .._utils.optional import require_extra
from .._utils.pickling import set_module
from .._utils.types import Array
from .._utils.warnings import MissingDataWarning, emit_convergence_warning, emit_warning
from .base import ModelEstimator
from .samples import open_samples, reject_infinity

with require_extra("sklearn"):
    from sklearn.base import OneToOneFeatureMixin, TransformerMixin
    from sklearn.utils import Tags

# Rows are filled in blocks of about this many entries, which bounds the temporaries.
BLOCK_ENTRIES = 1 << 21


@set_module("fastrpca")
class RobustImputer(OneToOneFeatureMixin, TransformerMixin, ModelEstimator):  # type: ignore[misc]
    """Fills in missing entries from the other entries of their row. Samples are rows.

    Outliers do not affect the filled values. Observed values are never changed, even if they are
    outliers. A row without any observed entry gets the means, and a feature that `fit` never
    observed gets 0.

    Parameters
    ----------
    tol : float, optional
        As for `decompose`.
    max_iter, threads : int, optional
        As for `decompose`.

    Attributes
    ----------
    n_components_, n_features_in_, n_iter_ : int
    feature_names_in_ : ndarray of str
        Only if the data had them.

    Examples
    --------
    >>> from fastrpca.datasets import make_matrix
    >>> X, clean, _ = make_matrix(400, 50, rank=3, outliers=0.1, missing=0.2)
    >>> filled = RobustImputer().fit_transform(X)
    >>> np.allclose(filled[np.isnan(X)], clean[np.isnan(X)], atol=1e-4)
    True
    """

    _STATE_KIND = "RobustImputer"

    def __init__(
        self, *, tol: float | None = None, max_iter: int | None = None, threads: int | None = None
    ) -> None:
        self.tol = tol
        self.max_iter = max_iter
        self.threads = threads

    def fit(self, X: Any, y: object = None) -> Self:
        """Learn the model of the rows. NaN marks a missing entry."""
        with self._restore_on_error():
            options = self._build_options()._replace(keeps_offsets=True)
            solution = open_samples(self, X, True, options.threads).solve(options)
            if not solution.converged:
                emit_convergence_warning(len(solution.history))
            if columns := solution.empty_columns:
                more = f" and {len(columns) - 1} more" if len(columns) > 1 else ""
                message = f"no entry is observed in column {columns[0]}{more}; it is filled with 0"
                emit_warning(message, MissingDataWarning)
            assert solution.model is not None
            self._model, self._right_factor = solution.model, solution.right
            self.n_components_, self.n_iter_ = len(solution.model.loadings), len(solution.history)
        return self

    @raise_on_overflow()
    def transform(self, X: Any) -> Array:
        """Return a copy of ``X`` without missing entries."""
        samples, start = self._open_new_samples(X), 0
        output = np.empty(samples.shape, samples.dtype)
        step = BLOCK_ENTRIES // samples.shape[1] + 1
        for values, observed, _ in samples.iterate_blocks():
            for offset in range(0, len(values), step):
                rows = slice(offset, offset + step)
                block = output[start : start + len(values)][rows]
                block[:] = values[rows]
                if observed is not None:
                    block[~observed[rows]] = np.nan
                reject_infinity(InputMatrix(block, None, None), start + offset)
                self._fill_block(block)
            start += len(values)
        return output

    def _fill_block(self, block: Array) -> None:
        is_missing = np.isnan(block)
        rows = np.flatnonzero(is_missing.any(1))
        if len(rows):
            selection = rows if len(rows) < len(block) else slice(None)
            values = block[selection]
            scores = solve_rows(values, None, self._model, self.threads).scores
            block[selection] = np.where(is_missing[selection], scores @ self._right_factor, values)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _export_state(self) -> State:
        return vars(self) | ({"_model": self._model._asdict()} if hasattr(self, "_model") else {})

    def _import_state(self, state: State) -> None:
        self.__dict__.update(state)
        if "_model" in state:
            self._model = Model(**state["_model"])
