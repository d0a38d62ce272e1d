"""Subsampling of frames and patterns."""

import numpy as np

from .._utils.types import Array


def sample_evenly(length: int, max_count: int) -> Array:
    """Return at most ``max_count`` evenly spaced indices below ``length``."""
    count = min(max_count, length)
    return ((np.arange(count) + 0.5) * length / count).astype(int)


def sample_stratified(length: int, max_count: int) -> Array:
    """Return an index from each of ``max_count`` equal parts, so that no period aliases."""
    if length <= max_count:
        return np.arange(length)
    bounds = np.arange(max_count + 1) * length // max_count
    return np.random.default_rng(0).integers(bounds[:-1], bounds[1:])
