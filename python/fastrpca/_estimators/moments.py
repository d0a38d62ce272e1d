"""The mean and the covariance of the scores of the regular rows.

Outlying rows that resemble each other get a component of their own, so their residuals are small.
Concentration steps (Rousseeuw and Van Driessen, 1999) find them in the space of the scores.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtr, chdtri

from .._utils.types import Array, Mask

# At least this fraction of the rows is regular.
REGULAR_FRACTION = 0.75
# The first steps keep this fraction, which leaves a margin for a poor start.
INITIAL_FRACTION = 0.5
MAX_STEP_COUNT = 12
# The steps end once at most this fraction of the rows enters or leaves the subset.
CONVERGED_FRACTION = 0.02
SKEWNESS_ITERATIONS = 8
# The final estimate leaves out this tail of a normal distribution. The second value holds if the
# first tail has no excess of rows, so that clean data loses no efficiency.
TRIMMED_TAIL, CLEAN_TAIL = 0.01, 1e-5
# A variance is at least this fraction of the total, which keeps the covariance invertible.
MIN_VARIANCE_FRACTION = 1e-14
# Scores are clipped here, so that their fourth powers are finite.
MAX_SCORE = 1e50


class Moments(NamedTuple):
    mean: Array
    # That of the true scores: the covariance of the estimated ones plus their posterior one.
    covariance: Array
    # The number of rows behind them, and whether those are practically all.
    row_count: float
    is_clean: bool

    def compute_whitening(self) -> Array:
        """Return the matrix that takes centred scores to ones of unit covariance."""
        return _compute_whitening(self.covariance)[0]

    def compute_root(self) -> Array:
        """Return the inverse of the whitening. Its Gram matrix is the covariance."""
        return np.asarray(np.linalg.inv(self.compute_whitening()))


def estimate_moments(
    scores: Array,
    sample: Array,
    residual_sums: Array,
    posterior: Array,
    kept_count: int | None = None,
) -> tuple[Moments, Mask]:
    """Return the moments of the regular rows of ``scores``, and the most regular sampled rows.

    The search uses the rows with the indices ``sample``, whose squared orthogonal distances are
    ``residual_sums``. ``posterior`` is the posterior covariance of one row's scores.
    ``kept_count`` is the number of leading components that the caller keeps.
    """
    scores = np.clip(scores, -MAX_SCORE, MAX_SCORE)
    sampled, rank = scores[sample], scores.shape[1]
    # With fewer rows than this, any subset has a degenerate covariance.
    min_count = (len(sample) + rank + 2) // 2
    if min_count >= len(sample):
        is_regular = np.ones(len(scores), bool)
        moments = Moments(*_average_subset(scores, is_regular, posterior), len(scores), True)
        return moments, is_regular[sample]
    # Small residuals give no advantage, or a tight cluster would always be regular.
    penalties = np.maximum(residual_sums, _compute_median(residual_sums))
    searched, searched_posterior = sampled, posterior
    if kept_count is not None and 2 * kept_count < rank:
        # The many weak components, and the residuals that they leave, would hide a cluster that
        # is plain in the kept ones.
        penalties = np.zeros(len(sample))
        searched, searched_posterior = sampled[:, :kept_count], posterior[:kept_count, :kept_count]
    subsets = (
        _concentrate_rows(searched, distances, penalties, searched_posterior, min_count)
        for distances in _list_initial_distances(searched, searched_posterior)
    )
    candidates = [(*_reweight_subset(searched, rows, searched_posterior), rows) for rows in subsets]
    _, moments, subset = min(candidates, key=lambda candidate: candidate[0])
    if searched is not sampled:
        squares = _sum_whitened_squares(searched, moments.mean, moments.compute_whitening())
        is_regular = subset | (squares <= chdtri(searched.shape[1], TRIMMED_TAIL))
        moments = _reweight_subset(sampled, is_regular, posterior)[1]
    return _include_agreeing_rows(scores, moments, sample[subset], posterior), subset


def _concentrate_rows(
    scores: Array, distances: Array, penalties: Array, posterior: Array, min_count: int
) -> Mask:
    """Replace a subset by the rows nearest to it, until it converges."""
    initial_count, count = (
        max(int(np.ceil(fraction * len(scores))), min_count)
        for fraction in (INITIAL_FRACTION, REGULAR_FRACTION)
    )
    subset = _select_nearest(distances, initial_count)
    for step in range(MAX_STEP_COUNT):
        mean, covariance = _average_subset(scores, subset, posterior)
        distances = _sum_whitened_squares(scores, mean, _compute_whitening(covariance)[0])
        previous = subset
        subset = _select_nearest(distances + penalties, count if step > 0 else initial_count)
        if step > 1 and np.count_nonzero(subset != previous) <= CONVERGED_FRACTION * len(scores):
            break
    return subset


def _reweight_subset(scores: Array, subset: Mask, posterior: Array) -> tuple[float, Moments]:
    """Return the moments of ``subset`` and of the rows that agree with it, after their cost.

    The cost is the deviance of those rows and the others as two normal groups. The determinant of
    ``subset`` alone can gain more by trimming the tails than it loses by including a cluster.
    """
    rank, count = scores.shape[1], int(np.count_nonzero(subset))
    mean, covariance = _average_subset(scores, subset, posterior)
    squares = _sum_whitened_squares(scores, mean, _compute_whitening(covariance)[0])
    # The subset's covariance is too small, and rows outside it are further than those inside.
    scale = max(_compute_median(squares) / chdtri(rank, 0.5), 1)
    scale *= (count + rank + 1) / max(count - rank - 1, 1)
    is_regular = subset | (squares <= scale * chdtri(rank, TRIMMED_TAIL))
    mean, covariance = _average_subset(
        scores, is_regular, posterior, _compute_trimming_factor(rank)
    )
    count = int(np.count_nonzero(is_regular))
    cost = count * (_compute_whitening(covariance)[1] - 2 * np.log(count / len(scores)))
    if other_count := len(scores) - count:
        # The regular covariance is the prior of the other, which may have few rows.
        other = (other_count - 1) * _average_subset(scores, ~is_regular, posterior)[1]
        other = (other + (rank + 1) * covariance) / (other_count + rank)
        cost += other_count * (_compute_whitening(other)[1] - 2 * np.log(other_count / len(scores)))
    return float(cost), Moments(mean, covariance, count, False)


def _include_agreeing_rows(
    scores: Array, moments: Moments, regular_rows: Array, posterior: Array
) -> Moments:
    """Extend the ``moments`` of a sample to all of ``scores``."""
    rank, expected_count = scores.shape[1], TRIMMED_TAIL * len(scores)
    squares = _sum_whitened_squares(scores, moments.mean, moments.compute_whitening())
    tail_count = np.count_nonzero(squares > chdtri(rank, TRIMMED_TAIL))
    is_normal = tail_count <= 2 * expected_count + 3 * np.sqrt(expected_count)
    is_regular = squares <= chdtri(rank, CLEAN_TAIL if is_normal else TRIMMED_TAIL)
    is_regular[regular_rows] = True
    count = int(np.count_nonzero(is_regular))
    factor = 1.0 if is_normal else _compute_trimming_factor(rank)
    is_clean = bool(count >= (1 - TRIMMED_TAIL / 5) * len(scores))
    return Moments(*_average_subset(scores, is_regular, posterior, factor), count, is_clean)


def _compute_trimming_factor(rank: int) -> float:
    """Return the variance of a normal distribution over that without its `TRIMMED_TAIL`."""
    return float((1 - TRIMMED_TAIL) / chdtr(rank + 2, chdtri(rank, TRIMMED_TAIL)))


def _compute_median(values: Array) -> float:
    """On short arrays, ``np.median`` takes several times as long."""
    return float(np.partition(values, len(values) // 2)[len(values) // 2])


def _average_subset(
    scores: Array, subset: Mask, posterior: Array, factor: float = 1.0
) -> tuple[Array, Array]:
    selected = scores.compress(subset, 0)
    mean = np.einsum("ij->j", selected) / len(selected)
    selected -= mean
    return mean, selected.T @ selected * (factor / max(len(selected) - 1, 1)) + posterior


def _compute_whitening(covariance: Array) -> tuple[Array, float]:
    """Also return the logarithm of the determinant."""
    deviations = np.sqrt(np.maximum(covariance.diagonal(), np.finfo(float).tiny))
    variances, axes = np.linalg.eigh(covariance / deviations / deviations[:, None])
    variances = np.maximum(variances, MIN_VARIANCE_FRACTION * len(variances))
    log_determinant = np.log(variances).sum() + 2 * np.log(deviations).sum()
    return axes / np.sqrt(variances) / deviations[:, None], float(log_determinant)


def _sum_whitened_squares(scores: Array, mean: Array, whitening: Array) -> Array:
    whitened = (scores - mean) @ whitening
    return np.asarray(np.einsum("ij,ij->i", whitened, whitened))


def _select_nearest(distances: Array, count: int) -> Mask:
    return np.asarray(distances <= np.partition(distances, count - 1)[count - 1])


def _list_initial_distances(scores: Array, posterior: Array) -> list[Array]:
    """Return distances from the median: in units of noise, whitened, and along the most skewed
    direction, in which a cluster that holds a minority of the rows lies."""
    centred = scores - np.median(scores, 0)
    in_noise = _sum_whitened_squares(centred, np.zeros(()), _compute_whitening(posterior)[0])
    # Isolated far rows would hide the cluster's direction.
    mean, covariance = _average_subset(centred, in_noise <= np.quantile(in_noise, 0.97), posterior)
    whitening = _compute_whitening(covariance)[0]
    whitened = (centred - mean) @ whitening
    squares = np.einsum("ij,ij->i", whitened, whitened)
    whitened *= np.sqrt(np.minimum(1, 4 * len(mean) / np.maximum(squares, 1)))[:, None]
    weights = np.minimum(squares, 4 * len(mean))
    for _ in range(SKEWNESS_ITERATIONS):
        direction = (weights - weights.mean()) @ whitened
        projections = whitened @ (direction / (np.linalg.norm(direction) or 1))
        weights = projections**2
    from_median = _sum_whitened_squares(centred, np.zeros(()), whitening)
    return [in_noise, from_median, np.abs(projections - np.median(projections))]
