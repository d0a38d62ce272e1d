"""The estimator of the package skpcp."""

from typing import Any, Self

import numpy as np

from .._core.result import Decomposition
from .._utils.inputs import InputMatrix, to_input_matrix
from .._utils.optional import require_extra
from .._utils.pickling import VersionedState, set_module
from .._utils.sklearn_inputs import validate_samples
from .._utils.types import Array
from ._solve import compute_default_lam, compute_default_mu, solve_pcp

with require_extra("sklearn"):
    from sklearn.base import BaseEstimator, TransformerMixin
    from sklearn.utils import Tags
    from sklearn.utils.validation import check_is_fitted, validate_data


@set_module("fastrpca.compat")
class PCP(VersionedState, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """As in ``skpcp``: `fit` sets ``low_rank_``, ``sparse_`` and ``n_iter_``.

    It also replaces an ``alpha`` or ``mu`` of None by its default for X. ``mu`` does not affect the
    result.
    """

    _STATE_KIND = "PCP"

    def __init__(
        self,
        alpha: float | None = None,
        mu: float | None = None,
        max_iter: float = 100,
        tol: float = 1e-7,
    ) -> None:
        self.alpha = alpha
        self.mu = mu
        self.max_iter = max_iter
        self.tol = tol

    def fit(self, X: Any, y: object = None) -> Self:
        source = self._validate_samples(X, reset=True)
        alpha, mu = (self._get_given_param(name) for name in ("alpha", "mu"))
        result = self._solve(source)
        self.low_rank_, self.sparse_, self.n_iter_ = result.low_rank, result.sparse, result.n_iter
        self._defaults = {"alpha": compute_default_lam(source)} if alpha is None else {}
        if mu is None:
            with np.errstate(over="ignore"):
                self._defaults["mu"] = compute_default_mu(source)
        self.set_params(**self._defaults)
        return self

    def fit_transform(self, X: Any, y: object = None) -> Array:
        return np.asarray(self.fit(X).low_rank_)

    def transform(self, X: Any) -> Array:
        """The low-rank part of X. The original returns that of the fitted data, whatever X is."""
        check_is_fitted(self)
        return np.asarray(self._solve(self._validate_samples(X, reset=False)).low_rank)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _get_given_param(self, name: str) -> Any:
        """Return None for a default that `fit` stored, since it belongs to that X alone."""
        value = getattr(self, name)
        is_default = isinstance(value, float) and value == getattr(self, "_defaults", {}).get(name)
        return None if is_default else value

    def _validate_samples(self, X: Any, reset: bool) -> InputMatrix:
        if not (isinstance(X, np.ndarray) and X.dtype.kind == "c"):
            return validate_samples(self, X, reset)
        source = to_input_matrix(X, name="X", allows_complex=True)
        validate_data(self, source.values, reset=reset, skip_check_array=True)
        return source

    def _solve(self, source: InputMatrix) -> Decomposition:
        alpha = self._get_given_param("alpha")
        lam = compute_default_lam(source) if alpha is None else alpha
        return solve_pcp(source, lam, self.tol, self.max_iter, None)
