"""The core's solver for a matrix in blocks of rows. Its messages are opaque bytes."""

from collections.abc import Callable, Iterable
from typing import Any, Protocol

import numpy as np

from .. import _native
from .._utils.progress import IterationHook
from .._utils.types import Array
from .options import SolverOptions
from .solution import Solution


class BlockExecutor(Protocol):
    """Gives access to the blocks of M, whose ``sample_axis`` the core calls rows."""

    sample_axis: int

    def read_rows(self, rows: Array) -> Array:
        """Return the increasing ``rows`` as float64, with NaN for missing entries."""

    def map_blocks(self, request: bytes) -> Iterable[bytes]:
        """Return `solve_block` of every block, in order."""


def select_sample_axis(shape: tuple[int, ...], read: Callable[[slice, slice], Array]) -> int:
    """Return the axis that a solve in memory would take for the rows. It is the longer one."""
    if shape[0] != shape[1]:
        return int(shape[0] < shape[1])
    corner = slice(min(shape[0], _native.ORIENTATION_CORNER_LEN))
    return int(_native.prefers_transpose(read(corner, corner).astype(float)))


def solve_block(values: Array, first_row: int, request: bytes, threads: int | None) -> bytes:
    return _native.solve_block(values, first_row, request, threads)


def solve_blocks(
    executor: BlockExecutor,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    options: SolverOptions,
    hook: IterationHook,
) -> Solution:
    axis, epsilon = executor.sample_axis, float(np.finfo(dtype).eps)
    tall_shape = shape[axis], shape[1 - axis]
    fields = _native.solve_blocks(executor, tall_shape, bool(axis), epsilon, options, hook)
    return Solution.from_fields(fields)
