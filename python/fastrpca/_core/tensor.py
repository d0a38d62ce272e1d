"""The core's solver for tensors."""

import numpy as np

from .. import _native
from .._utils.tensor_problem import TensorOptions
from .._utils.types import Array


def solve_tensor(
    values: Array, weights: Array | None, options: TensorOptions
) -> tuple[Array, Array, list[float], bool]:
    """The core's ``TensorSolver``."""
    low_rank, sparse, residual_norms, converged = _native.solve_tensor(
        values.ravel().view(np.float64),
        values.shape,
        np.iscomplexobj(values),
        None if weights is None else weights.ravel(),
        options,
    )
    low_rank, sparse = (
        part.view(values.dtype).reshape(values.shape) for part in (low_rank, sparse)
    )
    return low_rank, sparse, residual_norms, converged
