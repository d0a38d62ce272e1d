"""The normalised cut of landmark samples, and its extension to the other samples."""

import numpy as np
from sklearn.cluster import spectral_clustering

from .._utils.types import Array

# Keeps the graph connected, so that a zero sample cannot form a cluster at no cost.
MIN_AFFINITY = 1e-7


def compute_normalised_cut(affinity: Array, max_clusters: int) -> Array:
    """Return a label per landmark, consecutive from 0."""
    if max_clusters == 1 or max_clusters >= len(affinity):
        return np.arange(len(affinity)) % max_clusters
    labels = spectral_clustering(
        affinity, n_clusters=max_clusters, assign_labels="cluster_qr", random_state=0
    )
    return np.unique(np.asarray(labels, int), return_inverse=True)[1]


def compute_membership_weights(affinity: Array, labels: Array) -> Array:
    """Return the matrix that maps affinities with the landmarks to a score per cluster."""
    indicators = np.eye(labels.max() + 1)[labels]
    # Normalised as in the cut, so that the score does not favour large clusters.
    return np.asarray(indicators / np.sqrt(((affinity @ indicators) * indicators).sum(0)))
