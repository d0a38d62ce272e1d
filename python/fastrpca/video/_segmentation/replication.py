"""The replication prior: small space-time patterns recur within an object, not across objects."""

import warnings
from collections.abc import Sequence

import cv2
import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from ..._estimators.embedding import normalise_rows
from ..._utils.types import Array
from .._sampling import sample_evenly
from .supervoxels import Supervoxels, compute_supervoxel_width, count_pairs

# The number of k-means clusters of patterns, which is the rank of Q.
CODEBOOK_SIZE = 48
# A hundred patterns per cluster are enough to locate it.
SAMPLE_COUNT = 100 * CODEBOOK_SIZE
# A pattern is the colour at a voxel, at four neighbours and in the next frame.
OFFSETS = (0, 0, 0), (0, -1, 0), (0, 1, 0), (0, 0, -1), (0, 0, 1), (1, 0, 0)
# The neighbours' distance in supervoxel widths. Colours are blurred over a third of it.
RADIUS = 3 / 8
# The patterns of neighbouring pixels are nearly the same.
STRIDE = 2


class PatternCodebook:
    """A k-means codebook of the patterns in ``windows``."""

    def __init__(self, windows: Sequence[Array]) -> None:
        sample = []
        for patterns in map(_extract_patterns, windows):
            sample.append(patterns[sample_evenly(len(patterns), SAMPLE_COUNT // len(windows))])
        self._k_means = KMeans(min(CODEBOOK_SIZE, sum(map(len, sample))), n_init=1, random_state=0)
        # A uniform video has fewer distinct patterns, which is harmless.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            self._k_means.fit(np.vstack(sample))

    def compute_profiles(self, supervoxels: Supervoxels) -> Array:
        """Return a unit row per supervoxel. The product of two rows is their pattern overlap."""
        ids = supervoxels.ids[:, ::STRIDE, ::STRIDE].ravel()
        codes = self._k_means.predict(_extract_patterns(supervoxels.lab))
        return normalise_rows(
            np.sqrt(count_pairs(ids, codes, (len(supervoxels.features), CODEBOOK_SIZE)))
        )


def build_replication_prior(profiles: Array) -> tuple[Array, Array]:
    """The factors of Q, which is positive for a pair that shares fewer patterns than most do."""
    centred = profiles - profiles.mean(axis=0)
    return -centred, centred.T


def _extract_patterns(lab: Array) -> Array:
    radius, (length, height, width) = round(RADIUS * compute_supervoxel_width(lab)), lab.shape[:3]
    blurred = np.stack([cv2.GaussianBlur(frame, (0, 0), radius / 3) for frame in lab])
    padded = np.pad(blurred, [(0, 1), (radius, radius), (radius, radius), (0, 0)], "edge")
    shifted = (padded[t:, radius * (1 + y) :, radius * (1 + x) :] for t, y, x in OFFSETS)
    planes = [plane[:length, :height:STRIDE, :width:STRIDE] for plane in shifted]
    return np.concatenate(planes, axis=3).reshape(-1, 3 * len(OFFSETS))
