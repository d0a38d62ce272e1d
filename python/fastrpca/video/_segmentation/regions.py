"""The regions: a normalised cut of landmark supervoxels, extended to each window."""

import math
from collections.abc import Sequence

import numpy as np

from ..._estimators.embedding import compute_sold_embedding
from ..._estimators.normalised_cut import (
    MIN_AFFINITY,
    compute_membership_weights,
    compute_normalised_cut,
)
from ..._utils.types import Array
from .replication import PatternCodebook, build_replication_prior
from .supervoxels import Supervoxels, count_pairs

# The cut takes cubic time, so it sees this many supervoxels.
LANDMARK_COUNT = 1500
# The rank of Z: about three directions for each histogram. Fewer landmarks get a lower one, or
# each would be far from all the others.
RANK = 24
# The prior's weight relative to the features. A much larger one masks position and motion.
GAMMA = 0.08
# The embedding hardly changes after this many iterations of SOLD.
ITERATIONS = 3
# The affinity falls by a factor of e when the cosine falls by one over this.
SHARPNESS = 14.0
# A supervoxel changes region only if the new score is this many times the previous region's.
HYSTERESIS = 2.0


class RegionModel:
    """At most ``max_regions`` regions, fitted to windows sampled from the whole video."""

    def __init__(
        self,
        sampled_windows: Sequence[Supervoxels],
        max_regions: int,
        prior: bool,
        threads: int | None,
    ) -> None:
        self._threads = threads
        self._patterns = (
            PatternCodebook([window.lab for window in sampled_windows]) if prior else None
        )
        rows = np.vstack([self._build_descriptors(window) for window in sampled_windows])
        self._feature_count = sampled_windows[0].features.shape[1]
        landmark_indices = np.sort(np.random.default_rng(0).permutation(len(rows))[:LANDMARK_COUNT])
        self._landmarks = rows[landmark_indices]
        self._rank = math.ceil(RANK * math.sqrt(len(landmark_indices) / LANDMARK_COUNT))
        points = self._embed_rows(self._landmarks)
        affinity = _compute_affinity(points, points)
        self._membership_weights = compute_membership_weights(
            affinity, compute_normalised_cut(affinity, max_regions)
        )

    def assign_regions(self, window: Supervoxels, previous_labels: Array | None) -> Array:
        """Return each voxel's region. ``previous_labels`` are those of the shared first frame."""
        points = self._embed_rows(np.vstack([self._landmarks, self._build_descriptors(window)]))
        landmarks, window_points = np.split(points, [len(self._landmarks)])
        scores = _compute_affinity(window_points, landmarks) @ self._membership_weights
        if previous_labels is not None:
            overlaps = count_pairs(window.ids[0], previous_labels, scores.shape)
            scores *= HYSTERESIS ** (overlaps / np.maximum(overlaps.sum(axis=1, keepdims=True), 1))
        return np.asarray(scores.argmax(axis=1).astype(np.uint8)[window.ids])

    def _build_descriptors(self, window: Supervoxels) -> Array:
        """Each supervoxel's features, followed by its patterns if there is a prior."""
        if self._patterns is None:
            return window.features
        return np.hstack([window.features, self._patterns.compute_profiles(window)])

    def _embed_rows(self, rows: Array) -> Array:
        features, profiles = np.hsplit(rows, [self._feature_count])
        prior = (
            {"prior": build_replication_prior(profiles), "gamma": GAMMA} if profiles.size else {}
        )
        return compute_sold_embedding(
            features, self._rank, ITERATIONS, power=0.5, **prior, threads=self._threads
        )


def _compute_affinity(points: Array, others: Array) -> Array:
    return np.asarray(np.exp(SHARPNESS * (points @ others.T - 1)) + MIN_AFFINITY)
