"""The two distances of a row from the model, and the cutoffs beyond which it is an outlier."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtri, fdtri

from .._utils.types import Array

# A normal row exceeds each cutoff with this probability, which is this many deviations.
TAIL_PROBABILITY, TAIL_DEVIATIONS = 0.001, 3.09
MAD_TO_DEVIATION = 1.4826
# Whitened scores are clipped here, so that the sum of their squares is finite.
MAX_DEVIATIONS = 1e100
# Without noise, a row is regular while its residuals are within the solver's tolerance.
MIN_SQUARED_CUTOFF = 1.0


class ResidualSample(NamedTuple):
    """Sums of squared residuals of some rows, scaled to rows without missing entries."""

    sums: Array
    # Those of the chi-squared distribution that they follow on normal data.
    dof: float


class DistanceModel(NamedTuple):
    center: Array
    whitening: Array
    # The number of features that were ever observed, and of components that they determine.
    feature_count: int
    rank: int
    median_residual_sum: float
    # Those of the score distance and of the orthogonal distance.
    cutoffs: tuple[float, float]
    # The median of `compute_cutoff_ratios`.
    typical_ratio: float

    def compute_score_distances(self, scores: Array) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            whitened = (scores - self.center) @ self.whitening
            distances = np.sqrt(np.einsum("ij,ij->i", whitened, whitened))
        distances = np.fmin(distances, MAX_DEVIATIONS)
        return np.asarray(np.where(np.isnan(scores[:, 0]), np.nan, distances))

    def compute_orthogonal_distances(self, sums: Array, counts: Array) -> Array:
        """That of an incomplete row is the equally probable one of a complete row."""
        sums = complete_sums(sums, counts, self.feature_count, self.rank, self.median_residual_sum)
        return np.where(counts > 0, np.sqrt(sums), np.nan)

    def compute_cutoff_ratios(self, score_distances: Array, orthogonal_distances: Array) -> Array:
        """Combine the distances, each over its cutoff, into one that exceeds 1 if either does.

        Below the cutoffs, a row with two large distances ranks above one with only one.
        """
        first, second = score_distances / self.cutoffs[0], orthogonal_distances / self.cutoffs[1]
        largest = np.maximum(first, second)
        first, second = (np.square(np.square(np.minimum(ratio, 1))) for ratio in (first, second))
        combined = np.sqrt(np.sqrt(first + second - first * second))
        return np.where(largest > 1, largest, np.minimum(combined, 1))


def complete_sums(
    sums: Array, counts: Array, feature_count: int, rank: int, median: float | None = None
) -> Array:
    """Scale ``sums`` of ``counts`` squares to ``feature_count`` squares, whose median is given.

    The cube root of a chi-squared variable is nearly normal, with a variance inverse to its degrees
    of freedom (Wilson and Hilferty).
    """
    if (counts == feature_count).all():
        return sums
    fractions = np.maximum(counts - rank, 1) / max(feature_count - rank, 1)
    roots = np.cbrt(sums / fractions)
    center = np.median(roots) if median is None else np.cbrt(median)
    return np.asarray((center + (roots - center) * np.sqrt(fractions)) ** 3)


def calibrate_distances(
    center: Array,
    whitening: Array,
    scores: Array,
    residuals: ResidualSample,
    shape: tuple[float, int],
    coefficient_count: int,
) -> DistanceModel:
    """``scores`` and ``residuals`` belong to the same sample of the training rows.

    ``shape`` counts the regular rows and the features, and ``coefficient_count`` what was fitted
    to each feature.
    """
    (row_count, feature_count), rank = shape, max(1, int(whitening.any(0).sum()))
    # Hotelling's distribution, of a new row's distance under an estimated mean and covariance.
    dof = max(row_count - rank, 2)
    factor = rank * (row_count + 1) * max(row_count - 1, 1) / (row_count * dof)
    score_cutoff = float(np.sqrt(factor * fdtri(rank, dof, 1 - TAIL_PROBABILITY)))
    model = DistanceModel(center, whitening, feature_count, rank, 0, (score_cutoff, 1), 1)
    score_distances = model.compute_score_distances(scores)

    is_central = score_distances <= max(score_cutoff, np.median(score_distances))
    roots = np.cbrt(residuals.sums[is_central])
    median = float(np.median(roots))
    normal_cutoff = median**3 * chdtri(residuals.dof, TAIL_PROBABILITY) / chdtri(residuals.dof, 0.5)
    # The fit lowers the residuals of the training rows, and its errors raise those of new rows. So
    # do the errors of the deviations, as in Student's t, which costs two more degrees of freedom.
    inflation = (row_count + coefficient_count + 1) / max(row_count - coefficient_count - 3, 1)
    orthogonal_cutoff = np.sqrt(max(normal_cutoff * inflation, MIN_SQUARED_CUTOFF))
    # If most rows have outlying entries, their sums vary more than chi-squared ones. Both cutoffs
    # then widen, which keeps the order of the rows.
    spread = MAD_TO_DEVIATION * np.median(np.abs(roots - median))
    widening = max(1, (median + TAIL_DEVIATIONS * spread) ** 1.5 / orthogonal_cutoff)
    cutoffs = float(widening * score_cutoff), float(widening * orthogonal_cutoff)
    model = model._replace(median_residual_sum=median**3, cutoffs=cutoffs)
    ratios = model.compute_cutoff_ratios(score_distances, np.sqrt(residuals.sums))
    return model._replace(typical_ratio=max(float(np.median(ratios)), 0.01))
