"""Refines and scores a clustering of unit vectors, with an angular Gaussian per cluster.

The density of x is proportional to ``det(C) ** -0.5 * (x @ inv(C) @ x) ** (-rank / 2)``, where C is
the cluster's scatter matrix. A full C fits a subspace of any dimension.
"""

import numpy as np

from .._utils.types import Array

# Added to each scatter matrix, as a fraction of the mean eigenvalue of that of all the points.
RIDGE_FRACTION = 5e-4
MAX_REASSIGNMENTS = 5
# The lower bound of a cluster's mean margin, so that its logarithm is finite.
MIN_MARGIN = 1e-3


def refine_labels(points: Array, labels: Array, cluster_count: int) -> tuple[Array, float]:
    """Move each point to its most probable cluster. Return the labels and their separation.

    No cluster becomes empty. The separation is -inf if one is already, or if there is only one.
    """
    # A zero point has no direction, so it keeps its label.
    is_nonzero = points.any(axis=1)
    if cluster_count == 1 or len(np.unique(labels[is_nonzero])) < cluster_count:
        return labels, -np.inf
    points, current = points[is_nonzero].astype(float, copy=False), labels[is_nonzero]
    log_densities = compute_log_densities(points, current)
    for _ in range(MAX_REASSIGNMENTS):
        proposed = log_densities.argmax(axis=0)
        if np.array_equal(proposed, current) or len(np.unique(proposed)) < cluster_count:
            break
        current, log_densities = proposed, compute_log_densities(points, proposed)
    refined = labels.copy()
    refined[is_nonzero] = current
    # Per dimension, so that embeddings of different ranks can be compared.
    return refined, _compute_separation(log_densities / points.shape[1], current)


def compute_log_densities(points: Array, labels: Array) -> Array:
    """Return a row per cluster: each point's joint log density, fitted without that point."""
    point_count, rank = points.shape
    ridge = RIDGE_FRACTION * point_count / rank * np.eye(rank)
    log_densities = np.empty((labels.max() + 1, point_count))
    for cluster, row in enumerate(log_densities):
        is_member = labels == cluster
        members = points[is_member]
        scatter = members.T @ members + ridge
        leverages = np.einsum("ij,ij->i", points @ np.linalg.inv(scatter), points)
        # Removing a member multiplies the determinant by this, and divides its leverage by it.
        downdates = 1 - is_member * leverages
        row[:] = np.log(len(members) - is_member + 1) - rank / 2 * np.log(leverages / downdates)
        row -= (np.linalg.slogdet(scatter).logabsdet + np.log(downdates)) / 2
    return log_densities


def _compute_separation(log_densities: Array, labels: Array) -> float:
    """Return the mean over clusters of the logarithm of their points' mean margin.

    The margin is a point's log density in its cluster less that in the best other one. The
    likelihood would instead favour splitting a large cluster over isolating a small one.
    """
    is_member = labels == np.arange(len(log_densities))[:, None]
    margins = log_densities[labels, np.arange(len(labels))]
    margins -= log_densities.max(axis=0, where=~is_member, initial=-np.inf)
    mean_margins = np.bincount(labels, margins) / np.bincount(labels)
    return float(np.log(np.maximum(mean_margins, MIN_MARGIN)).mean())
