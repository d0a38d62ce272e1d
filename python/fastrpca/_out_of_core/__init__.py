"""``decompose`` for a matrix on disk or in Dask."""

from functools import cached_property
from typing import Any

import numpy as np

from .._core.distributed import select_sample_axis, solve_blocks
from .._core.options import SolverOptions
from .._core.solution import Solution
from .._core.solver import check_solver_options
from .._io.stores import MatrixStore
from .._utils.arrays import is_dask_array
from .._utils.progress import IterationHook
from .._utils.types import Array
from .disk import DiskExecutor, solve_on_disk
from .result import LazyDecomposition

__all__ = ["LazyDecomposition", "OutOfCoreMatrix"]


class OutOfCoreMatrix:
    """With ``keeps_orientation``, the model's features are the columns even of a wide matrix."""

    def __init__(
        self, M: Any, observed: Any, threads: int | None, *, keeps_orientation: bool = False
    ) -> None:
        self.store, self._is_dask = MatrixStore(M, observed), is_dask_array(M)
        self._threads, self._keeps_orientation = threads, keeps_orientation

    def solve(self, options: SolverOptions, hook: IterationHook) -> Solution:
        store = self.store
        check_solver_options(options, store.shape)
        if options.method != "adaptive":
            raise ValueError(
                f"method {options.method!r} keeps arrays as large as M in memory, so it does not "
                "run on disk or in Dask; use the default method, or pass np.asarray(M) if it fits"
            )
        if self._is_dask:
            return solve_blocks(self._dask_executor, store.shape, store.dtype, options, hook)
        return solve_on_disk(store, options, hook, self._keeps_orientation)

    def read_rows(self, rows: Array) -> Array:
        """Return the increasing ``rows`` of a matrix that keeps its orientation, as float64."""
        if self._is_dask:
            return np.asarray(self._dask_executor.read_rows(rows))
        return DiskExecutor(self.store, 0, self._threads).read_rows(rows)

    def build_result(self, solution: Solution) -> LazyDecomposition:
        """Return a result whose outputs detect a change to M."""
        self.store.start_verifying()
        if self._is_dask:
            from .cluster import DaskDecomposition

            return DaskDecomposition(solution, self.store, self._dask_executor)
        return LazyDecomposition(solution, self.store, self._threads)

    @cached_property
    def _dask_executor(self) -> Any:
        from .cluster import DaskExecutor

        store = self.store
        axis = 0 if self._keeps_orientation else select_sample_axis(store.shape, store.read)
        return DaskExecutor(store, axis, self._threads)
