"""The scikit-learn clusterer."""

from operator import attrgetter, itemgetter
from typing import Any, NamedTuple, Self

import numpy as np

from .._utils.optional import require_extra
from .._utils.pickling import VersionedState, set_module
from .._utils.sklearn_inputs import validate_samples
from .._utils.types import Array
from .._utils.validation import validate_integer, validate_optional
from .angular_mixture import refine_labels
from .embedding import compute_sold_embedding, normalise_rows

with require_extra("sklearn"):
    from sklearn.base import BaseEstimator, ClusterMixin
    from sklearn.utils import check_random_state, gen_batches

    from .normalised_cut import MIN_AFFINITY, compute_membership_weights, compute_normalised_cut

# The labels converge long before E does.
MAX_ITERATIONS = 20
# The number of samples that are compared with the landmarks at a time.
BATCH_SIZE = 256
# The cut takes cubic time, so it uses this many samples, or more at a high rank.
LANDMARK_COUNT, LANDMARKS_PER_RANK = 1500, 5
# The candidates for ``subspace_dim``. An overestimate by half costs little accuracy.
CANDIDATE_DIMENSIONS = (1, 2, 3, 4, 6, 9, 13, 20)
# The affinity is one of these powers of the cosine. The lower keeps a cluster of few samples
# connected, and the higher isolates a small cluster beside a large one.
CANDIDATE_EXPONENTS = (4, 8)
# The dimension after the best is preferred if its separation is within this, because too low a rank
# costs more accuracy than too high a one.
SEPARATION_TOLERANCE = 0.1
# Selecting among the candidates needs fewer samples and iterations than clustering does.
TRIAL_SAMPLES, TRIAL_SAMPLES_PER_CLUSTER, TRIAL_ITERATIONS = 600, 60, 4


class Trial(NamedTuple):
    """A clustering, with the candidates that led to it."""

    dimension: int
    exponent: int
    labels: Array
    separation: float


@set_module("fastrpca")
class SubspaceClustering(VersionedState, ClusterMixin, BaseEstimator):  # type: ignore[misc]
    """Groups rows by the linear subspace that they lie near, through `sold` and a normalised cut.

    The length and the sign of a row do not matter. Do not centre the data.

    Parameters
    ----------
    n_clusters : int
        The number of subspaces.
    subspace_dim : int, optional
        The dimension of the largest one. The default tries several up to 20, which takes longer.
    random_state : int, RandomState or None
        Draws the landmark samples of a large data set.
    threads : int, optional
        The maximum number of threads for `sold`.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
    subspace_dim_ : int
        ``subspace_dim``, or the dimension that was selected without it.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if the data had them.

    Examples
    --------
    >>> from fastrpca.datasets import make_subspaces
    >>> X, expected = make_subspaces(300, 30, subspaces=3, dimension=4, outliers=0.02)
    >>> labels = SubspaceClustering(3, subspace_dim=4).fit_predict(X)
    >>> len(set(zip(labels, expected)))
    3
    """

    _STATE_KIND = "SubspaceClustering"

    def __init__(
        self,
        n_clusters: int = 8,
        subspace_dim: int | None = None,
        *,
        random_state: Any = 0,
        threads: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.subspace_dim = subspace_dim
        self.random_state = random_state
        self.threads = threads

    def fit(self, X: Any, y: object = None) -> Self:
        """Compute ``labels_``."""
        cluster_count = validate_integer(self.n_clusters, "n_clusters")
        dimension = validate_optional(validate_integer, self.subspace_dim, "subspace_dim")
        rows = self._normalise_samples(X)
        if cluster_count > len(rows):
            raise ValueError(f"n_clusters={cluster_count} is more than n_samples={len(rows)}")
        order = check_random_state(self.random_state).permutation(len(rows))
        indices = np.sort(order[: max(TRIAL_SAMPLES, TRIAL_SAMPLES_PER_CLUSTER * cluster_count)])
        trial = self._select_trial(rows[indices], cluster_count, dimension)
        labels = trial.labels
        if len(indices) < len(rows):
            points = self._embed_rows(rows, cluster_count * trial.dimension, MAX_ITERATIONS)
            labels = _label_all_points(points, order, trial, cluster_count)
        self.labels_, self.subspace_dim_ = labels, dimension or trial.dimension
        return self

    def _normalise_samples(self, X: Any) -> Array:
        source = validate_samples(self, X, reset=True)
        if source.observed is not None:
            raise ValueError("X has masked entries, but clustering needs all of them")
        rows = source.values.astype(source.dtype)
        max_magnitudes = np.maximum(rows.max(1), -rows.min(1))
        if not np.isfinite(max_magnitudes).all():
            raise ValueError(
                f"X holds NaN or infinity, first in row {np.isfinite(max_magnitudes).argmin()}"
            )
        # So that no square overflows.
        rows /= np.where(max_magnitudes > 0, max_magnitudes, 1)[:, None]
        return normalise_rows(rows)

    def _embed_rows(self, rows: Array, rank: int, iterations: int) -> Array:
        return compute_sold_embedding(rows, rank, iterations, power=0.5, threads=self.threads)

    def _select_trial(self, rows: Array, cluster_count: int, max_dimension: int | None) -> Trial:
        """Cluster ``rows`` with each pair of candidates, and return the best separated result."""
        winners: list[Trial] = []
        for dimension in _list_dimensions(max_dimension):
            points = self._embed_rows(rows, cluster_count * dimension, TRIAL_ITERATIONS)
            starts = [
                (exponent, _cut_points(points, exponent, cluster_count))
                for exponent in CANDIDATE_EXPONENTS
            ]
            # The cut at a lower rank is often the better start, since it sees less noise.
            starts += [(previous.exponent, previous.labels) for previous in winners[-1:]]
            trials = (
                Trial(dimension, exponent, *refine_labels(points, labels, cluster_count))
                for exponent, labels in starts
            )
            winners.append(max(trials, key=attrgetter("separation")))
            if cluster_count * dimension >= min(rows.shape):
                break
        index = int(np.argmax([winner.separation for winner in winners]))
        best, *larger = winners[index:]
        is_tied = larger and larger[0].separation > best.separation - SEPARATION_TOLERANCE
        return larger[0] if is_tied else best


def _list_dimensions(max_dimension: int | None) -> list[int]:
    """Subspaces that are smaller than the largest, or that intersect, span a lower rank."""
    if max_dimension is None:
        return list(CANDIDATE_DIMENSIONS)
    return sorted({(max_dimension + 1) // 2, (3 * max_dimension + 1) // 4, max_dimension})


def _compute_affinity(points: Array, others: Array, exponent: int) -> Array:
    """Return the cosines to the power ``exponent``, which is a power of two."""
    affinity: Array = points @ others.T
    for _ in range(exponent.bit_length() - 1):
        affinity *= affinity
    affinity += MIN_AFFINITY
    return affinity


def _cut_points(points: Array, exponent: int, cluster_count: int) -> Array:
    return compute_normalised_cut(_compute_affinity(points, points, exponent), cluster_count)


def _label_all_points(points: Array, order: Array, trial: Trial, cluster_count: int) -> Array:
    """Start from the trial, and from a cut of more landmarks. Both label a prefix of ``order``."""
    count = max(LANDMARK_COUNT, LANDMARKS_PER_RANK * points.shape[1], 2 * cluster_count)
    landmarks = points[np.sort(order[:count])]
    starts = (
        _extend_labels(points, np.sort(order[: len(labels)]), labels, trial.exponent)
        for labels in (_cut_points(landmarks, trial.exponent, cluster_count), trial.labels)
    )
    results = (refine_labels(points, labels, cluster_count) for labels in starts)
    return max(results, key=itemgetter(1))[0]


def _extend_labels(points: Array, indices: Array, known_labels: Array, exponent: int) -> Array:
    """Assign each point outside ``indices`` to its highest-scoring cluster."""
    landmarks = points[indices]
    weights = compute_membership_weights(
        _compute_affinity(landmarks, landmarks, exponent), known_labels
    )
    labels = np.empty(len(points), np.intp)
    for batch in gen_batches(len(points), BATCH_SIZE):
        labels[batch] = (_compute_affinity(points[batch], landmarks, exponent) @ weights).argmax(1)
    labels[indices] = known_labels
    return labels
