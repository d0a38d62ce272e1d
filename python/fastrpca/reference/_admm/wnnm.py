"""Weighted nuclear norm minimisation (Gu et al., 2017)."""

import numpy as np

from ..._utils.types import Array
from .._iterate import Iterates, Params
from .common import (
    iterate_with_growing_penalty,
)


def iterate_wnnm(M: Array, params: Params) -> Iterates:
    """Each singular value shrinks by C / mu divided by its shrunk value."""
    weight = max(np.sqrt(M.size), len(M) / 2)

    def shrink(s: Array, threshold: float) -> Array:
        discriminant = s**2 - 4 * weight * threshold
        return np.asarray(np.where(discriminant > 0, (s + np.sqrt(np.abs(discriminant))) / 2, 0))

    return iterate_with_growing_penalty(M, params.tol, shrink)
