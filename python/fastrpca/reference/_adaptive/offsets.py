"""Whether the offsets add to the rank, and the factors of L if they do not."""

import numpy as np

from ..._utils.types import Array
from .model import Model
from .numerics import factorize_gram
from .params import PARAMS
from .rank_selection import compute_sampling_margin
from .standardization import ZERO_TOLERANCE_DEVIATIONS


class ScoreMoments:
    """The SVD of L in noise deviations, from ``scores`` that end in a column of ones."""

    def __init__(self, model: Model, scores: Array, row_variances: Array) -> None:
        self.model, self.row_count = model, len(scores)
        self.factor, self.whitening = factorize_gram(scores.T @ (scores / row_variances), 1e-14)
        right = model.compute_right_factor() / model.scales / np.sqrt(model.variances)
        self.axes, self.values, _ = np.linalg.svd(self.factor @ right, full_matrices=False)

    def select_rank(self, minor_ratio: float) -> int:
        """Count the offsets if they exceed both the noise edge and the minor components."""
        rank, column_count = self.model.loadings.shape
        edge = np.sqrt(self.row_count) + np.sqrt(column_count)
        dof = (self.row_count - rank - 1) * (column_count - rank)
        edge *= (
            ZERO_TOLERANCE_DEVIATIONS
            if self.model.is_exact()
            else compute_sampling_margin(dof) ** 0.5
        )
        threshold = edge * max(minor_ratio / PARAMS.band_ratio, 1) ** 0.5 + 1e-15 * self.values[0]
        return int(rank + (self.values[rank:] > threshold).sum())

    def project_to_rank(self, scores: Array, rank: int) -> tuple[Array, Array]:
        """Return the factors of the best approximation of L of this ``rank``."""
        right, basis = self.model.compute_right_factor(), self.axes[:, :rank].T
        if rank >= len(right):
            return scores, right
        return scores @ (basis @ self.whitening).T, basis @ self.factor @ right
