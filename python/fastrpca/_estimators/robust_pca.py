"""The scikit-learn estimator of principal components and outlying rows."""

import numbers
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from .._core.model import RowResults
from .._core.result import Decomposition
from .._core.solution import OUTLIER_DEVIATIONS, emit_solver_warnings
from .._utils.errors import cast_finite, raise_on_overflow
from .._utils.migrations import State
from .._utils.optional import require_extra
from .._utils.pickling import set_module
from .._utils.types import Array
from .._utils.validation import (
    validate_integer,
    validate_optional,
    validate_positive,
    validate_real,
)
from .base import ModelEstimator
from .components import Axes, Components
from .factor_fit import solve_samples
from .samples import Samples, open_samples, reject_infinity
from .stream import Stream, StreamSettings, Summary, summarize_training
from .training import TrainingSettings, analyze_solution

with require_extra("sklearn"):
    from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
    from sklearn.utils import Tags
    from sklearn.utils.validation import check_array, check_is_fitted

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def list_fitted_attributes(axes: Axes, components: Components, dtype: np.dtype[Any]) -> State:
    _, _, mean, basis, noise = components.subspace
    # The squares of data beyond the square root of the largest float are infinite.
    with np.errstate(over="ignore"):
        variances = np.square(axes.deviations).astype(dtype)
    return {
        "components_": basis.astype(dtype),
        "n_components_": len(basis),
        "mean_": cast_finite(np.zeros(basis.shape[1]) if mean is None else mean.copy(), dtype),
        "singular_values_": cast_finite(axes.singular_values, dtype),
        "explained_variance_": variances,
        "explained_variance_ratio_": axes.variance_ratios[: len(basis)].astype(dtype),
        "noise_": cast_finite(noise.deviations.copy(), dtype),
        "distance_cutoffs_": components.distances.cutoffs,
        "offset_": -1 / components.distances.typical_ratio,
    }


@set_module("fastrpca")
class RobustPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ModelEstimator):  # type: ignore[misc]
    """Principal components that are robust to outlying entries, outlying rows and missing entries.

    Samples are rows. Each feature has its own noise level, so the data needs no scaling. ``X`` may
    be on disk or in Dask, and may have more axes, which are flattened into features.

    Parameters
    ----------
    n_components : int or float, optional
        The default is the rank of the data, but at least 1. A float between 0 and 1 keeps the
        fewest components that explain that fraction of the variance, up to the rank.
    center : bool
        If False, the subspace passes through the origin, and a mean is one more component.
    half_life : float, optional
        For `partial_fit`: a row's weight halves after this many more rows, so that the components
        follow a subspace that drifts. By default nothing is forgotten.
    tol : float, optional
        As for `decompose`.
    max_iter, threads : int, optional
        As for `decompose`.

    Attributes
    ----------
    components_ : ndarray of shape (n_components_, n_features_in_)
        Orthonormal rows.
    mean_ : ndarray of shape (n_features_in_,)
        The mean of the regular rows, or zero without ``center``.
    explained_variance_, explained_variance_ratio_ : ndarray of shape (n_components_,)
        The variance of the regular rows along each component, and its fraction of their total.
    singular_values_ : ndarray of shape (n_components_,)
        ``sqrt((n_samples - 1) * explained_variance_)``. Without ``center``, those of L.
    noise_ : ndarray of shape (n_features_in_,)
        The standard deviation of what the components leave of each feature, without outliers.
    distance_cutoffs_ : tuple of float
        A row is an outlier if either of its `compute_distances` exceeds its cutoff.
    offset_ : float
        The value of `score_samples` at the cutoffs.
    n_components_, n_features_in_ : int
    n_iter_ : int
        The iterations of the last solve.
    feature_names_in_ : ndarray of str
        Only if the data had them.
    low_rank_, sparse_ : ndarray or DataFrame
        L, with the mean, and S of the data given to `fit`. Neither `partial_fit` nor a pickle
        keeps them.

    Examples
    --------
    >>> from fastrpca.datasets import make_matrix
    >>> X, clean, _ = make_matrix(400, 50, rank=3, outliers=0.1)
    >>> model = RobustPCA().fit(X[:300])
    >>> model.n_components_
    3
    >>> np.allclose(model.inverse_transform(model.transform(X[300:])), clean[300:], atol=1e-5)
    True
    """

    _STATE_KIND = "RobustPCA"
    n_components_: int
    offset_: float

    def __init__(
        self,
        n_components: int | float | None = None,
        *,
        center: bool = True,
        half_life: float | None = None,
        tol: float | None = None,
        max_iter: int | None = None,
        threads: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.center = center
        self.half_life = half_life
        self.tol = tol
        self.max_iter = max_iter
        self.threads = threads

    @raise_on_overflow()
    def fit(self, X: Any, y: object = None) -> Self:
        """Learn the components, the noise and the cutoffs. NaN marks a missing entry."""
        with self._restore_on_error():
            samples = open_samples(self, X, True, self._build_options().threads)
            options, settings, _ = self._validate_settings()
            if (rank := settings.rank or 1) > samples.shape[0]:
                raise ValueError(f"n_components={rank} is more than n_samples={samples.shape[0]}")
            solution = solve_samples(samples, options, settings.center)
            emit_solver_warnings(solution, stopped=False)
            training = analyze_solution(solution, samples, settings)
            self._store_components(training.axes, training.build_components(), samples.dtype)
            is_empty = len(solution.empty_rows) == samples.shape[0]
            self._summary = None if is_empty else summarize_training(training)
            self._training = samples.build_result(training.truncate_solution(), self.threads)
            self.n_iter_ = len(solution.history)
            self.__dict__.pop("_stream", None)
        return self

    def partial_fit(self, X: Any, y: object = None) -> Self:
        """Learn from one more batch of rows, in memory that does not grow with the stream.

        A batch may have any length. Rows are solved in blocks of up to 2,048, so the latest ones
        may wait for the next update. It continues from `fit`, and `fit` resets it.
        """
        with self._restore_on_error():
            is_started = hasattr(self, "_stream") or hasattr(self, "_components")
            samples = open_samples(self, X, not is_started, self.threads)
            settings = self._validate_settings()
            # The solver would find an infinity only after some rows had been taken.
            for block in samples.iterate_blocks():
                reject_infinity(block)
            stream = vars(self).get("_stream") or Stream(vars(self).get("_summary"))
            previous = stream.summary
            for block in samples.iterate_blocks():
                stream.add_batch(block, settings)
            self._stream: Stream = stream
            self.__dict__.pop("_training", None)
            self.__dict__.pop("_summary", None)
            if stream.summary is not None and stream.summary is not previous:
                with raise_on_overflow():
                    axes, components = stream.summary.build_components(settings.training)
                self._store_components(axes, components, samples.dtype)
                self.n_iter_ = stream.iteration_count
        return self

    @property
    def low_rank_(self) -> Any:
        return self._get_training_result("low_rank_").low_rank

    @property
    def sparse_(self) -> Any:
        return self._get_training_result("sparse_").sparse

    def transform(self, X: Any) -> Array:
        """Fit each row to the components, ignoring its outliers and missing entries.

        A row without any observed entry gives NaN.
        """
        samples = self._open_new_samples(X)
        with raise_on_overflow():
            return self._solve_rows(samples).scores.astype(samples.dtype, copy=False)

    @raise_on_overflow()
    def inverse_transform(self, X: Any) -> Array:
        """Return the low-rank rows that have the scores ``X``."""
        check_is_fitted(self)
        scores = check_array(X, dtype=[np.float64, np.float32], ensure_all_finite="allow-nan")
        if scores.shape[1] != self.n_components_:
            raise ValueError(
                f"X has {scores.shape[1]} columns, but n_components_ is {self.n_components_}"
            )
        subspace = self._components.subspace
        rows: Array = scores @ subspace.basis.astype(scores.dtype)
        if subspace.mean is not None:
            rows += subspace.mean
        return rows

    @raise_on_overflow()
    def decompose(self, X: Any, *, outlier_threshold: float = OUTLIER_DEVIATIONS) -> Decomposition:
        """Split new rows into their fit to the components and the rest."""
        threshold = validate_positive(outlier_threshold, "outlier_threshold")
        samples = self._open_new_samples(X)
        solution = self._components.subspace.build_solution(self._solve_rows(samples))
        emit_solver_warnings(solution, stopped=False)
        return samples.build_result(solution, self.threads, threshold)

    def compute_distances(self, X: Any) -> tuple[Array, Array]:
        """Return the score distance and the orthogonal distance of each row.

        The first is the Mahalanobis distance of its scores from those of the regular rows. The
        second is the norm of its residuals in deviations of their noise, in which an entry beyond
        4 deviations counts logarithmically. A row without any observed entry gets NaN.
        """
        return self._compute_distances(self._open_new_samples(X))

    def score_samples(self, X: Any) -> Array:
        """Return how normal each row is: the lower, the more abnormal.

        It combines the row's two distances, each relative to its cutoff. A typical row gets -1.
        """
        distances = self.compute_distances(X)
        return self.offset_ * self._components.distances.compute_cutoff_ratios(*distances)

    def decision_function(self, X: Any) -> Array:
        """Return ``score_samples(X) - offset_``, which is negative for an outlying row."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> Array:
        """Return -1 for each outlying row, and 1 for the others and for an empty row."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def fit_predict(self, X: Any, y: object = None) -> Array:
        """Return ``fit(X).predict(X)``."""
        return self.fit(X).predict(X)

    def plot_scree(self, *, ax: Any = None) -> "Figure":  # noqa: UP037 - for inspect.signature
        """Draw the explained variance, in ``ax`` or a new figure. Needs the ``plot`` extra."""
        from .plots import plot_scree

        check_is_fitted(self)
        return plot_scree(self._components.variance_ratios, self.n_components_, ax)

    def plot_outlier_map(self, X: Any, *, ax: Any = None) -> "Figure":  # noqa: UP037
        """Draw `compute_distances` and the cutoffs, and label the furthest rows."""
        from .plots import plot_outlier_map

        samples = self._open_new_samples(X)
        labels = samples.labels and samples.labels.get_axis_labels()[0]
        cutoffs = self._components.distances.cutoffs
        return plot_outlier_map(self._compute_distances(samples), cutoffs, labels, ax)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __copy__(self) -> Self:
        """Unlike a pickle, a copy keeps ``low_rank_`` and ``sparse_``."""
        duplicate = object.__new__(type(self))
        duplicate._import_state(self._export_state())
        duplicate.__dict__.update(
            {"_training": self._training} if hasattr(self, "_training") else {}
        )
        return duplicate

    def _export_state(self) -> State:
        state = {name: value for name, value in vars(self).items() if name != "_training"}
        for name in state.keys() & {"_components", "_summary"}:
            state[name] = state[name] and state[name].to_fields()
        return state | ({"_stream": self._stream.export_state()} if "_stream" in state else {})

    def _import_state(self, state: State) -> None:
        self.__dict__.update(state)
        restorers = {
            "_components": Components.from_fields,
            "_summary": Summary.from_fields,
            "_stream": Stream.from_state,
        }
        for name in state.keys() & restorers:
            setattr(self, name, state[name] and restorers[name](state[name]))

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def _get_training_result(self, name: str) -> Decomposition:
        if not hasattr(self, "_training"):
            raise AttributeError(
                f"only fit sets {name}, and a pickle leaves it out, since it holds the training "
                "rows; call decompose(X)"
            )
        return self._training

    def _validate_settings(self) -> StreamSettings:
        if not isinstance(self.center, bool | np.bool_):
            raise TypeError(f"center must be True or False, got {self.center!r}")
        half_life = validate_optional(validate_real, self.half_life, "half_life")
        if half_life is not None and not 1 <= half_life < np.inf:
            raise ValueError(f"half_life must be a finite number of rows from 1, got {half_life}")
        options = self._build_options()
        training = TrainingSettings(
            self._validate_n_components(), bool(self.center), options.threads
        )
        return StreamSettings(options._replace(rank=training.rank), training, half_life)

    def _validate_n_components(self) -> int | float | None:
        value = self.n_components
        if isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral):
            if not 0 < value < 1:
                raise ValueError(
                    f"n_components must be an integer, or a fraction between 0 and 1, got {value}"
                )
            return float(value)
        rank = validate_optional(validate_integer, value, "n_components")
        if rank is not None and rank > self.n_features_in_:
            raise ValueError(f"n_components={rank} is more than n_features={self.n_features_in_}")
        return rank

    def _store_components(self, axes: Axes, components: Components, dtype: np.dtype[Any]) -> None:
        self.__dict__.update(list_fitted_attributes(axes, components, dtype))
        self._components = components

    def _solve_rows(self, samples: Samples) -> RowResults:
        subspace = self._components.subspace
        return RowResults(*samples.map_blocks(lambda rows: subspace.solve_rows(rows, self.threads)))

    @np.errstate(over="ignore", invalid="ignore")
    def _compute_distances(self, samples: Samples) -> tuple[Array, Array]:
        components, threads = self._components, self.threads
        distances = samples.map_blocks(lambda rows: components.compute_distances(rows, threads))
        return distances[0], distances[1]
