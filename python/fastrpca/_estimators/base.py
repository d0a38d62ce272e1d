"""What the estimators of the default method's model share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .._core.options import SolverOptions, build_solver_options
from .._utils.optional import require_extra
from .._utils.pickling import VersionedState
from .samples import Samples, open_samples

with require_extra("sklearn"):
    from sklearn.base import BaseEstimator
    from sklearn.utils import Tags
    from sklearn.utils.validation import check_is_fitted


class ModelEstimator(VersionedState, BaseEstimator):  # type: ignore[misc]
    tol: float | None
    max_iter: int | None
    threads: int | None

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "n_iter_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _build_options(self, rank: int | None = None) -> SolverOptions:
        return build_solver_options(
            rank=rank, tol=self.tol, max_iter=self.max_iter, threads=self.threads
        )

    def _open_new_samples(self, X: Any) -> Samples:
        check_is_fitted(self)
        return open_samples(self, X, False, self.threads)

    @contextmanager
    def _restore_on_error(self) -> Iterator[None]:
        """Undo every assignment to an attribute if the block fails or is interrupted."""
        attributes = dict(vars(self))
        try:
            yield
        except BaseException:
            self.__dict__.clear()
            self.__dict__.update(attributes)
            raise
