"""The solve of a Dask array. The blocks stay where they are, and the model is sent to them."""

from itertools import accumulate, pairwise
from typing import Any
from uuid import uuid4

import dask
import dask.array as da
import numpy as np
from dask.base import get_scheduler

from .._core.distributed import solve_block
from .._core.model import Model
from .._core.runtime import get_available_threads
from .._core.solution import Solution
from .._io.stores import MatrixStore, to_nan_masked_block
from .._utils.arrays import get_result_dtype, to_numeric_array
from .._utils.memory import fits_in_memory
from .._utils.optional import is_instance
from .._utils.types import Array
from .block import ResultBlock, get_output_dtype, slice_solution
from .result import LazyDecomposition

# A smaller block is solved in less time than the scheduler spends on it.
MIN_BLOCK_BYTES = 8 << 20
MAX_BLOCK_BYTES = 256 << 20
# Chunks are not merged into fewer blocks than about this, so that every worker has some.
MIN_BLOCK_COUNT = 8


class DaskExecutor:
    """Runs one single-threaded task per block."""

    def __init__(self, store: MatrixStore, sample_axis: int, threads: int | None) -> None:
        scheduler = getattr(get_scheduler(collections=[store.values]), "__self__", None)
        is_remote = is_instance(scheduler, "distributed", "Client")
        if is_remote and threads is not None:
            raise ValueError(
                f"threads is not used on a cluster, whose workers have their own; got {threads}"
            )
        self.limits = {} if is_remote else {"num_workers": threads or get_available_threads()}
        self.sample_axis = sample_axis
        matrix = _rechunk_into_blocks(store, self.sample_axis)
        if is_remote or fits_in_memory(2 * store.nbytes):
            matrix = matrix.persist(**self.limits)
        # A cluster keeps the blocks only while the array is referenced.
        self._matrix, self.blocks = matrix, list(matrix.to_delayed().ravel())
        self.bounds = [*accumulate(matrix.chunks[self.sample_axis], initial=0)]

    def read_rows(self, rows: Array) -> Array:
        groups = np.split(rows, np.searchsorted(rows, self.bounds[1:-1]))
        tasks = [
            dask.delayed(_select_rows)(block, indices - start, self.sample_axis)
            for block, start, indices in zip(self.blocks, self.bounds[:-1], groups, strict=True)
            if len(indices)
        ]
        return np.concatenate(dask.compute(*tasks, **self.limits), dtype=float)

    def map_blocks(self, request: bytes) -> list[bytes]:
        shared_request = dask.delayed(request, name=f"request-{uuid4().hex}")
        tasks = [
            dask.delayed(_solve_block)(block, start, shared_request, self.sample_axis)
            for block, start in zip(self.blocks, self.bounds[:-1], strict=True)
        ]
        return list(dask.compute(*tasks, **self.limits))


class DaskDecomposition(LazyDecomposition):
    """Its outputs are Dask arrays, with the blocks of the solve."""

    def __init__(self, solution: Solution, store: MatrixStore, executor: DaskExecutor) -> None:
        super().__init__(solution, store, None)
        self._executor, solutions = executor, []
        for bounds in pairwise(executor.bounds):
            window = [slice(None), slice(None)]
            window[executor.sample_axis] = slice(*bounds)
            part = slice_solution(solution, *window)._replace(model=None, history=[])
            solutions.append(dask.delayed(part, f"factors-{uuid4().hex}", traverse=False))
        # The factors are in the graph, and not scattered, so that they survive a lost worker.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": 1 << 60}):
            self._block_solutions = dask.persist(*solutions, **executor.limits)

    def _build_lazy_output(self, name: str) -> Any:
        executor, dtype, outputs = self._executor, get_output_dtype(name, self.dtype), []
        model = None
        if name == "prediction_std":
            model = dask.delayed(self._solution.model, f"model-{uuid4().hex}", traverse=False)
        blocks = zip(executor.blocks, self._block_solutions, np.diff(executor.bounds), strict=True)
        for block, solution, length in blocks:
            values = None if name in ("low_rank", "noise") else block
            output = dask.delayed(_build_output)(
                name, values, solution, model, self.dtype, self.outlier_threshold
            )
            shape = [*self._store.shape]
            shape[executor.sample_axis] = int(length)
            outputs.append(da.from_delayed(output, tuple(shape), dtype))
        return da.concatenate(outputs, executor.sample_axis)


def _rechunk_into_blocks(store: MatrixStore, axis: int) -> Any:
    """Return M with NaN at missing entries, in blocks that are split only along ``axis``."""
    matrix, row_bytes = store.values, store.shape[1 - axis] * store.read_dtype.itemsize
    min_length = max(1, min(MIN_BLOCK_BYTES // row_bytes, store.shape[axis] // MIN_BLOCK_COUNT))
    max_length = max(1, MAX_BLOCK_BYTES // row_bytes)
    lengths, pending = [], 0
    for length in matrix.chunks[axis]:
        pending += length
        if pending >= min_length:
            count = -(-pending // max_length)
            lengths += [(pending + index) // count for index in range(count)]
            pending = 0
    lengths += [pending] if pending else []
    matrix = matrix.rechunk({axis: tuple(lengths), 1 - axis: -1})
    observed = store.observed
    if observed is not None:
        observed = da.asarray(observed).rechunk(matrix.chunks)
    # Under its usual name, a cluster would reuse an earlier result's blocks of a rewritten file.
    name = f"fastrpca-{uuid4().hex}"
    meta = np.empty((0, 0), store.read_dtype)
    return da.map_blocks(_convert_block, matrix, observed, store.dtype, meta=meta, name=name)


def _convert_block(values: Array, observed: Array | None, dtype: np.dtype[Any]) -> Array:
    block = to_nan_masked_block(values, observed)
    # Dask does not check that chunks have the type that their array declares.
    return block if get_result_dtype(block.dtype) == dtype else block.astype(dtype)


def _select_rows(block: Array, indices: Array, axis: int) -> Array:
    return block.swapaxes(0, axis)[indices]


def _solve_block(block: Array, first_row: int, request: bytes, axis: int) -> bytes:
    # A block that came from another worker, or back from disk, may have lost its alignment.
    return solve_block(to_numeric_array(block, "M").swapaxes(0, axis), first_row, request, 1)


def _build_output(
    name: str,
    values: Array,
    solution: Solution,
    model: Model | None,
    dtype: np.dtype[Any],
    threshold: float,
) -> Array:
    solution = solution._replace(model=model)
    block = ResultBlock(solution, lambda: to_numeric_array(values, "M"), dtype, "C", 1, threshold)
    return block.build_output(name)
