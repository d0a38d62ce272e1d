"""The solve of a matrix in a file."""

from collections.abc import Iterator

import numpy as np

from .._core.distributed import select_sample_axis, solve_block, solve_blocks
from .._core.options import SolverOptions
from .._core.solution import Solution
from .._core.solver import solve_in_memory
from .._io.stores import MatrixStore
from .._utils.inputs import to_input_matrix
from .._utils.memory import spool_to_file
from .._utils.progress import IterationHook
from .._utils.types import Array


class DiskExecutor:
    """Reads one block at a time, and solves it on this process's threads."""

    def __init__(self, store: MatrixStore, sample_axis: int, threads: int | None) -> None:
        self.sample_axis, self._store, self._threads = sample_axis, store, threads
        self._windows = store.split_into_windows(sample_axis)

    def read_rows(self, rows: Array) -> Array:
        axis, parts = self.sample_axis, []
        starts = [window[axis].start for window in self._windows[1:]]
        for indices in filter(len, np.split(rows, np.searchsorted(rows, starts))):
            selection = (slice(None), indices) if axis else (indices, slice(None))
            parts.append(self._store.read(*selection).swapaxes(0, axis))
        return np.concatenate(parts, dtype=float)

    def map_blocks(self, request: bytes) -> Iterator[bytes]:
        for window in self._windows:
            block = self._store.read(*window).swapaxes(0, self.sample_axis)
            yield solve_block(block, window[self.sample_axis].start, request, self._threads)


def solve_on_disk(
    store: MatrixStore, options: SolverOptions, hook: IterationHook, keeps_orientation: bool
) -> Solution:
    if _is_readable_in_place(store):
        source = to_input_matrix(store.values, store.observed)
        return solve_in_memory(source, options, hook, keeps_orientation=keeps_orientation)
    sample_axis = 0 if keeps_orientation else select_sample_axis(store.shape, store.read)
    if store.splits_chunks(sample_axis):
        # Otherwise every block would decode the same chunks again.
        source = to_input_matrix(_copy_to_temporary_file(store))
        return solve_in_memory(source, options, hook, keeps_orientation=keeps_orientation)
    executor = DiskExecutor(store, sample_axis, options.threads)
    return solve_blocks(executor, store.shape, store.dtype, options, hook)


def _is_readable_in_place(store: MatrixStore) -> bool:
    values, observed = store.values, store.observed
    if not (isinstance(values, np.ndarray) and values.flags.aligned):
        return False
    is_native = np.shares_memory(values[:1, :1], to_input_matrix(values[:1, :1]).values)
    is_mask = isinstance(observed, np.ndarray) and observed.dtype == bool
    return is_native and (observed is None or is_mask)


def _copy_to_temporary_file(store: MatrixStore) -> Array:
    axis = store.contiguous_axis
    blocks = (store.read(*window).swapaxes(0, axis) for window in store.split_into_windows(axis))
    shape = store.shape[axis], store.shape[1 - axis]
    hint = "save M in chunks that are short along its longer side"
    return spool_to_file(blocks, shape, store.read_dtype, hint).swapaxes(0, axis)
