"""Partial sum of singular values (Oh et al., 2016)."""

import numpy as np

from ..._utils.types import Array
from .._iterate import Iterates, Params
from .common import (
    iterate_with_growing_penalty,
)


def iterate_pssv(M: Array, params: Params) -> Iterates:
    """The first ``rank`` singular values are kept, and the rest shrink by 1 / mu."""

    def shrink(s: Array, threshold: float) -> Array:
        return np.where(np.arange(len(s)) < (params.rank or 0), s, s - threshold / params.lam)

    return iterate_with_growing_penalty(M, params.tol, shrink)
